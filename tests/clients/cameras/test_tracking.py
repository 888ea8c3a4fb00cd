"""Association and a track's life, with no pixels and no model."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap import Change
from tabcap_clients.jobs.cameras.categories import Categories
from tabcap_clients.jobs.cameras.finder import EventFinder, FinderMemory, Rules
from tabcap_clients.jobs.cameras.samples import Observation, SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.tracking import association, life
from tabcap_clients.jobs.cameras.tracking.parameters import Parameters
from tabcap_clients.jobs.cameras.tracking.tracks import Detection, Track

USUAL = Parameters()
RED, BLUE = (200, 40, 40), (40, 40, 200)
WALKERS = [(x, 100, x + 20, 160) for x in (0, 40, 80)]


def seen(category, box, colour=RED, missing=False):
    return Detection(Change(caption="", box=box, score=0.9, category=category, object=category), box, missing, colour)


def track(*detections, start=0, **fields):
    """One that was seen once a second."""
    made = Track.start(1, detections[0], start)
    for second, detection in enumerate(detections, start):
        made.see(detection, second, USUAL)
    return made.model_copy(update=fields)


def walker(x, colour=RED):
    return seen("person", (x, 100, x + 20, 160), colour)


@given(st.permutations(range(4)))
def test_each_of_a_file_of_walkers_keeps_their_track_in_whatever_order_they_are_seen(order):
    tracks = [track(walker(50 * place), walker(50 * place + 30), id=place) for place in range(4)]
    matches = association.assign(tracks, [walker(50 * place + 60) for place in order], 2, USUAL)
    assert [matches[index].id for index in range(4)] == order


def test_after_a_long_pause_only_what_has_stayed_in_place_is_recognised():
    tracks = [track(walker(0), walker(0))]
    assert list(association.assign(tracks, [walker(40)], 2, USUAL)) == [0]
    assert list(association.assign(tracks, [walker(40), walker(2)], 60, USUAL)) == [1]


@pytest.mark.parametrize(("colour", "is_it"), [(RED, True), (BLUE, False)])
def test_a_thing_that_walks_off_in_its_own_colours_is_that_walker(colour, is_it):
    gone, walking = track(seen("item", (0, 100, 24, 160), missing=True), start=5), track(walker(20, colour), start=5)
    assert (association.successor(gone, 5, 3, [walking], USUAL) is walking) == is_it


def test_the_car_in_the_next_space_is_no_part_of_a_parked_one_but_its_mirror_is():
    parked = track(seen("vehicle", (0, 0, 60, 40)), state="hidden")
    neighbour, mirror = track(seen("vehicle", (10, 22, 66, 58))), track(seen("vehicle", (56, 10, 64, 16)))
    assert association.share_as_part(parked, neighbour, True, True, USUAL) == 0
    assert not association.is_shifted(parked, neighbour, 1, USUAL)
    assert association.share_as_part(parked, mirror, True, False, USUAL) == 1


def test_a_lying_item_outlasts_whoever_covers_it_and_a_walker_does_not():
    bag, walking = track(*[seen("item", (0, 0, 20, 20))] * 2, misses=19), track(walker(0), walker(40), misses=19)
    assert [life.is_over(one, 20, True, USUAL) for one in (bag, walking)] == [False, True]
    assert life.is_over(bag, 20, False, USUAL)


@pytest.mark.parametrize(("box", "is_an_item"), [((0, 130, 40, 160), True), ((0, 110, 90, 160), False)])
def test_a_doubtful_vehicle_that_never_drove_is_an_item_unless_it_is_larger_than_a_person(box, is_an_item):
    doubtful = seen("vehicle", box)
    doubtful.change.object_score = 0.5
    assert life.is_an_item(track(doubtful), WALKERS, False, USUAL) == is_an_item
    assert life.is_part_of_something_large(track(doubtful), WALKERS, False, USUAL) != is_an_item


def test_what_was_only_taken_for_someone_followed_does_not_make_a_resting_thing_a_person():
    half_height = seen("person", (0, 128, 20, 160))
    assert life.is_a_person(track(half_height), WALKERS, USUAL)
    assert not life.is_a_person(track(replace(half_height, is_named=False)), WALKERS, USUAL)


def test_someone_who_stayed_and_turns_out_to_be_an_item_is_told_as_left_and_removed():
    finder = EventFinder(Rules(Zones([], (200, 200)), dwell=2), FinderMemory(), lambda _: "id")
    course = [("seen", "person", 0), ("seen", "person", 0), ("resting", "item", 0), ("gone", "item", 9)]
    told = []
    for number, (state, category, since) in enumerate(course):
        one = Observation(thing=1, state=state, box=(0, 0, 9, 9), since=since, category=category, object=category)
        told += finder.add(SampleRow(id=str(number), time=3 * number, status="changed", observations=[one]))
    assert [(event.event, event.object) for event in told] == [
        ("stayed", "person"),
        ("left", "item"),
        ("removed", "item"),
    ]


def test_what_a_category_can_do_comes_from_the_model():
    robot = track(seen("robot", (0, 0, 20, 20)), seen("robot", (30, 0, 50, 20)))
    assert not life.is_fast(robot, USUAL)
    assert life.is_fast(robot, replace(USUAL, categories=Categories(driving=("robot",))))


@pytest.mark.parametrize(
    ("box", "is_a_person"), [((0, 102, 22, 160), True), ((0, 130, 18, 160), False), ((0, 110, 90, 160), False)]
)
def test_an_item_with_a_walkers_figure_is_a_person(box, is_a_person):
    assert life.is_a_person(track(seen("item", box)), WALKERS, USUAL) == is_a_person


@pytest.mark.parametrize(("misses", "counts"), [(0, True), (1, False)])
def test_someone_glimpsed_in_a_crowd_counts_unless_they_then_drop_out_of_sight(misses, counts):
    glimpsed = track(walker(0), walker(50), in_a_crowd=True, misses=misses)
    assert life.is_credible(glimpsed, False, USUAL) is counts
