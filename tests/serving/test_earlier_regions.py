import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tabcap.spec import CompactSpec, ModelSpec, Regions
from tabcap_serving.earlier.nouns import NounReader
from tabcap_serving.earlier.splitting import split_regions
from tabcap_serving.stages.boxes import patch_box
from tabcap_serving.stages.decoder import Sentence
from tabcap_training.vocabulary import word_tokenizer

SPEC = ModelSpec(name="m", architecture=CompactSpec(), regions=Regions(limit=6))
ALIKE = np.ones((2, 256, 2), np.float32)
UNLIKE = ALIKE * np.array([[[1, 0]], [[0, 1]]], np.float32)


def maps(before=(), after=()):
    """Softmax maps from boxes of patches, each with its log-odds against CLS."""
    odds = np.full((2, 16, 16), -14.0)
    for side, boxes in enumerate((before, after)):
        for x0, y0, x1, y1, value in boxes:
            odds[side, y0:y1, x0:x1] = value
    weights = np.concatenate([np.ones((2, 1)), np.exp(odds).reshape(2, -1)], axis=1)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def centres(*objects):
    """Each patch names the centre of the box that it lies in, or else its own."""
    named = np.dstack(np.meshgrid(np.arange(16), np.arange(16))) + 0.5
    for x0, y0, x1, y1 in objects:
        named[y0:y1, x0:x1] = (x0 + x1) / 2, (y0 + y1) / 2
    return np.stack([named.reshape(-1, 2) / 16] * 2)


def boxes(attention, appearance=UNLIKE, named=None):
    overrides, scores = split_regions(attention, appearance, named, SPEC)
    used = overrides[scores > 0, :, 1:].reshape(-1, 2, 16, 16) > 0
    return [tuple(patch_box(side, (16, 16)) for side in region) for region in used]


def test_an_unchanged_pair_has_no_region():
    assert boxes(maps(after=[(3, 3, 4, 4, -1)])) == []


def test_a_weak_change_survives_beside_a_strong_one_and_comes_second():
    found = boxes(maps(after=[(1, 1, 2, 3, 1.5), (8, 8, 12, 12, 5)]))
    assert found == [(None, (8, 8, 12, 12)), (None, (1, 1, 2, 3))]


def test_two_parts_are_a_move_only_if_they_look_alike():
    attention = maps([(0, 0, 2, 2, 4)], [(13, 13, 15, 15, 3)])
    assert boxes(attention, ALIKE) == [((0, 0, 2, 2), (13, 13, 15, 15))]
    assert boxes(attention, UNLIKE) == [((0, 0, 2, 2), None), (None, (13, 13, 15, 15))]


def test_in_a_crowd_only_near_parts_are_joined():
    found = boxes(maps([(0, 0, 1, 2, 4), (0, 14, 1, 16, 4)], [(3, 0, 4, 2, 4), (15, 7, 16, 9, 4)]), ALIKE)
    assert set(found) == {((0, 0, 1, 2), (3, 0, 4, 2)), ((0, 14, 1, 16), None), (None, (15, 7, 16, 9))}


def test_a_sprawl_is_cut_but_a_large_solid_object_is_not():
    street = boxes(maps(after=[(0, 0, 16, 2, 3), (0, 0, 2, 16, 3)]))
    assert len(street) > 1 and all((x1 - x0) * (y1 - y0) <= 64 for _, (x0, y0, x1, y1) in street)
    assert boxes(maps(after=[(1, 1, 15, 15, 3)])) == [(None, (1, 1, 15, 15))]


def test_objects_that_touch_get_a_box_each():
    attention, left, right = maps(after=[(2, 2, 12, 4, 3)]), (2, 2, 7, 4), (7, 2, 12, 4)
    assert set(boxes(attention, named=centres(left, right))) == {(None, left), (None, right)}
    assert boxes(attention, named=centres((2, 2, 12, 4))) == [(None, (2, 2, 12, 4))]


def test_one_figure_with_outstretched_arms_is_not_cut():
    attention = maps(after=[(0, 4, 16, 6, 3), (6, 0, 10, 16, 3)])
    assert boxes(attention, named=centres((0, 0, 16, 16))) == [(None, (0, 0, 16, 16))]
    assert len(boxes(attention, named=centres())) > 1


def test_the_ground_painted_around_an_object_makes_no_region_of_its_own():
    assert boxes(maps(after=[(0, 0, 12, 5, 3)]), named=centres((1, 1, 3, 3))) == [(None, (0, 0, 12, 5))]


@given(arrays(bool, (16, 16), elements=st.booleans(), fill=st.just(False)).filter(np.any), st.integers(0, 99))
def test_every_changed_patch_is_in_one_region_however_many_there_are(changed, seed):
    named = np.random.default_rng(seed).integers(0, 4, (2, 256, 2)) / 4
    attention = maps(after=[(x, y, x + 1, y + 1, 3) for y, x in np.argwhere(changed)])
    overrides, scores = split_regions(attention, UNLIKE, named, SPEC)
    np.testing.assert_allclose(overrides.sum(axis=-1), 1, atol=1e-5)
    np.testing.assert_array_equal((overrides[:, 1, 1:] > 0).sum(axis=0), changed.ravel())
    assert scores.tolist() == sorted(scores, reverse=True)


@given(st.sets(st.tuples(st.integers(0, 1), st.integers(0, 7), st.integers(0, 7)), min_size=1), st.integers(1, 6))
def test_no_patch_of_either_map_is_lost_past_the_limit(patches, limit):
    sides = [
        [(2 * x, 2 * y, 2 * x + 1, 2 * y + 1, 2 + y / 8) for own, x, y in patches if own == side] for side in (0, 1)
    ]
    spec = SPEC.model_copy(update={"regions": Regions(limit=limit)})
    overrides, _ = split_regions(maps(*sides), UNLIKE, None, spec)
    found = np.argwhere(overrides[:, :, 1:].reshape(limit, 2, 16, 16))
    assert sorted((side, x // 2, y // 2) for _, side, y, x in found) == sorted(patches)


def test_a_lone_weak_departure_stays_one_among_more_arrivals_than_the_limit():
    found = boxes(maps([(0, 0, 1, 1, 1)], [(2 * x, 8, 2 * x + 1, 9, 4) for x in range(8)]))
    assert len(found) == 6 and ((0, 0, 1, 1), None) in found


@pytest.mark.parametrize(
    ("sentence", "noun"),
    [
        ("a bus has moved", ("bus", "bus", 0.5)),
        ("buses have moved", ("bus", "bus", 0.5)),
        ("people have moved", ("person", "person", 0.5)),
        ("traffic cones have moved", ("cone", "traffic cone", 0.25)),
        ("an object has moved", ("other", "an object", 0.5)),
        ("there is no change", None),
        ("a has moved", None),
        ("", None),
    ],
)
def test_a_regions_noun_is_the_one_that_the_decoder_chose(sentence, noun):
    tokenizer = word_tokenizer([sentence, "a bus buses person people cone cones object objects has have"])
    ids = tokenizer.encode(sentence).ids
    reader = NounReader(tokenizer)
    found = reader.read(Sentence(ids, {"log_probability": [np.log(0.5)] * len(ids)}))
    assert (found and (found.category, found.object, round(found.score, 6))) == noun
    assert set(reader.categories()) - {"traffic"} == {"bus", "person", "cone", "other"}
