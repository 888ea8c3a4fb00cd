"""Which track and which sighting are the same thing. It needs no pixels and no model."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from tabcap.results import centre
from tabcap_clients.jobs.boxes import area, distance, iou, longer_side, padded, share_inside, size_ratio
from tabcap_clients.jobs.cameras.tracking.parameters import Parameters
from tabcap_clients.jobs.cameras.tracking.tracks import Colour, Detection, Track

NO_MATCH = 1e6


def assign(
    tracks: Sequence[Track], detections: Sequence[Detection], time: float, parameters: Parameters
) -> dict[int, Track]:
    """The track that each detection continues, by the detection's index: the cheapest matching as a whole."""
    if not tracks or not detections:
        return {}
    costs = np.array([[_cost(track, one, time, parameters) for track in tracks] for one in detections])
    # Each detection may also stay unmatched, or a crowd would be shifted along by one to give every track a partner.
    alone = np.where(np.eye(len(detections), dtype=bool), parameters.most_cost, NO_MATCH)
    rows, columns = linear_sum_assignment(np.hstack([costs, alone]))
    return {int(row): tracks[column] for row, column in zip(rows, columns, strict=True) if column < len(tracks)}


def successor(
    gone: Track, left_at: float, slack: float, tracks: Sequence[Track], parameters: Parameters
) -> Track | None:
    """The track that began beside a thing just as that left its place."""

    def unlike(track: Track) -> float:
        return unlikeness(track.colour, gone.colour, parameters)

    def could_be_it(track: Track) -> bool:
        if track.missing or abs(track.first_seen - left_at) > slack or iou(track.box, gone.box) >= 0.5:
            return False
        if track.category == gone.category:
            return distance(track.first_box, gone.box) < 3
        # What gets up and walks away was alive, whatever it was taken for while it kept still.
        has_its_shape = distance(track.first_box, gone.box) < 1 and size_ratio(track.first_box, gone.box) < 2
        return parameters.categories.lives(track.category) and has_its_shape and unlike(track) < 0.5

    def cost(track: Track) -> float:
        return distance(track.first_box, gone.box) + 2 * unlike(track)

    best = min(filter(could_be_it, tracks), key=cost, default=None)
    return best if best and cost(best) < 3.5 else None


def companion(track: Track, in_view: Sequence[Track], time: float, parameters: Parameters) -> Track | None:
    """Whoever is where a person who was not seen should be. The model sees people who overlap as one."""
    if track.missing or not track.travelled or not parameters.categories.lives(track.category):
        return None
    if track.companion:
        return next((one for one in in_view if one.id == track.companion), None)

    def cover(other: Track) -> float:
        return share_inside(track.expected_box(time), padded(other.box, 0.2)) * (other.category == track.category)

    best = max(in_view, key=cover, default=None)
    return best if best and cover(best) > 0.5 else None


def is_shifted(known: Track, track: Track, time: float, parameters: Parameters) -> bool:
    """Whether the track is the resting thing itself, which has fallen over or was pushed aside."""
    categories = parameters.categories
    if known.state != "hidden" or track.travelled or time - track.first_seen >= parameters.covered_patience:
        return False
    if categories.lives(track.category) and track.votes.certainty >= parameters.sure:
        return False
    if categories.drives(known.category) and iou(known.box, track.box) < 0.5:  # the car in the next space
        return False
    is_beside = share_inside(track.box, padded(known.box, 0.5)) > 0.7 and size_ratio(track.box, known.box) < 4
    return is_beside and look_alike(known, track, parameters)


def share_as_part(known: Track, track: Track, came_together: bool, grew: bool, parameters: Parameters) -> float:
    """How much of the track lies where a part of the resting thing could. `grew` says that it came with no step."""
    times_smaller = 8 if parameters.categories.drives(known.category) else 3
    if came_together and area(known.box) > times_smaller * area(track.box):  # a strap, a mirror or a shadow
        return share_inside(track.box, padded(known.box, 0.5))
    is_a_whole_vehicle = parameters.categories.drives(track.category) and 3 * area(track.box) > area(known.box)
    if is_a_whole_vehicle and iou(known.box, track.box) < 0.5:
        return 0
    if grew:
        return share_inside(track.box, padded(known.box, 1))
    return share_inside(track.box, padded(known.box, 0.1)) if known.category == track.category else 0


def may_be_cast_by(track: Track, person: Track, parameters: Parameters) -> bool:
    """Whether it is a speck that came beside someone as they stopped, as their shadow or reflection would."""
    came_together = abs(track.since - person.since) <= parameters.settle
    return came_together and 16 * area(track.box) < area(person.box) and distance(track.box, person.box) < 1.5


def look_alike(first: Track, second: Track, parameters: Parameters) -> bool:
    return unlikeness(first.colour, second.colour, parameters) < 0.6


def unlikeness(first: Colour, second: Colour, parameters: Parameters) -> float:
    """From 0 for the same colour to 1."""
    return min(1, math.dist(first, second) / parameters.other_colour)


def _cost(track: Track, detection: Detection, time: float, parameters: Parameters) -> float:
    seconds, box = time - track.last_seen, detection.box
    is_other_kind = track.category != detection.change.category
    ratio = size_ratio(track.box, box)
    may_be_put_down = not detection.is_named and area(box) < area(track.box)
    if track.missing != detection.missing or (ratio > 3 and (is_other_kind or may_be_put_down)):
        return NO_MATCH
    categories = parameters.categories
    if not categories.moves_itself(track.category) and area(track.box) > 8 * area(box):  # only a piece of it
        return NO_MATCH
    if track.misses and categories.lives(track.category) and categories.drives(detection.change.category):
        return NO_MATCH
    looks = unlikeness(track.colour, detection.colour, parameters) + 0.6 * is_other_kind + 0.4 * math.log(ratio)
    if track.missing or seconds >= parameters.far_apart:
        return looks if iou(track.box, box) > 0.3 else NO_MATCH
    from_course = math.dist(centre(track.expected_box(time)), centre(box))
    from_standstill = 1.5 * math.dist(centre(track.box), centre(box))
    return looks + min(from_course, from_standstill) / _reach(track, seconds, parameters) + 0.2 * track.misses


def _reach(track: Track, seconds: float, parameters: Parameters) -> float:
    """The pixels by which it may have strayed. Until it has been seen twice it may be going anywhere."""
    pace = 1.0 if parameters.categories.lives(track.category) else 2.0
    if track.velocity:
        pace = 0.4
    return (0.3 + pace * min(seconds, 3) + 0.1 * track.speed * seconds) * longer_side(track.box)
