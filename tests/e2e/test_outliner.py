"""A tiny outliner, trained on coloured blocks, then exported and asked as a caller would."""

import re
import shutil

import numpy as np
import pytest
from PIL import Image
from shapely import MultiPolygon, box
from shapely.geometry import shape

import labels
import tiny_outliner
from difference import ground
from served import serving
from tabcap import Edit
from tabcap_clients import Client
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.checkpoint import load_checkpoint
from tabcap_training.config import TrainConfig
from tabcap_training.data.pairs import LabelledChange, Pair, Part, write_pairs
from tabcap_training.loop import train

SIDE = 84
COLOURS = {"person": (250, 20, 20), "item": (20, 20, 250), "forklift": (250, 250, 20)}
LEFT, RIGHT = (8, 30, 30, 56), (54, 28, 78, 52)


def with_things(pixels, **things):
    pixels = pixels.copy()
    for noun, (x0, y0, x1, y1) in things.items():
        pixels[y0:y1, x0:x1] = COLOURS[noun]
    return pixels


def write_set(folder, nouns, count):
    folder.mkdir()
    rng, pairs = np.random.default_rng(0), []
    for index in range(count):
        halves = rng.permutation(2)[: rng.choice(3, p=[0.2, 0.4, 0.4])]
        corners = [(42 * half + rng.integers(0, 16), rng.integers(0, 56)) for half in halves]
        things = {
            str(noun): (int(x), int(y), int(x + rng.integers(16, 26)), int(y + rng.integers(16, 28)))
            for noun, (x, y) in zip(rng.permutation(nouns), corners, strict=False)
        }
        empty = ground(SIDE, SIDE, index)
        for name, pixels in (("empty", empty), ("full", with_things(empty, **things))):
            Image.fromarray(pixels).save(folder / f"{index}-{name}.png")
        changes = tuple(
            LabelledChange(event="appeared", object=noun, after=Part(box=at)) for noun, at in things.items()
        )
        files = {"before": f"{index}-empty.png", "after": f"{index}-full.png"}
        pairs.append(
            Pair(
                id=f"blocks-{index}", split="train" if index % 6 else "val", size=(SIDE, SIDE), changes=changes, **files
            )
        )
    write_pairs(folder, pairs, "blocks")
    return folder


def run(folder, nouns, steps, **origin):
    settings = {
        "objective": {"kind": "grounded", "closeups": 30, "keep": False},
        "optimizer": {"rate": 8e-3},
        "batch": 8,
        "steps": steps,
    }
    paths = {"out": folder / "run", "data": [write_set(folder / "set", nouns, 90)], "cache": folder / "cache"}
    return train(TrainConfig.model_validate(settings | paths | origin), lambda _: None)


def with_sizes(spec, **sizes):
    return spec.model_copy(update={"architecture": spec.architecture.model_copy(update=sizes)})


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, tiny_backbone):
    folder = tmp_path_factory.mktemp("outliner")
    spec = tiny_outliner.outliner_spec(tiny_backbone, tiny_outliner.write_namer(folder / "namer"))
    spec = with_sizes(spec, nothing=("shade",))
    return run(folder, ["person", "item"], 500, model=spec)


@pytest.fixture(scope="module")
def pair():
    empty = ground(SIDE, SIDE, 1000)
    return empty, with_things(empty, person=LEFT, item=RIGHT)


@pytest.fixture(scope="module")
def repository(checkpoint, pair):
    export(checkpoint, folder := checkpoint.parent / "repository", verify_pairs=[pair, pair[::-1]])
    return folder


@pytest.fixture(scope="module")
def pipeline(repository):
    return Pipeline(repository)


def outline_of(change):
    return MultiPolygon(shape({"type": "MultiPolygon", "coordinates": change.outline}))


def painted(where):
    cells = np.zeros((SIDE, SIDE))
    cells[where[1] : where[3], where[0] : where[2]] = 1
    patches = cells.reshape(6, 14, 6, 14).sum(axis=(1, 3))
    return (patches / patches.sum()).tolist()


def test_it_says_what_it_can_do(pipeline):
    info = pipeline.info()
    assert info.names and info.outlines and info.regions and info.editable
    assert info.categories == ("person", "item", "building", "field", "other")


@pytest.mark.parametrize(("order", "event"), [(1, "appeared"), (-1, "disappeared")])
def test_each_change_is_outlined_named_and_worded(pipeline, pair, order, event):
    person, item = sorted(pipeline.caption(*pair[::order]).changes, key=lambda change: change.box)
    assert (person.category, person.event, item.category, item.event) == ("person", event, "item", event)
    assert person.caption == f"a person has {event} on the left"
    assert (person.before_object, person.after_object) == (None, "person")[::order]
    for change, true in ((person, box(*LEFT)), (item, box(*RIGHT))):
        outline = outline_of(change)
        assert outline.is_valid and outline.area == pytest.approx(change.area, abs=0.1)
        assert (outline & true).area / (outline | true).area > 0.7


def test_an_unchanged_pair_and_zeroed_attention_give_no_change(pipeline, pair):
    for result in (pipeline.caption(pair[0], pair[0]), pipeline.caption(*pair, edit=Edit(zero=True))):
        assert (result.caption, result.changed, result.changes) == ("there is no change", False, [])


@pytest.mark.parametrize(("where", "category"), [(LEFT, "person"), (RIGHT, "item")])
def test_the_attention_chooses_which_change_is_told_of(pipeline, pair, where, category):
    for edit in (Edit(after=painted(where)), Edit(focus=(where,))):
        result = pipeline.caption(*pair, edit=edit)
        assert [change.category for change in result.changes] == [category]
        assert result.changes[0].object in result.caption


def test_a_map_forced_where_nothing_changed_makes_those_patches_the_change(pipeline, pair):
    (change,) = pipeline.caption(pair[0], pair[0], edit=Edit(after=painted((28, 0, 56, 14)))).changes
    assert (change.box, change.event) == ((28, 0, 56, 14), "appeared")


def test_the_decoder_says_a_noun_that_it_never_learnt(pipeline, pair):
    result = pipeline.caption(*pair, edit=Edit(focus=(RIGHT,)), classes=["Öl_drum"])
    assert (result.changes[0].object, result.caption) == ("Öl_drum", "an Öl_drum has appeared on the right")


def test_the_land_preset_gives_a_cover_for_both_dates(pipeline, pair):
    changes = pipeline.caption(*pair, edit=Edit(after=painted(LEFT)), view="land").changes
    assert changes
    assert all({change.before_object, change.after_object} <= {"building", "field"} for change in changes)


def test_someone_who_is_followed_gets_no_close_up_but_an_item_there_does(pipeline, pair):
    def had_closeups(*followed):
        changes = pipeline.caption(*pair, embeddings=True, followed=followed).changes
        return {change.category: change.embedding is not None for change in changes}

    assert had_closeups((0, 0, SIDE, SIDE)) == {"person": False, "item": True}
    assert had_closeups(RIGHT) == {"person": True, "item": True}


def test_triton_gives_the_same_answers(repository, pipeline, pair):
    large = [np.asarray(Image.fromarray(pixels).resize((400, 300))) for pixels in pair]
    with serving(repository) as server, Client(server.url) as client:
        for options in ({}, {"classes": ["drum", "person"]}, {"edit": Edit(zero=True)}):
            assert client.caption(*large, **options) == pipeline.caption(*large, **options)


@pytest.fixture(scope="module")
def extended(checkpoint, pair, tmp_path_factory):
    """Fine-tuned on forklifts. Every item is nothing to it."""
    folder, spec = tmp_path_factory.mktemp("extended"), load_checkpoint(checkpoint).spec
    kinds = [kind.model_copy(update={"nothing_margin": -99}) if kind.name == "item" else kind for kind in spec.kinds]
    start = shutil.copytree(checkpoint, folder / "start")
    with_sizes(spec, categories=tuple(kinds)).write(start / "spec.json")
    tuned = run(folder, ["forklift", "person", "item"], 150, start_from=str(start))
    export(tuned, folder / "repository", verify_pairs=[pair])
    return Pipeline(folder / "repository")


def test_fine_tuning_adds_a_category_of_the_users_own(extended, pair):
    assert extended.info().categories[-3:] == ("field", "forklift", "other")
    result = extended.caption(pair[0], with_things(pair[0], forklift=RIGHT))
    assert (result.caption, result.changes[0].category) == ("a forklift has appeared on the right", "forklift")


def test_what_is_nothing_leaves_every_part_of_the_result_unless_the_caller_painted_it(extended, pair):
    empty, shaded = pair[0], with_things(pair[0], item=RIGHT)
    result = extended.caption(empty, shaded)
    assert np.sum(result.attention.after) > 0.5, "the attention did find it"
    assert (result.changed, result.caption, result.changes) == (False, "there is no change", []) and result.score < 0.5
    assert [change.category for change in extended.caption(*pair).changes] == ["person"]
    insisted = extended.caption(empty, shaded, edit=Edit(after=painted(RIGHT)))
    assert insisted.changed and [change.category for change in insisted.changes] == ["item"]


def test_footprints_are_learnt_from_single_tiles_and_nothing_else_moves(checkpoint, tmp_path):
    folder = {"path": labels.masked_folder(tmp_path / "in"), "classes": {"*": "building"}}
    sources = [{"kind": "footprints", "domain": "building", "folders": ["mine"], "scenes": 40}]
    recipe = {"folders": {"mine": folder}, "sources": sources, "size": SIDE}
    paths = {"out": tmp_path / "run", "data": [tmp_path / "set"], "cache": tmp_path / "cache"}
    settings = {"objective": {"kind": "footprints"}, "optimizer": {"rate": 4e-3}, "batch": 4, "steps": 80}
    config, lines = TrainConfig.model_validate(settings | paths | {"recipe": recipe, "start_from": str(checkpoint)}), []
    earlier, later = (load_checkpoint(one).model.stored_weights() for one in (checkpoint, train(config, lines.append)))
    assert float(re.findall(r"building_f1 ([\d.]+)", "\n".join(lines))[-1]) > 0.7
    assert all(later[name].equal(weight) for name, weight in earlier.items())
