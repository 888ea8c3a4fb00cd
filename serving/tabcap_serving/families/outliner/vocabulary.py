"""From a change's logits to its names: the category, the event, and the finest noun that is sure."""

from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer

from tabcap.categories import CLOUD, COLOURS, OTHER, Viewpoint, lead
from tabcap.documents import Strict
from tabcap.results import UNNAMED, Transition
from tabcap.spec import ModelSpec, OutlinerSpec


class Names(Strict):
    """The fields of a `Change` that naming fills."""

    event: Transition
    category: str
    object: str
    object_score: float
    before_object: str | None
    after_object: str | None
    colour: str | None = None
    embedding: list[float] | None = None
    nothing: float = 0
    """The chance that it is only light or shade, and so no change."""

    @property
    def is_nothing(self) -> bool:
        return self.nothing > 0.5


@dataclass(frozen=True)
class Nouns:
    names: list[str]
    embeddings: np.ndarray  # [names, width]
    categories: np.ndarray  # [names, categories]: the chance that a name belongs to each


def categories(spec: ModelSpec, _: Tokenizer) -> list[str]:
    assert isinstance(spec.architecture, OutlinerSpec)
    names = dict.fromkeys(kind.name for kind in spec.architecture.categories)  # two views may share one
    return [*(name for name in names if name not in (CLOUD, OTHER)), OTHER]


class Vocabulary:
    def __init__(self, sizes: OutlinerSpec, embeddings: np.ndarray) -> None:
        """`embeddings` are those of the spec's nouns, and then of its phrases."""
        self.rules, self._sizes = sizes.naming, sizes
        self.categories = [category.name for category in sizes.categories]
        self.views = np.array([category.view for category in sizes.categories])
        names, owners = zip(*sizes.nouns, strict=True)
        self.stored = Nouns(list(names), embeddings[: len(names)], np.eye(len(self.categories))[list(owners)])
        self._phrases = dict(zip(sizes.phrases, embeddings[len(names) :], strict=True))

    def preset(self, view: str) -> list[str]:
        return [self.stored.names[row] for row in self._rows(view)]

    def stored_row(self, name: str, view: Viewpoint) -> int | None:
        return next((row for row in self._rows(view) if self.stored.names[row] == name.casefold()), None)

    def nouns(self, names: list[str], embeddings: np.ndarray, view: Viewpoint) -> Nouns:
        """A caller's names. One that is not stored belongs to the categories of the nouns that it is like."""
        likeness = (embeddings @ self.stored.embeddings.T)[..., None] + np.where(self.stored.categories, 0, -np.inf)
        chances = _softmax(self.rules.kinship * likeness.max(axis=1) + self._within(view))
        for index, name in enumerate(names):
            if (row := self.stored_row(name, view)) is not None:
                chances[index] = self.stored.categories[row]
        return Nouns(names, embeddings, chances)

    def name(
        self, logits: np.ndarray, seen: np.ndarray, dates: np.ndarray, view: Viewpoint, asked: Nouns | None
    ) -> Names:
        """`logits` [2, categories] and the embeddings `seen` are of both dates; `dates` says which hold the change."""
        chances = _softmax(logits + self._within(view))
        if view == "land":
            return self._name_covers(chances, seen, asked)
        if dates.all() and chances[0] @ chances[1] >= self.rules.same_thing:
            category, noun, score = self._noun(
                _softmax(logits.mean(axis=0) + self._within(view)), seen.mean(axis=0), view, asked
            )
            return Names(
                event="moved", category=category, object=noun, object_score=score, before_object=noun, after_object=noun
            )
        before, after = (self._noun(chances[date], seen[date], view, asked) if dates[date] else None for date in (0, 1))
        category, noun, score = after or before or (OTHER, UNNAMED, 0)
        return Names(
            event="changed" if before and after else "appeared" if after else "disappeared",
            category=category,
            object=noun,
            object_score=score,
            before_object=before[1] if before else None,
            after_object=after[1] if after else None,
        )

    def nothing(self, category: str, seen: np.ndarray) -> float:
        """The chance that a camera's change of this category, with this embedding, is nothing."""
        margin = self._sizes.categories[self._index(category, "cameras")].nothing_margin
        if margin is None or not self._sizes.nothing:
            return 0
        looks = [self._phrases[look] for look, _ in self._sizes.looks]
        things = np.stack([*self.stored.embeddings[self._rows("cameras")], *looks]) @ seen
        nothings = np.stack([self._phrases[phrase] for phrase in self._sizes.nothing]) @ seen
        return float(_softmax(np.array([nothings.max() - margin, things.max()]))[0])

    def colours(self, category: str, seen: np.ndarray) -> np.ndarray | None:
        """The chance of each of `COLOURS`, if a camera's change of this category can have one."""
        if phrase := self._sizes.categories[self._index(category, "cameras")].coloured:
            return _softmax(np.stack([self._phrases[phrase.format(colour)] for colour in COLOURS]) @ seen)
        return None

    def moves_itself(self, logits: np.ndarray) -> np.ndarray:
        """For each row, whether the likeliest of the cameras' categories lives or drives."""
        moving = np.array([kind.lives or kind.drives for kind in self._sizes.categories])
        return moving[(logits + self._within("cameras")).argmax(axis=-1)]

    def footprint_logits(self, shares: np.ndarray, image_shares: np.ndarray) -> np.ndarray:
        """What a change's shares in footprints [2, kinds] add to its categories' logits.

        A missing footprint says little, unless others show that the pixels are fine enough for them.
        """
        rules = self.rules
        loss = np.where(image_shares.max(axis=0) >= rules.resolved, rules.beside_footprints, rules.outside_footprint)
        gains = rules.in_footprint * shares - loss * (1 - shares)
        kinds = [(name, "land") for name in self._sizes.footprints]
        return gains @ np.array([[(own.name, own.view) == kind for own in self._sizes.categories] for kind in kinds])

    def _index(self, category: str, view: Viewpoint) -> int:
        return [(kind.name, kind.view) for kind in self._sizes.categories].index((category, view))

    def _name_covers(self, chances: np.ndarray, seen: np.ndarray, asked: Nouns | None) -> Names:
        """The likeliest leading cover and event, whatever the other cover is; and then the likeliest other cover."""
        joint = np.outer(*chances) * np.where(np.eye(len(self.categories)), self.rules.same_cover, 1)
        outcomes: dict[tuple[str, Transition], list[tuple[float, int, int]]] = {}
        for first, second in np.argwhere(joint > 0).tolist():
            outcome = lead(self.categories[first], self.categories[second])
            outcomes.setdefault(outcome, []).append((joint[first, second] / joint.sum(), first, second))
        (cover, event), ways = max(outcomes.items(), key=lambda item: sum(way[0] for way in item[1]))
        chance, (_, first, second), date = sum(way[0] for way in ways), max(ways), int(event != "disappeared")
        noun, score = self._finest(self._index(cover, "land"), chance, seen[date])
        if asked and cover == CLOUD:
            noun = UNNAMED
        elif asked:
            noun, score = self._asked(chances[date], seen[date], "land", asked)
        before, after = self.categories[first], self.categories[second]
        category = OTHER if cover == CLOUD else cover
        return Names(
            event=event, category=category, object=noun, object_score=score, before_object=before, after_object=after
        )

    def _noun(
        self, chances: np.ndarray, seen: np.ndarray, view: Viewpoint, asked: Nouns | None
    ) -> tuple[str, str, float]:
        """The category, which is the model's own whatever the caller's names; the noun; and its score."""
        category = int(chances.argmax())
        noun = self._asked(chances, seen, view, asked) if asked else self._finest(category, chances.max(), seen)
        return self.categories[category], *noun

    def _finest(self, category: int, chance: float, seen: np.ndarray) -> tuple[str, float]:
        rows = np.flatnonzero(self.stored.categories[:, category])
        shares = _softmax(self.rules.softer * self.stored.embeddings[rows] @ seen)
        name, best = self.categories[category], int(shares.argmax())
        if best and chance * shares[best] >= self.rules.sure:  # the first is the category's own
            return self.stored.names[rows[best]], round(float(chance * shares[best]), 4)
        return name, round(float(chance), 4)

    def _asked(self, chances: np.ndarray, seen: np.ndarray, view: Viewpoint, asked: Nouns) -> tuple[str, float]:
        own, stored = (
            self.rules.softer * nouns.embeddings @ seen
            + self.rules.category_weight * np.log(nouns.categories @ chances + 1e-6)
            for nouns in (asked, self.stored)
        )
        margins = self.rules.no_kin + (
            self.rules.none_fits - self.rules.no_kin
        ) * self.stored.categories @ asked.categories.max(axis=0)
        shares = _softmax(np.append(own, (stored - margins)[self._rows(view)].max()))
        best = int(shares.argmax())
        return [*asked.names, UNNAMED][best], round(float(shares[best]), 4)

    def _rows(self, view: str) -> list[int]:
        return np.flatnonzero(self.stored.categories[:, self.views == view].any(axis=1)).tolist()

    def _within(self, view: Viewpoint) -> np.ndarray:
        return np.where(self.views == view, 0, -np.inf)


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)
