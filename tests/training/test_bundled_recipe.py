"""The sources of scenes that the bundled model is trained on."""

import numpy as np
import pytest

import labels
import needs
from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.categories import COVERS, lead
from tabcap.images import read_image
from tabcap.spec import ModelSpec
from tabcap_training.config import read_config
from tabcap_training.data.recipe import Recipe, make_set

RECIPE = read_config("bundled").recipe
RUNS = ["bundled", "bundled-footprints"]


def make(kind, folders, out, scenes):
    sources = [{"kind": kind, "folders": list(folders), "scenes": scenes}]
    return make_set(Recipe(folders=folders, sources=sources, size=96), out)


@pytest.mark.parametrize("run", RUNS)
def test_the_recipe_reads_only_training_data_and_holds_back_whole_cameras_and_sources(run):
    recipe = read_config(run).recipe
    assert recipe.root.name == "train" and not any(".." in folder.path.parts for folder in recipe.folders.values())
    held_back = {folder.path.parts[0] for folder in recipe.folders.values() if folder.split == "held-back"}
    assert held_back == {"cameras", "hard-cameras", "aerial-pairs", "overhead"}


def test_the_bundled_model_has_the_recipes_categories_and_thresholds():
    recipe, bundled = read_config("bundled").model.architecture, ModelSpec.read(BUNDLED_CHECKPOINT / "spec.json")
    learnt = {"backbone": {"sha256"}, "namer": {"sha256"}, "language": {"vocabulary"}}
    assert bundled.architecture.model_dump(exclude=learnt) == recipe.model_dump(exclude=learnt)


def test_land_names_a_change_by_both_of_its_covers(tmp_path):
    folder = labels.change_folder(tmp_path / "in")
    for label in (folder / "label").iterdir():
        for side, value in (("a", 7), ("b", 3)):
            labels.save((read_image(label)[..., 0] > 0) * np.uint8(value), folder / f"cover_{side}" / label.name)
    pairs = make("land", {"mine": {"path": folder, "classes": {"3": "building", "7": "field"}}}, tmp_path / "out", 8)
    changes = [(pair, change) for pair in pairs for change in pair.changes]
    assert {(change.before_object, change.after_object, change.object, change.event) for _, change in changes} == {
        ("field", "building", "building", "appeared"),
        ("building", "field", "building", "disappeared"),
    }
    for pair, change in changes:
        path, part = (pair.after, change.after) if change.event == "appeared" else (pair.before, change.before)
        red, green, _ = np.median(read_image(path)[part.pixels(pair.size) > 0], axis=0)
        assert red > green + 50


def test_surveillance_labels_lie_where_the_two_images_differ_most(tmp_path):
    folders = {"mine": {"path": labels.masked_folder(tmp_path / "in"), "classes": {"*": "crate"}}}
    pairs, contrasts = make("surveillance", folders, tmp_path / "out", 12), []
    for pair in (pair for pair in pairs if pair.changed):
        parts = [part.pixels(pair.size) > 0 for one in pair.changes for part in (one.before, one.after) if part]
        where, difference = np.any(parts, axis=0), read_image(pair.before).astype(float) - read_image(pair.after)
        apart = np.abs(difference - np.median(difference[~where], axis=0)).sum(axis=2)
        contrasts.append(apart[where].mean() / apart[~where].mean())
    assert len(contrasts) < len(pairs) and np.median(contrasts) > 2


@pytest.mark.parametrize(
    ("kind", "expected"), [("covers", "vegetation"), ("settlements", "building"), ("towns", "building")]
)
def test_made_land_changes_from_one_known_cover_to_another(kind, expected, tmp_path):
    root = needs.shared("data/train")
    chosen = {name: RECIPE.folders[name] for name in ("loveda", "towns", "bare", "fields", "woods")}
    folders = {name: folder.model_copy(update={"path": root / folder.path}) for name, folder in chosen.items()}
    changes = [change for pair in make(kind, folders, tmp_path, 6) for change in pair.changes]
    assert expected in {change.object for change in changes}
    for change in changes:
        assert change.before_object != change.after_object
        assert {change.before_object, change.after_object} <= {*COVERS, ""}
        assert (change.object, change.event) == lead(change.before_object, change.after_object)


@pytest.mark.parametrize("kind", ["car-parks", "yards"])
def test_each_parked_vehicle_is_a_change_of_its_own_where_the_images_differ(kind, tmp_path):
    folders = {"mine": {"path": labels.masked_folder(tmp_path / "in"), "classes": {"*": "crate"}}}
    pairs, contrasts = [pair for pair in make(kind, folders, tmp_path / "out", 3) if pair.changed], []
    for pair in pairs:
        where = np.any([(change.after or change.before).pixels(pair.size) for change in pair.changes], axis=0)
        difference = read_image(pair.before).astype(float) - read_image(pair.after)
        apart = np.abs(difference - np.median(difference, axis=(0, 1))).sum(axis=2)
        contrasts.append(apart[where].mean() / apart[~where].mean())
    assert {change.object for pair in pairs for change in pair.changes} == {"vehicle"}
    assert max(len(pair.changes) for pair in pairs) > 3 and np.median(contrasts) > 1.5


def test_a_lot_is_one_tile_of_open_ground_with_its_vehicles(tmp_path):
    folders = {"open": {"path": labels.masked_folder(tmp_path / "in") / "images", "plain": True}}
    tiles = make("lots", folders, tmp_path / "out", 6)
    assert all(tile.before == tile.after for tile in tiles)
    assert {change.object for tile in tiles for change in tile.changes} == {"vehicle"}


def test_a_source_for_validation_gives_only_validation_pairs_at_its_own_size(tmp_path):
    folders = {"mine": {"path": labels.masked_folder(tmp_path / "in"), "classes": {"*": "crate"}}}
    source = {"kind": "camera", "folders": ["mine"], "scenes": 2, "size": 128, "for_validation": True}
    pairs = make_set(Recipe(folders=folders, sources=[source], size=96), tmp_path / "out")
    assert {(pair.split, pair.size, read_image(pair.after).shape[:2]) for pair in pairs} == {("val", *[(128, 128)] * 2)}
