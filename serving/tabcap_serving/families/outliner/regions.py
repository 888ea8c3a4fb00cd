"""Turns a pair's masks and attention into one override for each change, for the bottleneck's second pass."""

import json

import numpy as np

from tabcap.categories import COVERS
from tabcap.spec import ModelSpec, Regions
from tabcap.tensors import Signature, TensorRow, Tensors, TensorSpec, row_count, tensor
from tabcap_serving.families.outliner.instances import FINER, enlarged, number_instances, on_cells, on_patches
from tabcap_serving.families.outliner.splitting import Region, attended_regions, join_moves, ranked, sizes_of
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage

OPEN_GROUND = COVERS[COVERS.index("water") :]  # one change may pass through several of these, and is still one


def region_tensors(spec: ModelSpec) -> dict[str, TensorSpec]:
    side = FINER * spec.grid * sizes_of(spec).cells
    return {
        "region_scores": tensor("FP32", (spec.regions or Regions()).limit),  # 0 for padding
        "region_cells": tensor("UINT8", 2, side, side),  # each cell's region, from 1
    }


def _view_input(model: ServedModel) -> str:
    return "view_names" if model.info().views else "class_names"


class InstanceRegions(Stage):
    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        own, maps = region_tensors(model.spec), tensor("FP32", 2, model.spec.tokens)
        (limit,), encoded = own["region_scores"].shape, model.graphs["pair_encoder"].outputs
        return Signature(
            inputs={
                "maps": tensor("FP32", -1, model.spec.tokens),
                "weight": tensor("FP32", 2),
                "mask": maps,
                _view_input(model): tensor("BYTES", 1),
                **{name: encoded[name] for name in ("masks", "kinds", "land", "appearance")},
            },
            outputs={
                "region_maps": tensor("FP32", 2 * limit, model.spec.tokens),
                "region_weights": tensor("FP32", 2 * limit),
                "regions_forced": tensor("INT64", 1),  # how many of the first ones an override chose
                "on_land": tensor("INT64", 1),
                **own,
            },
        )

    def __call__(self, batch: Tensors) -> Tensors:
        rows = [self._row({name: values[row] for name, values in batch.items()}) for row in range(row_count(batch))]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def _row(self, row: TensorRow) -> TensorRow:
        (limit,), (_, side, _) = (spec.shape for spec in region_tensors(self.spec).values())
        land, regions = self._on_land(row), []
        if self.spec.score(row["maps"][:, 1:].sum(axis=1).max()).round(6) >= self.spec.threshold:
            masks = np.stack([row["masks"].mean(axis=0)] * 2) if land else row["masks"]
            logits, borders = np.moveaxis(np.array([enlarged(one, side) for one in masks]), -1, 0)
            instances = self._instances(row, logits, borders, land)
            regions = attended_regions(instances, logits, row["maps"], row["weight"] > 0, land, self.spec)
            regions = ranked(join_moves(regions, row["appearance"], self.spec), limit, sizes_of(self.spec).splitting)

        maps = np.zeros((limit, 2, self.spec.tokens), np.float32)
        maps[..., 0] = 1
        scores, cells = np.zeros(limit, np.float32), np.zeros((2, side, side), np.uint8)
        for index, region in enumerate(regions):
            scores[index], cells[region.cells] = region.score, index + 1
            for date in np.flatnonzero(region.cells.any(axis=(1, 2))):
                cover = on_patches(region.cells[date], self.spec.grid)
                maps[index, date] = np.append(0, cover / cover.sum())
        return {
            "region_maps": maps.reshape(2 * limit, -1),
            "region_weights": np.ones(2 * limit, np.float32),
            "regions_forced": np.array([sum(region.forced for region in regions)], np.int64),
            "on_land": np.array([land], np.int64),
            "region_scores": scores,
            "region_cells": cells,
        }

    def _on_land(self, row: TensorRow) -> bool:
        """As the caller says, or else as the model sees it."""
        known = {category.view for category in sizes_of(self.spec).categories}
        asked = {
            view for view in known if view in map(str.casefold, json.loads(row[_view_input(self.model)][0]))
        } or known
        return "land" in asked if len(asked) == 1 else bool(row["land"][0] > 0)

    def _instances(self, row: TensorRow, logits: np.ndarray, borders: np.ndarray, land: bool) -> list[Region]:
        """On land a change lies on both dates. A thing lies in the image that shows it."""
        side, rules, instances = logits.shape[-1], sizes_of(self.spec).splitting, []
        visible = np.array([on_cells(patches[1:] > 0, side) for patches in row["mask"]])
        for dates in [[True, True]] if land else [[True, False], [False, True]]:
            first = dates.index(True)
            changed = (logits[first] > 0) & visible[dates].any(axis=0)
            kinds = self._kinds(row["kinds"], side) if land else np.zeros((side, side), int)
            numbers = number_instances(changed, borders[first] > rules.border, kinds, rules.smallest)
            on_dates = np.array(dates)[:, None, None]
            instances += [Region((numbers == number) & on_dates) for number in range(1, int(numbers.max()) + 1)]
        return instances

    def _kinds(self, logits: np.ndarray, side: int) -> np.ndarray:
        """For each cell, which structure is there on either date, such as a building or a road; 0 for none."""
        categories = sizes_of(self.spec).categories
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        built = [category.view == "land" and category.name not in OPEN_GROUND for category in categories]
        chances = (odds / odds.sum(axis=-1, keepdims=True))[..., built].max(axis=0)
        layers = np.column_stack([1 - chances.sum(axis=1), chances]).T.reshape(-1, self.spec.grid, self.spec.grid)
        return np.argmax([enlarged(layer, side) for layer in layers], axis=0)
