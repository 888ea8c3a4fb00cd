from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tabcap import Change
from tabcap_clients.jobs.tiling import Sighting, group_sightings, tile_starts

LEFT, RIGHT = (0, 0, 256, 256), (192, 0, 448, 256)


def groups(*seen):
    sightings = [Sighting(window, Change(caption="", box=box, score=1)) for window, box in seen]
    return sorted(map(sorted, group_sightings(sightings)))


@given(st.integers(32, 30_000), st.integers(32, 1024))
def test_tiles_cover_any_length_and_overlap_by_a_quarter(length, tile):
    starts = tile_starts(length, tile)
    assert (starts[0], starts[-1]) == (0, max(0, length - tile))
    assert all(0 < later - earlier <= 0.75 * tile + 1 for earlier, later in pairwise(starts))


def test_two_ends_of_one_long_thing_are_one_change():
    assert groups((LEFT, [20, 96, 256, 128]), (RIGHT, [192, 96, 440, 128])) == [[0, 1]]


def test_neighbours_in_the_overlap_stay_two_changes():
    upper, lower = [208, 32, 240, 64], [208, 80, 240, 112]
    assert groups((LEFT, upper), (LEFT, lower), (RIGHT, lower), (RIGHT, upper)) == [[0, 3], [1, 2]]


def test_parts_of_what_another_tile_saw_whole_are_not_reported_again():
    assert groups((LEFT, [208, 32, 240, 64]), (LEFT, [208, 80, 240, 112]), (RIGHT, [208, 32, 240, 112])) == [[0, 1, 2]]
