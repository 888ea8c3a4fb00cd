"""How a job's folder was made. The store keeps it, and run.json shows it."""

import json
from typing import Any, ClassVar, Self

from tabcap import ModelInfo
from tabcap.classes import Only
from tabcap.documents import Document

RUN_FILE = "run.json"
WAY_OUT = "choose another --out, or add --overwrite to discard them"


class Run(Document):
    NEWEST: ClassVar[int] = 2
    format_version: int = 2
    """In 1 the folder had no store, and its files were the truth."""
    command: str
    model: ModelInfo
    """The latest run's. Each row names the one that answered it."""
    settings: dict[str, Any]
    """Everything else that decides the results, apart from the images. One that is absent counts as None."""
    output_settings: dict[str, Any] = {}
    """What only shaped the outputs of the latest run, and may differ in the next."""

    @classmethod
    def of(cls, command: str, model: ModelInfo, settings: dict[str, Any], output_settings: dict[str, Any]) -> Self:
        settings, output_settings = json.loads(json.dumps([settings, output_settings]))
        return cls(command=command, model=model, settings=settings, output_settings=output_settings)

    @property
    def only(self) -> Only:
        return Only(tuple(self.output_settings.get("only", ())))

    def difference(self, earlier: Self, any_settings: bool = False) -> str | None:
        """What keeps this run from continuing that one, and how to continue it."""
        if earlier.command != self.command:
            return f"`tabcap {earlier.command}`: use that command"
        changes = [
            f"{name} was {json.dumps(earlier.settings.get(name))} and is now {json.dumps(value)}"
            for name, value in self.settings.items()
            if earlier.settings.get(name) != value
        ]
        return f"other settings ({'; '.join(changes)}): use those" if changes and not any_settings else None
