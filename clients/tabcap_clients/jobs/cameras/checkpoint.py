"""What a camera's job needs to carry on where it stopped, even once the footage up to there is deleted."""

import os
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from tabcap import SetupError
from tabcap.documents import Document
from tabcap_clients.jobs.cameras.scene.observer import Memory

FOLDER = ".camera-state"


class Checkpoint(Document):
    """state.json, and the settled picture in the file that it names. One rename replaces both."""

    size: tuple[int, int]
    memory: Memory | None = None
    """None until there is a settled picture."""
    pixels: str | None = None

    @classmethod
    def find(cls, out: Path) -> Self | None:
        path = out / FOLDER / "state.json"
        return cls.read(path) if path.exists() else None

    def arrays(self, out: Path) -> dict[str, np.ndarray]:
        try:
            with np.load(out / FOLDER / str(self.pixels)) as arrays:
                return dict(arrays)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise SetupError(
                f"{out / FOLDER} is damaged ({error}): choose another --out, or add --overwrite to start afresh"
            ) from error

    def store(self, out: Path, arrays: Mapping[str, np.ndarray] | None) -> str | None:
        """Without `arrays`, the pixels that it names are kept. Returns their name."""
        folder, name = out / FOLDER, self.pixels
        folder.mkdir(parents=True, exist_ok=True)
        if arrays is not None:
            name = f"{uuid.uuid4().hex}.npz"
            with (folder / name).open("wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
        self.model_copy(update={"pixels": name}).write(folder / "state.json")
        for path in folder.glob("*.npz"):
            if path.name != name:
                path.unlink()
        return name
