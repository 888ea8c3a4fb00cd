"""From masks to instances, and from instances to outlines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from shapely import box, union_all
from shapely.geometry import shape

from tabcap.spec import Category, ModelSpec, OutlinerSpec, Preprocessing
from tabcap.spec.rules import CloseupRules, SplittingRules
from tabcap_serving.families.outliner.instances import number_instances
from tabcap_serving.families.outliner.naming import plan_closeups
from tabcap_serving.families.outliner.result import trace
from tabcap_serving.families.outliner.splitting import Region, attended_regions, ranked

SIDE = 32


def block(x0, y0, x1, y1):
    cells = np.zeros((SIDE, SIDE), bool)
    cells[y0:y1, x0:x1] = True
    return cells


def arrival(cells, score):
    return Region(np.stack([np.zeros_like(cells), cells]), score)


def polygon(outline):
    return shape({"type": "MultiPolygon", "coordinates": outline})


@pytest.mark.parametrize("parted_by", ["a border", "their kinds"])
def test_neighbours_are_parted_and_together_cover_the_mask(parted_by):
    changed, nothing = block(2, 2, 22, 12), np.zeros((SIDE, SIDE), bool)
    border, kinds = (block(11, 0, 13, SIDE), nothing) if parted_by == "a border" else (nothing, block(12, 0, 32, 32))
    numbers = number_instances(changed, border, kinds.astype(int), 5)
    assert np.array_equal(numbers, block(2, 2, 12, 12) + 2 * block(12, 2, 22, 12))


def test_a_speck_is_no_instance_but_a_thing_that_is_all_border_is():
    numbers = number_instances(block(0, 0, 2, 2) | block(8, 8, 12, 12), block(0, 0, 32, 32), np.zeros((32, 32), int), 5)
    assert np.array_equal(numbers, block(8, 8, 12, 12))


def test_an_outline_is_in_the_images_pixels_and_keeps_its_hole():
    outline, area = trace(block(4, 8, 20, 24) & ~block(8, 12, 12, 16), (320, 160))
    true = box(40, 40, 200, 120) - box(80, 60, 120, 80)
    assert polygon(outline).symmetric_difference(true).area < 0.01 * true.area
    assert area == pytest.approx(true.area, rel=0.01)


@given(arrays(np.uint8, (8, 8), elements=st.integers(0, 3)), st.tuples(st.integers(8, 5000), st.integers(8, 5000)))
def test_outlines_are_valid_inside_the_image_and_never_overlap(numbers, size):
    traced = [trace(numbers == number, size) for number in np.unique(numbers[numbers > 0])]
    polygons = [polygon(outline) for outline, _ in traced]
    assert all(one.is_valid and box(0, 0, *size).covers(one) for one in polygons)
    assert [one.area for one in polygons] == pytest.approx([area for _, area in traced], abs=0.06)
    assert union_all(polygons).area == pytest.approx(sum(one.area for one in polygons))


def test_past_the_limit_the_weakest_joins_its_nearest_and_nothing_is_lost():
    left, right, weak = block(0, 0, 4, 4), block(20, 0, 24, 4), block(26, 0, 30, 4)
    first, second = ranked([arrival(weak, 0.6), arrival(right, 0.8), arrival(left, 0.9)], 2, SplittingRules())
    assert np.array_equal(first.either, left) and np.array_equal(second.either, right | weak)


def test_every_region_of_a_crowd_is_named_from_a_bounded_number_of_closeups():
    cells = np.array([arrival(block(x, y, x + 2, y + 2), 1).cells for x in range(0, 32, 6) for y in range(0, 32, 6)])
    shown = plan_closeups(dict(enumerate(cells)), (640, 480), CloseupRules(most=3))
    assert sorted(region for regions in shown.values() for region in regions) == list(range(len(cells)))
    assert len(shown) == 3 + 1


def test_painting_just_the_patches_of_a_tiny_instance_gives_back_that_instance():
    sizes = OutlinerSpec(categories=(Category(name="item", view="cameras"),))
    spec = ModelSpec(name="four-by-four", architecture=sizes, preprocessing=Preprocessing(size=56))
    tiny, maps = arrival(block(7, 7, 10, 10), 0), np.zeros((2, 17))
    maps[0, 0], maps[1, [1, 2, 5, 6]] = 1, 0.25
    (told,) = attended_regions([tiny], np.zeros((2, SIDE, SIDE)), maps, np.array([False, True]), False, spec)
    assert np.array_equal(told.cells, tiny.cells)
