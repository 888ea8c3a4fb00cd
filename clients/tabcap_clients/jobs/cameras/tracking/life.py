"""A track's life: whether it is a real thing, what kind, and when it is over. It needs no pixels and no model."""

import math
from collections.abc import Sequence
from statistics import median

from tabcap.results import Box, centre
from tabcap_clients.jobs.boxes import area, longer_side, padded, share_inside
from tabcap_clients.jobs.cameras.categories import PERSON
from tabcap_clients.jobs.cameras.tracking.parameters import Parameters
from tabcap_clients.jobs.cameras.tracking.tracks import Track


def is_over(track: Track, time: float, is_covered: bool, parameters: Parameters) -> bool:
    """For a track that the latest sample did not show. `is_covered` says that something else is in its place."""
    unseen = time - track.last_seen
    if is_covered and is_lying(track, parameters):
        return unseen >= parameters.lying_patience
    if unseen >= parameters.far_apart:
        return True
    return track.misses > 1 and unseen >= (parameters.covered_patience if is_covered else parameters.patience)


def is_lying(track: Track, parameters: Parameters) -> bool:
    """An item that has been seen in one place more than once."""
    is_an_item = not track.missing and not parameters.categories.moves_itself(track.category)
    return is_an_item and track.last_seen > track.since


def is_credible(track: Track, is_sparse: bool, parameters: Parameters) -> bool:
    """Whether its coming and going is worth telling."""
    categories = parameters.categories
    if not track.seen_twice or track.is_a_piece:
        return False
    if track.category is None or is_sparse:
        return True
    # Only one that has dropped out of sight is known to have been brief. The footage may end on any other.
    was_brief = track.misses > 0 and track.sightings < parameters.crowd_sightings
    if was_brief and track.in_a_crowd and categories.lives(track.category):
        return False
    if categories.moves_itself(track.category):
        # A glimpse of a hand may be called anything, and a vehicle that never drove may be a parked car's door.
        needed = parameters.sure if categories.lives(track.category) and track.sightings > 1 else parameters.very_sure
        return track.travelled or (track.votes.certainty >= needed and track.accompanied < track.sightings)
    # An item gets about only with someone, and what flutters in one place is a flag or a branch.
    if 2 * track.accompanied >= track.sightings:
        return False
    held_still = track.last_seen > track.since and track.examined
    return held_still or (track.travelled and track.sightings > 2)


def is_well_named(track: Track, time: float, parameters: Parameters) -> bool:
    """Someone is named in their first two sightings, and then ever more seldom."""
    if track.missing or time - track.last_seen >= parameters.patience:
        return False
    is_sure = parameters.categories.moves_itself(track.category) and track.votes.certainty >= parameters.sure
    return is_sure and track.namings > 1 and parameters.renaming**track.namings > parameters.renaming * track.sightings


def is_fast(track: Track, parameters: Parameters) -> bool:
    """Whether it is a vehicle that could be taken for another by the next sample. Its speed is not known at first."""
    if track.missing or not track.seen_twice or not parameters.categories.drives(track.category):
        return False
    return track.velocity is None or track.speed > parameters.fast


def is_an_item(track: Track, walkers: Sequence[Box], is_sparse: bool, parameters: Parameters) -> bool:
    """Whatever the model calls it: people and vehicles have a size, and what moves by itself is seen to come."""
    votes, categories = track.votes_at_rest, parameters.categories
    if not categories.moves_itself(votes.category) or (track.travelled and track.category != PERSON):
        return False
    if track.missing and categories.lives(track.category):  # it is what was not hidden of someone who has walked on
        return False
    is_small = longer_side(track.box) < parameters.largest_item * height_at(track.box[3], walkers)
    is_surely_alive = categories.lives(votes.category) and votes.certainty >= parameters.very_sure
    if is_small and not is_surely_alive:  # a cat is small, and so is someone behind a counter
        return True
    return _is_doubtful(track, is_sparse, parameters) and not _outgrows_a_person(track, walkers)


def is_part_of_something_large(track: Track, walkers: Sequence[Box], is_sparse: bool, parameters: Parameters) -> bool:
    """Too large for an item, and too doubtful for a vehicle, as the end of a train is."""
    is_a_vehicle = parameters.categories.drives(track.category)
    return is_a_vehicle and _is_doubtful(track, is_sparse, parameters) and _outgrows_a_person(track, walkers)


def _is_doubtful(track: Track, is_sparse: bool, parameters: Parameters) -> bool:
    came_unseen = not (track.travelled or track.missing or is_sparse)
    return came_unseen and track.votes_at_rest.certainty < parameters.sure


def _outgrows_a_person(track: Track, walkers: Sequence[Box]) -> bool:
    return 0 < height_at(track.box[3], walkers) < longer_side(track.box)


def is_a_person(track: Track, walkers: Sequence[Box], parameters: Parameters) -> bool:
    """Whatever the model calls it: it is too large for an item, and has a person's figure or was often called one."""
    walker, votes = height_at(track.box[3], walkers), track.votes_at_rest
    if not walker or parameters.categories.drives(votes.category):
        return False
    height = (track.box[3] - track.box[1]) / walker
    if is_upright(track.box) and parameters.standing_height <= height <= 1 / parameters.standing_height:
        return True
    return height >= parameters.largest_item and votes.share(PERSON) >= 1 - parameters.sure


def is_surely_a_new_vehicle(track: Track, parameters: Parameters) -> bool:
    is_sure = track.confirmed and track.votes.certainty >= parameters.very_sure
    return is_sure and track.came and parameters.categories.drives(track.category)


def is_several_vehicles(track: Track, others: Sequence[Track], parameters: Parameters) -> bool:
    """Whether it may be, since it was not seen to drive and is much larger than the vehicles nearest to it."""
    vehicles = [one.box for one in others if one is not track and parameters.categories.drives(one.category)]
    nearest = sorted(vehicles, key=lambda box: math.dist(centre(box), centre(track.box)))[:5]
    return not track.travelled and bool(nearest) and area(track.box) > parameters.row * median(map(area, nearest))


def is_a_fixture(track: Track, parameters: Parameters) -> bool:
    """A thing that only looks different, with nobody at it, as a bush does when the sun comes out."""
    is_an_item = track.category is not None and not parameters.categories.moves_itself(track.category)
    return is_an_item and not (track.came or track.travelled or track.accompanied)


def is_a_speck(track: Track, walkers: Sequence[Box], size: tuple[int, int], parameters: Parameters) -> bool:
    """Too small beside the people there to be told from noise, or a sliver of something beyond the picture's edge."""
    (x0, y0, x1, y1), (width, height) = track.box, size
    is_a_sliver = min(x1, y1, width - x0, height - y0) <= parameters.thinnest * max(size)
    return is_a_sliver or longer_side(track.box) < parameters.smallest_item * height_at(y1, walkers)


def is_larger(box: Box, other: Box) -> bool:
    return area(box) > 2 * area(other)


def is_upright(box: Box) -> bool:
    return box[3] - box[1] >= 1.5 * (box[2] - box[0])


def could_hold(person: Box, thing: Box) -> bool:
    return is_larger(person, thing) and share_inside(thing, padded(person, 0.15)) > 0.3


def height_at(row: int, walkers: Sequence[Box]) -> float:
    """About how tall someone would be who stood on this row of the picture; 0 if it cannot be told.

    Lower in the picture is nearer. Upwards the height is taken to shrink as fast as any camera makes it, so that a
    distant car never seems small.
    """
    nearest = sorted(walkers, key=lambda box: abs(box[3] - row))[:9]
    heights = [(y1 - y0) * min(2, row / y1) if row > y1 else row - y0 for _, y0, _, y1 in nearest]
    return max(0, median(heights)) if len(heights) > 1 else 0
