"""Cutting the changes of land into the things that each date's footprints show."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tabcap.spec.rules import SplittingRules
from tabcap_serving.families.outliner.footprints import cut_by_footprints
from tabcap_serving.families.outliner.instances import each_instance, number_instances

SIDE = 48
NOWHERE = np.zeros((SIDE, SIDE), bool)
LEFT, RIGHT, STREET = (4, 4, 14, 14), (14, 4, 24, 14), (2, 2, 27, 17)


def block(x0, y0, x1, y1):
    cells = NOWHERE.copy()
    cells[y0:y1, x0:x1] = True
    return cells


def footprints(houses):
    roofs = np.any([NOWHERE, *(block(*house) for house in houses)], axis=0)
    cores = np.any([NOWHERE, *(block(x0 + 2, y0 + 2, x1 - 2, y1 - 2) for x0, y0, x1, y1 in houses)], axis=0)
    return np.where([roofs, cores], 5.0, -5.0)


def cut(changed, before, after, logit=1.5, built=1.0):
    instances = each_instance(number_instances(changed, NOWHERE, 0 * NOWHERE, 5))
    dates = np.stack([footprints(before), footprints(after)])
    return cut_by_footprints(instances, np.where(changed, logit, -8), dates, changed * built, SplittingRules())


def boxes(found):
    return {(*np.argwhere(cells).min(axis=0)[::-1], *np.argwhere(cells).max(axis=0)[::-1] + 1) for cells in found}


def test_one_blob_over_two_houses_that_touch_becomes_those_two_houses():
    assert (
        boxes(cut(block(*STREET), [], [LEFT, RIGHT])) == boxes(cut(block(*STREET), [LEFT, RIGHT], [])) == {LEFT, RIGHT}
    )


def test_a_house_that_stood_on_both_dates_is_a_change_only_if_the_masks_are_certain():
    assert boxes(cut(block(*STREET), [LEFT], [LEFT, RIGHT])) == {RIGHT}
    assert boxes(cut(block(*STREET), [LEFT], [LEFT, RIGHT], logit=6)) == {LEFT, RIGHT}


def test_a_footprint_outside_the_masks_is_no_change():
    assert boxes(cut(block(*LEFT), [], [LEFT, (30, 30, 40, 40)])) == {LEFT}


def test_a_district_that_is_too_coarse_for_footprints_stays_whole():
    assert boxes(cut(block(0, 0, 40, 40), [], [LEFT])) == {(0, 0, 40, 40)}


def test_the_part_of_a_large_roof_that_its_footprint_misses_is_still_a_change():
    assert boxes(cut(block(0, 0, 44, 24), [], [(0, 0, 20, 24)])) == {(0, 0, 20, 24), (20, 0, 44, 24)}


def test_a_flood_keeps_its_old_house_and_a_clearing_gives_up_its_new_one():
    ground = block(0, 0, 40, 40)
    (flood,) = cut(ground, [LEFT], [LEFT], logit=6, built=0.3)
    house, clearing = cut(ground, [], [LEFT], logit=6, built=0.3)
    assert np.array_equal(flood, ground)
    assert np.array_equal(house, block(*LEFT)) and np.array_equal(clearing, ground & ~house)


def test_a_pond_that_looks_like_a_roof_stays_one_pond():
    assert boxes(cut(block(*STREET), [], [LEFT], built=0.01)) == {STREET}


places = st.builds(lambda x, y, side: (x, y, x + side, y + side), *[st.integers(0, 30)] * 2, st.integers(5, 18))


@given(places, st.lists(places, max_size=4), st.lists(places, max_size=4), st.floats(0, 1))
def test_no_change_is_empty_and_no_two_overlap(changed, before, after, built):
    found = cut(block(*changed), before, after, logit=6, built=built)
    assert all(cells.any() for cells in found) and np.sum([NOWHERE, *found], axis=0).max() <= 1
