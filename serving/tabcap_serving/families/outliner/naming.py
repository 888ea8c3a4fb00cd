"""Names each region by what a frozen SigLIP sees through that region's map. An unchanged pair costs nothing here."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from tabcap.categories import Viewpoint
from tabcap.closeups import WHOLE, Window, closeup, closeup_map, window_around
from tabcap.request import SIDES
from tabcap.spec.rules import CloseupRules
from tabcap.tensors import Signature, TensorRow, Tensors, TensorSpec, each_row, row_count, tensor, texts
from tabcap_serving.families.outliner.colours import colour_of, upper_half
from tabcap_serving.families.outliner.instances import on_patches
from tabcap_serving.families.outliner.new_names import NewNames
from tabcap_serving.families.outliner.regions import footprint_tensors, region_tensors
from tabcap_serving.families.outliner.splitting import sizes_of
from tabcap_serving.families.outliner.vocabulary import Names, Nouns, Vocabulary
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.cache import Cache, content_key

NOUNS, TEXT_TOKENIZER = "nouns.npy", "text_tokenizer.json"
NAMES = TypeAdapter(list[Names])
SKETCH = 128  # numbers for each date in a change's `embedding`
TOGETHER = 8  # pairs whose close-ups are in memory at once
CPU_SECONDS = 30  # for a pair: far above the worst case on a slow core


class Naming(Stage):
    graphs = ("closeup_encoder", "closeup_pooling", "naming", "text_encoder")
    lazy_graphs = ("text_encoder",)
    files = (NOUNS, TEXT_TOKENIZER)

    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self._sizes = sizes_of(model.spec)
        self._vocabulary = Vocabulary(self._sizes, np.load(folder / NOUNS))
        on_gpu = (options.device or model.device) == "cuda"
        self._new_names = NewNames(folder / TEXT_TOKENIZER, lambda ids: self.sessions["text_encoder"].run(ids), on_gpu)
        self.caches |= {"closeup": Cache(options.cache_mb / 16), "name": self._new_names.cache}

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        side = model.info().detail_size
        return Signature(
            inputs={
                **{f"{date}_detail": tensor("UINT8", side, side, 3) for date in SIDES},
                "sizes": tensor("INT64", 2, 2),
                "class_names": tensor("BYTES", 1),
                "on_land": tensor("INT64", 1),
                "region_vectors": model.graphs["bottleneck"].outputs["vectors"],
                **region_tensors(model.spec),
                **footprint_tensors(model.spec),
                **({"regions_forced": tensor("INT64", 1)} if sizes_of(model.spec).nothing else {}),
                **(_for_jobs(model) if model.info().embeds else {}),
            },
            outputs={"region_names": tensor("BYTES", 1)},  # a JSON list of `Names`
        )

    def cpu_allowance(self, requests: Sequence[Tensors]) -> float:
        return CPU_SECONDS * sum(map(row_count, requests))

    def __call__(self, batch: Tensors) -> Tensors:
        rows = each_row(batch)
        for row in rows:
            if row["region_scores"].any():
                self._require_names(row)
        named = [
            names for part in range(0, len(rows), TOGETHER) for names in self._name_all(rows[part : part + TOGETHER])
        ]
        return {"region_names": texts([NAMES.dump_json(names).decode() for names in named], 1)}

    def _name_all(self, rows: list[TensorRow]) -> list[list[Names]]:
        """Their close-ups are encoded in one call, so that each core can take its own."""
        cells = [row["region_cells"] == _numbers(row)[:, None, None, None] for row in rows]
        plain = [self._is_plain(row, own) for row, own in zip(rows, cells, strict=True)]
        plans = list(map(self._plan, rows, cells, plain))
        pictures = [
            closeup(row[f"{SIDES[date]}_detail"], window, self._sizes.closeup)
            for row, shown in zip(rows, plans, strict=True)
            for date, window in shown
        ]
        tokens = iter(self._encode(pictures))
        return [
            self._name(row, own, self._pool(own, shown, tokens), is_plain) if len(own) else []
            for row, own, shown, is_plain in zip(rows, cells, plans, plain, strict=True)
        ]

    def _plan(self, row: TensorRow, cells: np.ndarray, is_plain: np.ndarray) -> dict[tuple[int, Window], list[int]]:
        """What is plain gets a close-up only for a caller's classes, and after the rest."""
        regions = np.flatnonzero(~is_plain).tolist()
        if json.loads(row["class_names"][0]):
            regions += np.flatnonzero(is_plain).tolist()
        return plan_closeups({at: cells[at] for at in regions}, tuple(row["sizes"][1]), self._sizes.closeups)

    def _is_plain(self, row: TensorRow, cells: np.ndarray) -> np.ndarray:
        """Which regions need no close-up for their category: what footprints outline, and whom the caller follows."""
        if _view(row) == "land" and "region_footprints" in row:
            return row["region_footprints"][: len(cells)].max(axis=(1, 2)) >= self._sizes.naming.outlined
        if _view(row) == "land" or not len(cells) or not np.any(row.get("followed_patches", False)):
            return np.zeros(len(cells), bool)
        blank = np.zeros((len(cells), 2, self._vocabulary.stored.embeddings.shape[1]), np.float32)
        logits = self.sessions["naming"].run({"vectors": _vectors(row), "embeddings": blank})["categories"]
        covers = np.array([on_patches(own[1], self.spec.grid) for own in cells])
        is_inside = covers @ row["followed_patches"] > self._sizes.naming.followed * covers.sum(axis=1)
        return is_inside & self._vocabulary.moves_itself(logits[:, 1])

    def _encode(self, pictures: list[np.ndarray]) -> Iterable[np.ndarray]:
        if not pictures:
            return []
        return self.caches["closeup"].fetch(
            [content_key(picture) for picture in pictures],
            lambda new: self.sessions["closeup_encoder"].run({"pixels": np.stack([pictures[index] for index in new])}),
        )["tokens"]

    def _name(self, row: TensorRow, cells: np.ndarray, embeddings: np.ndarray, is_plain: np.ndarray) -> list[Names]:
        view = _view(row)
        asked = self._asked(json.loads(row["class_names"][0]), view)
        logits, seen = self._read(row, embeddings, is_plain)
        names = []
        for index, own in enumerate(cells):
            named = self._vocabulary.name(logits[index], seen[index], own.any(axis=(1, 2)), view, asked)
            had_closeup = embeddings[index].any()
            more = self._appearance(row, index, named, own, seen[index]) if view == "cameras" and had_closeup else {}
            if row.get("wants_embeddings", False) and view == "land":
                more["embedding"] = _sketch(on_patches(own[1], self.spec.grid) @ row["looks"])
            elif row.get("wants_embeddings", False) and had_closeup:
                more["embedding"] = _sketch(embeddings[index])
            names.append(named.model_copy(update=more))
        return names

    def _read(self, row: TensorRow, embeddings: np.ndarray, is_plain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each region's logits of the categories, and its contrasted embeddings.

        A close-up that was taken only for a caller's classes must not sway the category.
        """
        graph, vectors = self.sessions["naming"], _vectors(row)
        read = graph.run({"vectors": vectors, "embeddings": embeddings * ~is_plain[:, None, None]})
        logits, seen = read["categories"], read["seen"]
        if _view(row) == "land" and "region_footprints" in row:
            shares = row["region_footprints"][: len(logits)]
            logits = logits + self._vocabulary.footprint_logits(shares, row["image_footprints"])
        if embeddings[is_plain].any():
            seen = graph.run({"vectors": vectors, "embeddings": embeddings})["seen"]
        return logits, seen

    def _appearance(
        self, row: TensorRow, index: int, names: Names, cells: np.ndarray, seen: np.ndarray
    ) -> dict[str, object]:
        """A thing's colour, and the chance that it is nothing. What the caller painted is never that."""
        date, fields = int(cells[1].any()), dict[str, object]()
        if (chances := self._vocabulary.colours(names.category, seen[date])) is not None:
            painted = upper_half(cells[date]) if names.category == "person" else cells[date]
            fields["colour"] = colour_of(chances, row[f"{SIDES[date]}_detail"], painted, self._sizes.colours)
        if self._sizes.nothing and index >= row["regions_forced"][0]:
            fields["nothing"] = min(
                self._vocabulary.nothing(names.category, own) for own in seen[cells.any(axis=(1, 2))]
            )
        return fields

    def _pool(
        self, cells: np.ndarray, shown: dict[tuple[int, Window], list[int]], tokens: Iterator[np.ndarray]
    ) -> np.ndarray:
        """The embeddings [regions, 2, width] of regions [regions, 2, side, side]; zero on a date that lacks one."""
        embeddings = np.zeros((len(cells), 2, self._vocabulary.stored.embeddings.shape[1]), np.float32)
        for (date, window), regions in shown.items():
            own = next(tokens)
            maps = np.stack([closeup_map(cells[region, date], window, round(len(own) ** 0.5)) for region in regions])
            pooled = self.sessions["closeup_pooling"].run({"tokens": own[None], "maps": maps[None]})
            embeddings[regions, date] = pooled["embeddings"][0]
        return embeddings

    def _asked(self, classes: list[str], view: Viewpoint) -> Nouns | None:
        """None if the caller gave no names but presets."""
        vocabulary = self._vocabulary
        own = [name for name in classes if name.casefold() not in vocabulary.views]
        if not own:
            return None
        preset = vocabulary.preset(view) if view in map(str.casefold, classes) else []
        names = [*own, *(noun for noun in preset if noun not in map(str.casefold, own))]
        return vocabulary.nouns(names, np.stack([self._embedding(name, view) for name in names]), view)

    def _embedding(self, name: str, view: Viewpoint) -> np.ndarray:
        if (row := self._vocabulary.stored_row(name, view)) is not None:
            return self._vocabulary.stored.embeddings[row]
        return self._new_names.embedding(name, view)

    def _require_names(self, row: TensorRow) -> None:
        view = _view(row)
        own = [name for name in json.loads(row["class_names"][0]) if name.casefold() not in self._vocabulary.views]
        self._new_names.require([name for name in own if self._vocabulary.stored_row(name, view) is None], view)


def _for_jobs(model: ServedModel) -> dict[str, TensorSpec]:
    return {
        "wants_embeddings": tensor("BOOL", 1),
        "looks": model.graphs["pair_encoder"].outputs["looks"],
        "followed_patches": tensor("BOOL", model.spec.grid**2),
    }


def _vectors(row: TensorRow) -> np.ndarray:
    """The bottleneck's, [regions, 2, width]."""
    return row["region_vectors"].reshape(len(row["region_scores"]), 2, -1)[: len(_numbers(row))]


def _sketch(embeddings: np.ndarray) -> list[float]:
    """Both dates' embeddings [2, width], shortened by a fixed random projection, which keeps their cosines."""
    short = embeddings @ _projection(embeddings.shape[-1])
    short /= np.maximum(np.linalg.norm(short, axis=-1, keepdims=True), 1e-9)
    return short.ravel().round(3).tolist()


@cache
def _projection(width: int) -> np.ndarray:
    # RandomState, unlike Generator, promises the same numbers in every NumPy, and stored verdicts depend on them.
    return np.random.RandomState(0).standard_normal((width, SKETCH))


def _view(row: TensorRow) -> Viewpoint:
    return "land" if row["on_land"][0] else "cameras"


def _numbers(row: TensorRow) -> np.ndarray:
    return np.arange(1, np.count_nonzero(row["region_scores"]) + 1)


def plan_closeups(
    cells: dict[int, np.ndarray], size: tuple[int, int], rules: CloseupRules
) -> dict[tuple[int, Window], list[int]]:
    """For each date and window that the namer is shown, the regions read from it. The first are served first."""
    shown: dict[tuple[int, Window], list[int]] = {}
    for region, dates in cells.items():
        room = len(shown) < rules.most  # both dates of a region are seen alike
        for date in np.flatnonzero(dates.any(axis=(1, 2))).tolist():
            own = window_around(dates[date], size, rules)
            widest = rules.shared * (own[2] - own[0]) if room else 1
            holding = (window for on, window in shown if on == date and _holds(window, dates[date], widest))
            shown.setdefault((date, next(holding, own if room else WHOLE)), []).append(region)
    return shown


def _holds(window: Window, cells: np.ndarray, widest: float) -> bool:
    x0, y0, x1, y1 = (round(edge * len(cells)) for edge in window)
    within = np.count_nonzero(cells[y0:y1, x0:x1]) == np.count_nonzero(cells)
    return within and window[2] - window[0] <= widest
