import json

import numpy as np
import pytest
from PIL import Image

import labels
from tabcap import SetupError
from tabcap.images import read_image
from tabcap_training.data.labelled import Folder, read_folder
from tabcap_training.data.pairs import read_pairs
from tabcap_training.data.recipe import Recipe, make_set
from tabcap_training.data.scene import Thing, View, changes_between
from tabcap_training.data.wording import Fact, describe


def make(kind, folder, out, scenes=8, classes=None, **more):
    folders = {"mine": {"path": folder, "classes": classes or {"*": "crate"}}}
    return make_set(
        Recipe(folders=folders, sources=[{"kind": kind, "folders": ["mine"], "scenes": scenes}], size=96, **more), out
    )


def redness(path, where):
    pixels = read_image(path).astype(float)[where]
    return float(np.median(pixels[:, 0] - pixels[:, 1:].mean(axis=1)))


@pytest.mark.parametrize(
    ("kind", "write"),
    [("changes", labels.change_folder), ("camera", labels.masked_folder), ("objects", labels.masked_folder)],
)
def test_labels_lie_on_the_objects_in_the_image_that_shows_them(kind, write, tmp_path):
    pairs = make(kind, write(tmp_path / "in"), tmp_path / "out")
    changes = [(pair, change) for pair in pairs for change in pair.changes]
    assert {change.event for _, change in changes} >= {"appeared", "disappeared"}
    assert any(not pair.changed for pair in pairs)
    on_object = []
    for pair, change in changes:
        assert (change.before is None, change.after is None) == (
            change.event == "appeared",
            change.event == "disappeared",
        )
        sides = ((pair.before, change.before), (pair.after, change.after))
        on_object += [redness(path, part.pixels(pair.size) > 0) > 50 for path, part in sides if part]
    assert np.mean(on_object) > 0.9  # a sliver at the edge can be shifted out of the picture


def test_held_back_scenes_come_from_other_images_and_a_seed_repeats_a_set(tmp_path):
    folder = labels.change_folder(tmp_path / "in")
    pairs = make("changes", folder, tmp_path / "one")
    scenes = {split: {pair.scene for pair in pairs if pair.split == split} for split in ("train", "val", "test")}
    assert scenes["val"] and scenes["train"].isdisjoint(scenes["val"] | scenes["test"])
    make("changes", folder, tmp_path / "two")
    for name in ("pairs.jsonl", "contact-sheet.jpg"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()


def test_overhead_scenes_build_and_clear_but_never_move(tmp_path):
    pairs = make(
        "overhead", labels.masked_folder(tmp_path / "in"), tmp_path / "out", scenes=4, classes={"7": "building"}
    )
    assert {(c.object, c.event) for pair in pairs for c in pair.changes} == {
        ("building", "appeared"),
        ("building", "disappeared"),
    }


@pytest.mark.parametrize("kind", ["groups", "companions"])
def test_groups_come_and_go_in_ones_twos_and_threes(kind, tmp_path):
    pairs = make(kind, labels.masked_folder(tmp_path / "in"), tmp_path / "out", scenes=4)
    assert {len(pair.changes) for pair in pairs} >= {1, 2, 3}
    assert all(len({change.event for change in pair.changes}) <= 1 for pair in pairs)


def test_the_papers_wording_gives_its_templates(tmp_path):
    pairs = make("changes", labels.change_folder(tmp_path / "in"), tmp_path / "out", scenes=3, wording="paper")
    assert {pair.captions[-1] for pair in pairs} == {
        "the crate has been added",
        "the crate is no longer there",
        "there is no difference",
    }


def test_coco_categories_are_renamed_kept_or_left_out(tmp_path):
    labels.save(labels.ground(0), tmp_path / "images" / "a.png")
    square = [[10, 10, 30, 10, 30, 40, 10, 40]]
    coco = {
        "images": [{"id": 5, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "Car"}, {"id": 2, "name": "dog"}, {"id": 3, "name": "sky"}],
        "annotations": [
            {"image_id": 5, "category_id": 1, "bbox": [10, 10, 20, 30], "segmentation": square},
            {"image_id": 5, "category_id": 2, "bbox": [60, 60, 10, 10]},
            {"image_id": 5, "category_id": 3, "bbox": [0, 0, 128, 5]},
        ],
    }
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    numbers, nouns = read_folder(Folder(path=tmp_path, classes={"car": "vehicle", "sky": "", "*": "object"}))[0].objects
    assert (nouns, np.bincount(numbers.ravel())[1:].tolist()) == (["vehicle", "object"], [600, 100])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA"])
def test_masks_are_read_however_they_were_saved(mode, tmp_path):
    folder = labels.change_folder(tmp_path, count=1)
    Image.open(folder / "label" / "0.png").convert(mode).save(folder / "label" / "0.png")
    (folder / "label").rename(folder / "Labels")
    numbers, nouns = read_folder(Folder(path=folder, classes={"*": "crate"}))[0].objects
    assert (nouns, np.count_nonzero(numbers)) == (["crate"], 30 * 26)


def test_mistakes_in_a_labelled_folder_are_named(tmp_path):
    folder = labels.change_folder(tmp_path / "in")
    with pytest.raises(SetupError, match=r"no object of the given classes.*\[0, 255\]"):
        make("changes", folder, tmp_path / "out", classes={"1": "crate"})
    (folder / "B" / "3.png").unlink()
    with pytest.raises(SetupError, match="B has no file for 3"):
        make("changes", folder, tmp_path / "out")


def test_a_bad_line_of_a_set_is_named(tmp_path):
    (tmp_path / "dataset.json").write_text('{"name": "x", "pairs": 1}')
    (tmp_path / "pairs.jsonl").write_text(
        '\n{"id": "a", "before": "a", "after": "b", "split": "dev", "size": [1, 1]}\n'
    )
    with pytest.raises(SetupError, match="line 2: split"):
        read_pairs(tmp_path)


@pytest.mark.parametrize(("shift", "events"), [(0, []), (2, None), (12, ["moved"])])
def test_a_slight_shift_is_left_out_as_debatable(shift, events):
    mask = np.zeros((40, 40), bool)
    mask[10:30, 5:15] = True
    changes = changes_between(
        View(mask, {1: Thing("person", mask)}), View(mask, {1: Thing("person", np.roll(mask, shift, 1))})
    )
    assert (changes if changes is None else [change.event for change in changes]) == events


@pytest.mark.parametrize(
    ("facts", "caption"),
    [
        ([], "there is no change"),
        ([("object", "moved", 0.1, 0.9, 0.5)], "an object has moved on the right"),
        (
            [("person", "appeared", 0.1, 0.1, 0.1), ("person", "appeared", 0.2, 0.9, 0.1)],
            "people have appeared in the top right",  # not at their common centre, where nobody is
        ),
        (
            [("person", "appeared", 0.1, 0.5, 0.5), ("bus", "disappeared", 0.2, 0.1, 0.9)],
            "a bus has disappeared in the bottom left",
        ),
        ([("lorry", "moved", 0.1, 0.5, 0.5)] * 2, "lorries have moved in the centre"),
    ],
)
def test_a_caption_names_the_main_change(facts, caption):
    assert describe([Fact(*fact) for fact in facts]) == caption


def test_a_folder_given_to_the_wrong_source_or_without_a_class_is_refused(tmp_path):
    folder = labels.change_folder(tmp_path / "in")
    with pytest.raises(SetupError, match="for `tabcap data changes`"):
        make("objects", folder, tmp_path / "out")
    nameless = Recipe(folders={"f": {"path": folder}}, sources=[{"kind": "changes", "folders": ["f"], "scenes": 1}])
    with pytest.raises(SetupError, match="--class"):
        make_set(nameless, tmp_path / "out")


def test_coco_labels_follow_an_image_that_was_shrunk(tmp_path):
    labels.save(labels.ground(0), tmp_path / "images" / "a.png")
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 256, "height": 256}],
        "categories": [{"id": 1, "name": "dog"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [128, 0, 128, 64], "segmentation": [[]]}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    numbers, _ = read_folder(Folder(path=tmp_path, max_side=64))[0].objects
    assert numbers.shape == (64, 64) and numbers[:16, 32:].all() and numbers.sum() == 16 * 32


def test_a_jpeg_masks_ringing_is_not_more_objects(tmp_path):
    folder = labels.change_folder(tmp_path, count=1)
    Image.open(folder / "label" / "0.png").save(folder / "label" / "0.jpg", quality=40)
    (folder / "label" / "0.png").unlink()
    assert read_folder(Folder(path=folder, classes={"*": "crate"}))[0].objects[1] == ["crate"]
