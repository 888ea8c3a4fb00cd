"""Turns a pair's masks and attention into one override for each change, for the bottleneck's second pass."""

import json

import numpy as np

from tabcap.categories import CLOUD, COVERS
from tabcap.spec import ModelSpec, Regions
from tabcap.tensors import Signature, TensorRow, Tensors, TensorSpec, each_row, stack, tensor
from tabcap_serving.families.outliner.footprints import cut_by_footprints
from tabcap_serving.families.outliner.instances import (
    FINER,
    each_instance,
    enlarged,
    number_instances,
    on_cells,
    on_patches,
)
from tabcap_serving.families.outliner.splitting import Region, attended_regions, join_moves, ranked, sizes_of
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage

READ = ("masks", "kinds", "land", "appearance", "footprints")  # of the encoder's outputs
OPEN_GROUND = COVERS[COVERS.index("water") :]  # one change may pass through several of these, and is still one


def region_tensors(spec: ModelSpec) -> dict[str, TensorSpec]:
    side = FINER * spec.grid * sizes_of(spec).cells
    return {
        "region_scores": tensor("FP32", (spec.regions or Regions()).limit),  # 0 for padding
        "region_cells": tensor("UINT8", 2, side, side),  # each cell's region, from 1
    }


def footprint_tensors(spec: ModelSpec) -> dict[str, TensorSpec]:
    """The share of each region, and of the whole image, that lies in footprints, for each date and kind."""
    kinds, limit = len(sizes_of(spec).footprints), (spec.regions or Regions()).limit
    shares = {"region_footprints": tensor("FP32", limit, 2, kinds), "image_footprints": tensor("FP32", 2, kinds)}
    return shares if kinds else {}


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
                **{name: encoded[name] for name in READ if name in encoded},
            },
            outputs={
                "region_maps": tensor("FP32", 2 * limit, model.spec.tokens),
                "region_weights": tensor("FP32", 2 * limit),
                "regions_forced": tensor("INT64", 1),  # how many of the first ones an override chose
                "on_land": tensor("INT64", 1),
                **own,
                **footprint_tensors(model.spec),
            },
        )

    def __call__(self, batch: Tensors) -> Tensors:
        return stack([self._row(row) for row in each_row(batch)])

    def _row(self, row: TensorRow) -> TensorRow:
        (limit,), (_, side, _) = (spec.shape for spec in region_tensors(self.spec).values())
        land, regions = self._on_land(row), []
        if self.spec.score(row["maps"][:, 1:].sum(axis=1).max()).round(6) >= self.spec.threshold:
            regions = self._regions(row, land, side, limit)

        maps = np.zeros((limit, 2, self.spec.tokens), np.float32)
        maps[..., 0] = 1
        scores, cells = np.zeros(limit, np.float32), np.zeros((2, side, side), np.uint8)
        for index, region in enumerate(regions):
            scores[index], cells[region.cells] = region.score, index + 1
            for date in np.flatnonzero(region.cells.any(axis=(1, 2))):
                cover = on_patches(region.cells[date], self.spec.grid)
                maps[index, date] = np.append(0, cover / cover.sum())
        outputs: TensorRow = {
            "region_maps": maps.reshape(2 * limit, -1),
            "region_weights": np.ones(2 * limit, np.float32),
            "regions_forced": np.array([sum(region.forced for region in regions)], np.int64),
            "on_land": np.array([land], np.int64),
            "region_scores": scores,
            "region_cells": cells,
        }
        if "footprints" in row:
            covered = self._footprints(row, side)[:, :-1] > sizes_of(self.spec).splitting.footprint
            outputs["image_footprints"] = covered.mean(axis=(2, 3), dtype=np.float32)
            shares = outputs["region_footprints"] = np.zeros((limit, *covered.shape[:2]), np.float32)
            for index, region in enumerate(regions if land else []):
                shares[index] = covered[..., region.either].mean(axis=-1)
        return outputs

    def _regions(self, row: TensorRow, land: bool, side: int, limit: int) -> list[Region]:
        masks = np.stack([row["masks"].mean(axis=0)] * 2) if land else row["masks"]
        logits, borders = np.moveaxis(np.array([enlarged(one, side) for one in masks]), -1, 0)
        visible = np.array([on_cells(patches[1:] > 0, side) for patches in row["mask"]])
        forced = row["weight"] > 0
        if land:
            instances = self._land_instances(row, logits[0], borders[0], visible.any(axis=0))
        else:
            instances = self._things((logits > 0) & visible, borders)
        regions = attended_regions(instances, logits, row["maps"], forced, land, self.spec)
        return ranked(join_moves(regions, row["appearance"], self.spec), limit, sizes_of(self.spec).splitting)

    def _on_land(self, row: TensorRow) -> bool:
        """As the caller says, or else as the model sees it."""
        known = {category.view for category in sizes_of(self.spec).categories}
        asked = {
            view for view in known if view in map(str.casefold, json.loads(row[_view_input(self.model)][0]))
        } or known
        return "land" in asked if len(asked) == 1 else bool(row["land"][0] > sizes_of(self.spec).splitting.land)

    def _things(self, drawn: np.ndarray, borders: np.ndarray) -> list[Region]:
        """On a camera, a thing lies in the image that shows it."""
        rules, instances = sizes_of(self.spec).splitting, []
        for date, on_dates in enumerate(np.eye(2, dtype=bool)[..., None, None]):
            numbers = number_instances(drawn[date], borders[date] > rules.border, 0 * drawn[date], rules.smallest)
            instances += [Region(cells & on_dates) for cells in each_instance(numbers)]
        return instances

    def _land_instances(
        self, row: TensorRow, logits: np.ndarray, borders: np.ndarray, visible: np.ndarray
    ) -> list[Region]:
        """A change of land lies on both dates."""
        sizes, side = sizes_of(self.spec), len(logits)
        structures, chances = self._structures(row["kinds"], side)
        drawn, parted, kinds = (logits > 0) & visible, borders > sizes.splitting.border, chances.argmax(axis=0)
        instances = each_instance(number_instances(drawn, parted, kinds, sizes.splitting.smallest))
        if "footprints" in row:
            clear = np.where(visible & (structures[kinds] != CLOUD), logits, -np.inf)
            built = chances[np.isin(structures, sizes.footprints)].sum(axis=0)
            things = cut_by_footprints(instances, clear, self._footprints(row, side), built, sizes.splitting)
            instances = [cells & visible for cells in things]
        return [Region(np.stack([cells, cells])) for cells in instances]

    def _structures(self, logits: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
        """Their names, such as building or road, and each one's chance in each cell on either date. None is first."""
        categories = sizes_of(self.spec).categories
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        built = [at for at, kind in enumerate(categories) if kind.view == "land" and kind.name not in OPEN_GROUND]
        chances = (odds / odds.sum(axis=-1, keepdims=True))[..., built].max(axis=0)
        layers = np.column_stack([1 - chances.sum(axis=1), chances]).T.reshape(-1, self.spec.grid, self.spec.grid)
        names = ["", *(categories[at].name for at in built)]
        return np.array(names), np.array([enlarged(layer, side) for layer in layers])

    def _footprints(self, row: TensorRow, side: int) -> np.ndarray:
        return np.array([[enlarged(layer, side) for layer in date] for date in row["footprints"]])
