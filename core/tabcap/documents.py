"""Reading and writing the versioned JSON files that tabcap stores."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from tabcap.errors import SetupError, explain
from tabcap.files import replacing


class Strict(BaseModel):
    """An immutable record that rejects unknown keys, so that a misspelt one is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Document(Strict):
    """A stored record. A file from a later release is refused by its version, before its keys are looked at."""

    NEWEST: ClassVar[int] = 1
    format_version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
        except OSError as error:
            raise SetupError(f"{path}: {error.strerror}") from error
        except ValueError as error:
            raise SetupError(f"{path} is damaged or is not JSON: {error}") from error
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > cls.NEWEST:
            raise SetupError(
                f"{path} has format version {version}, but this release reads up to {cls.NEWEST}: upgrade tabcap"
            )
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise SetupError(f"{path}: {explain(error)}") from error

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")
