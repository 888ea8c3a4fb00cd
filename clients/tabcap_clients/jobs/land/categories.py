"""Each category's code in changes.tif and its colour on a map. The usual ones are the same in every job."""

from collections.abc import Iterable

USUAL = {
    "building": "#ff4d4d",
    "road": "#c77dff",
    "water": "#2f9bff",
    "vegetation": "#2fd566",
    "field": "#e3e84a",
    "bare ground": "#ffa53d",
    "other": "#ff7ac8",
    "person": "#00e0d0",
    "vehicle": "#7c8cff",
    "animal": "#c98f5a",
    "item": "#a6e3ff",
}
MOST_CODES = 254


class Legend:
    def __init__(self, categories: Iterable[str | None]) -> None:
        names = list(dict.fromkeys([*USUAL, *filter(None, categories)]))[:MOST_CODES]
        self.codes = {name: code for code, name in enumerate(names, 1)}

    def code(self, category: str | None) -> int:
        return self.codes.get(category or "other", self.codes["other"])

    def colour(self, category: str | None) -> str:
        return list(USUAL.values())[(self.code(category) - 1) % len(USUAL)]
