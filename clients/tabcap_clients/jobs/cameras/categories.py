"""What the things of each category can do, as the model's spec says."""

from dataclasses import dataclass
from typing import Self

from tabcap import ModelInfo
from tabcap.categories import DRIVING, LIVING

PERSON, ITEM = "person", "item"


@dataclass(frozen=True)
class Categories:
    living: tuple[str, ...] = LIVING
    driving: tuple[str, ...] = DRIVING

    @classmethod
    def of(cls, model: ModelInfo) -> Self:
        return cls(model.living, model.driving)

    def lives(self, category: str | None) -> bool:
        return category in self.living

    def drives(self, category: str | None) -> bool:
        return category in self.driving

    def moves_itself(self, category: str | None) -> bool:
        return self.lives(category) or self.drives(category)
