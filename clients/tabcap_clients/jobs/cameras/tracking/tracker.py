"""Following each change through time against the settled picture.

An item or a vehicle that holds still becomes a part of that picture, so that the model is asked only about what
moves, and nothing that passes in front can end its track. It has gone when the ground under it shows again. People and
animals never settle. Nothing here knows of the dwell or the zones, so the events can be rebuilt from the observations.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from pydantic import BaseModel

from tabcap import Change
from tabcap.results import Box
from tabcap_clients.jobs.boxes import area, distance, iou, longer_side, padded, share_inside, size_ratio, span
from tabcap_clients.jobs.cameras.samples import LIVING, Observation
from tabcap_clients.jobs.cameras.scene.background import Background
from tabcap_clients.jobs.cameras.tracking.tracks import (
    FAR_APART,
    SELF_MOVING,
    Detection,
    Track,
    assign,
    height_at,
    unlikeness,
)

SETTLE = 2.0  # seconds of stillness after which a thing settles
SPARSE = 5.0  # seconds between samples from which one sample must be enough to go by
PATIENCE, COVERED_PATIENCE = 3.0, 10.0  # seconds that a track outlives its last sighting: in the open, and if covered
CLOSER_LOOKS = 4  # in one sample, at most
INSPECTIONS = 2  # closer looks at one still patch, each at another scale, before it is left alone
MOST_RESTING = 256
SURE, VERY_SURE = 0.65, 0.9  # the certainty from which a name counts against a thing's behaviour
LARGEST_ITEM = 0.45  # of a walker's height; someone who crouches is larger, and so is a bicycle
MOST_WALKERS = 200
FAINT_OUTLINE = 0.8  # an outline gain below it is of something that went, whatever the model says

CloserLook = Callable[[Box, float], list[Change]]
"""The changes in a crop that is this many times as large as the box."""


class Tracks(BaseModel):
    """All that a tracker remembers, apart from the pixels."""

    tracks: list[Track] = []
    walkers: list[Box] = []
    """Where people were last seen walking, which gives the scale of each part of the picture."""
    started: int = 0
    epoch: float = 0
    """When the settled picture was first taken."""


@dataclass(frozen=True)
class Tick:
    time: float
    interval: float
    """Since the previous sample that showed the scene."""
    after_gap: bool

    @property
    def sparse(self) -> bool:
        return self.interval >= SPARSE and not self.after_gap


class Tracker:
    """One sample's work on the tracks. `changes` and `observations` are its result."""

    def __init__(self, memory: Tracks, background: Background, tick: Tick, look_closer: CloserLook) -> None:
        self._memory, self._background, self._tick, self._look_closer = memory, background, tick, look_closer
        self._time, self._looks_left = tick.time, CLOSER_LOOKS
        self._seen_as: dict[int, Detection] = {}
        self.changes: list[Change] = []
        self.observations: list[Observation] = []

    def update(self, changes: Sequence[Change]) -> None:
        self._check_resting()
        detections = [one for change in changes for one in self._detections(change)]
        self._match(detections + list(self._overlooked(detections)))
        for track in self._moving():
            if track.id in self._seen_as:
                self._observe(track, "seen")
            else:
                self._miss(track)
        # Arrivals first: a place is not judged empty while something stands in front of it.
        for track in sorted(self._moving(), key=lambda track: (track.missing, -area(track.box))):
            if track in self._memory.tracks and track.last_seen == self._time and self._holds_still(track):
                self._examine(track)
        for track in [track for track in self._resting() if track.bare_samples >= (1 if self._tick.sparse else 2)]:
            if not any(self._may_be_shifted(track, one) for one in self._in_view(but=track)):
                self._remove(track)
        for track in self._resting()[:-MOST_RESTING]:
            self._end(track, credible=False)

    def end_all(self) -> None:
        """The view has changed for good, so nothing can be followed further."""
        for track in list(self._memory.tracks):
            self._end(track, credible=track.state == "moving" and self._is_credible(track))

    def occupied(self) -> list[Box]:
        """The places that are still in question, which the settled picture must not take in."""
        return [track.box for track in self._memory.tracks if track.state == "moving" or track.bare_samples]

    def resting_places(self) -> list[Box]:
        return [track.box for track in self._resting()]

    def _moving(self) -> list[Track]:
        return [track for track in self._memory.tracks if track.state == "moving"]

    def _resting(self) -> list[Track]:
        return [track for track in self._memory.tracks if track.state != "moving"]

    def _in_view(self, but: Track) -> list[Track]:
        return [one for one in self._moving() if one is not but and not one.missing and one.last_seen == self._time]

    # From the model's changes to tracks

    def _detections(self, change: Change, close: bool = False) -> Iterator[Detection]:
        """A move is a departure and an arrival, unless the two overlap."""
        before, after = change.before_box, change.after_box
        event = change.event or ("moved" if before and after else "disappeared" if before else "appeared")
        sides = [(change.box, event == "disappeared")]
        if event == "moved" and before and after:
            sides = [(after, False)] if iou(before, after) > 0.3 else [(after, False), (before, True)]
        emptied = [track.box for track in self._resting() if track.bare_samples]
        for box, missing in sides:
            # The ground where a thing rested is news only once, and the model may take it for an arrival.
            if self._background.supports(box) and not any(iou(box, place) > 0.5 for place in emptied):
                yield Detection(change, box, missing, self._background.colour(box, missing), close)
            elif any(iou(box, place) > 0.5 for place in emptied) and change not in self.changes:
                self.changes.append(change)

    def _closer(self, box: Box, zoom: float) -> list[Detection]:
        self._looks_left -= 1
        found = (one for change in self._look_closer(box, zoom) for one in self._detections(change, close=True))
        return [one for one in found if max(share_inside(one.box, box), share_inside(box, one.box)) > 0.4]

    def _overlooked(self, detections: list[Detection]) -> Iterator[Detection]:
        """Small things escape the whole view. Where pixels differ and hold still, a crop is worth asking about."""
        known = [one.box for one in detections] + [track.box for track in self._resting() if track.bare_samples]
        known += [track.box for track in self._moving() if self._is_unmoved(track)]
        still_before = self._time if self._tick.sparse else self._time - min(SETTLE, self._tick.interval)
        for box in list(islice(self._background.unexplained(known, still_before, INSPECTIONS), 2)):
            zoom = 5 if self._background.was_inspected(box) else 3
            self._background.note_inspection(box)
            if not self._background.is_only_light(box):
                found = [
                    one for one in self._closer(box, zoom) if not any(iou(one.box, other) > 0.3 for other in known)
                ]
                known += [one.box for one in found]
                yield from found

    def _match(self, detections: list[Detection]) -> None:
        matches = assign(self._moving(), detections, self._time)
        people = [one.box for one in detections if one.change.category == "person" and not one.missing]
        for index, detection in enumerate(detections):
            track = matches.get(index) or self._start(detection)
            is_walking = distance(track.box, detection.box) > 0.2 and size_ratio(track.box, detection.box) < 2.5
            if is_walking and detection.box in people:
                self._memory.walkers = [*self._memory.walkers[1 - MOST_WALKERS :], detection.box]
            track.see(detection, self._time)
            track.filled = self._background.share_differing(track.box)
            track.accompanied += any(_could_hold(person, detection.box) for person in people)
            self._seen_as[track.id] = detection
            if index not in matches and not track.confirmed:
                if self._looks_left > 1:
                    self._second_opinion(track)
                else:  # one of many that came at once, perhaps in the only still that shows them
                    track.confirmed = self._tick.sparse

    def _start(self, detection: Detection) -> Track:
        self._memory.started += 1
        box, time = detection.box, self._time
        track = Track(
            id=self._memory.started,
            missing=detection.missing,
            colour=detection.colour,
            change=detection.change,
            box=box,
            first_box=box,
            anchor=box,
            first_seen=time,
            last_seen=time,
            since=time,
        )
        self._memory.tracks.append(track)
        return track

    def _second_opinion(self, track: Track) -> Detection | None:
        found = [one for one in self._closer(track.box, 2.5) if one.missing == track.missing]
        best = max(found, key=lambda one: iou(one.box, track.box), default=None)
        if best:
            track.vote(best)
        return best

    def _is_unmoved(self, track: Track) -> bool:
        background = self._background
        is_whole = background.supports(track.box) and background.share_differing(track.box) >= 0.6 * track.filled
        is_still = is_whole and background.still_from(track.box, 0.7) <= track.last_seen
        return is_still and (track.missing or background.outline_gain(track.box) > FAINT_OUTLINE)

    def _miss(self, track: Track) -> None:
        if self._is_unmoved(track):  # the model was not asked, or has overlooked it
            track.last_seen, track.velocity = self._time, (0, 0)
            self._observe(track, "seen")
            return
        track.misses += 1
        covered = self._background.share_differing(track.box) > 0.3
        unseen = self._time - track.last_seen
        if unseen >= FAR_APART or (track.misses > 1 and unseen >= (COVERED_PATIENCE if covered else PATIENCE)):
            self._end(track, self._is_credible(track))

    # Coming to rest

    def _holds_still(self, track: Track) -> bool:
        background = self._background
        if track.missing and self._tick.sparse:
            return True
        if self._time - background.still_from(track.box) >= SETTLE - 1e-3:
            return True
        return self._time - track.since >= 2 * SETTLE and background.keeps_its_texture(track.box)

    def _examine(self, track: Track) -> None:
        if not track.examined:
            if self._looks_left <= 0:
                return
            track.examined, closer = True, self._second_opinion(track)
            if self._is_an_item(track):
                track.votes_at_rest.overrule("item")
                track.votes = track.votes if track.travelled else track.votes_at_rest.model_copy(deep=True)
            detection = closer or Detection(track.change, track.box, track.missing, track.colour)
            if track.living and track.votes_at_rest.category not in LIVING and track.travelled:
                track = self._part_from_owner(track, detection)
        others = self._in_view(but=track)
        if track.missing:
            if not any(share_inside(track.box, one.box) > 0.2 for one in others):
                self._vacate(track)
        elif not track.living and not any(one.living and share_inside(track.box, one.box) > 0.5 for one in others):
            self._settle(track)

    def _is_an_item(self, track: Track) -> bool:
        """Whatever the model calls it: people and vehicles have a size, and what moves by itself is seen to come."""
        votes, box = track.votes_at_rest, track.box
        if votes.category not in SELF_MOVING or (track.travelled and track.votes.category != "person"):
            return False
        is_small = longer_side(box) < LARGEST_ITEM * height_at(box[3], self._memory.walkers)
        if is_small and (votes.category != "animal" or votes.certainty < VERY_SURE):
            return True
        return votes.certainty < SURE and not (track.travelled or track.missing or self._tick.sparse)

    def _part_from_owner(self, track: Track, detection: Detection) -> Track:
        """The track of a person has stayed behind on what they put down."""
        if size_ratio(track.first_box, track.box) < 1.5:
            return track
        self._end(track, credible=True)
        thing = self._start(detection)
        thing.see(detection, self._time)
        thing.votes, thing.since, thing.examined = track.votes_at_rest, track.since, True
        self._seen_as[thing.id] = detection
        return thing

    def _settle(self, track: Track) -> None:
        background = self._background
        if not track.seen_twice:
            self._end(track, credible=False)
            return
        spared, is_light = [one.box for one in self._in_view(but=track)], background.is_only_light(track.box)
        track.since = min(track.since, background.still_from(track.box, 0.7))
        if known := next((one for one in self._resting() if self._may_be_shifted(one, track)), None):
            both = span([known.box, track.box])
            known.box, known.bare_samples = track.box if known.bare_samples else both, 0
            background.absorb(both, spared)
            self._end(track, credible=False)
            self._drop_echoes(both)
            self._observe(known, known.state)
            return
        if known := self._known_in_its_place(track):
            replaces = known.state == "hidden" and iou(known.box, track.box) > 0.5
            if is_light or not replaces or unlikeness(known.colour, track.colour) < 0.6:
                # A thing that was nudged, or a part of it that was hidden or faint when it settled.
                known.box, known.bare_samples = track.box if replaces else span([known.box, track.box]), 0
                background.absorb(padded(track.box, 0.1), spared)
                self._end(track, credible=False)
                self._observe(known, known.state)
                return
            self._remove(known)
        is_ground = is_light or (not track.travelled and background.outline_gain(track.box) < FAINT_OUTLINE)
        background.absorb(track.box, spared, as_ground=is_ground)
        if is_ground:
            self._end(track, credible=track.travelled)
        else:
            track.state = "resting"
            self._observe(track, "resting")

    def _may_be_shifted(self, known: Track, track: Track) -> bool:
        """Whether the track is the resting thing itself, which has fallen over or was pushed aside."""
        is_beside = share_inside(track.box, padded(known.box, 0.5)) > 0.7 and size_ratio(track.box, known.box) < 4
        looks_alike = unlikeness(known.colour, track.colour) < 0.6 and (
            not track.living or track.votes.certainty < SURE
        )
        is_new = not track.travelled and self._time - track.first_seen < COVERED_PATIENCE
        return known.state == "hidden" and is_new and is_beside and looks_alike and not self._tick.sparse

    def _known_in_its_place(self, track: Track) -> Track | None:
        if track.travelled:
            return None
        gradual = self._background.came_gradually(track.box)

        def share(known: Track) -> float:
            came_with_it = abs(track.since - known.since) <= SETTLE and not self._tick.sparse
            if came_with_it and area(known.box) > 8 * area(track.box):  # a strap, a mirror or a shadow
                return share_inside(track.box, padded(known.box, 0.5))
            same_kind = gradual or known.votes.category == track.votes.category
            return same_kind * share_inside(track.box, padded(known.box, 1 if gradual else 0.1))

        known = max(self._resting(), key=share, default=None)
        return known if known and share(known) > 0.7 else None

    # Leaving

    def _check_resting(self) -> None:
        for track in self._resting():
            out_of_sight, bare = self._background.shares_of_resting(track.box)
            track.bare_samples = track.bare_samples + 1 if bare > 0.75 else 0
            state: Literal["hidden", "resting"] = "hidden" if out_of_sight > 0.5 or track.bare_samples else "resting"
            if state != track.state:
                track.state = state
                self._observe(track, state)

    def _remove(self, track: Track) -> None:
        """A thing that was seen to settle has gone."""
        background = self._background
        self._memory.tracks.remove(track)
        self._observe(track, "gone", since=background.still_from(track.box, 0.5), successor=self._successor(track))
        background.uncover(track.box, [one.box for one in self._resting()])
        self._drop_echoes(track.box)

    def _drop_echoes(self, place: Box) -> None:
        """The tracks that only told of a change which the settled picture has now taken in."""
        for other in self._moving():
            is_there = not other.travelled and share_inside(other.box, padded(place, 0.3)) > 0.5
            if is_there and (other.missing or not self._background.supports(other.box)):
                self._end(other, credible=False)

    def _vacate(self, place: Track) -> None:
        """The model says that something has gone, and the place where it was holds still."""
        background, spared = self._background, [one.box for one in self._in_view(but=place)]
        if not place.seen_twice or not background.supports(place.box):
            self._end(place, credible=False)
            return
        known = max(self._resting(), key=lambda one: iou(place.box, one.box), default=None)
        if known and known.bare_samples and share_inside(place.box, padded(known.box, 0.3)) > 0.5:
            return  # the next sample will tell
        is_part_of_known = known and share_inside(place.box, padded(known.box, 0.2)) > 0.6
        if background.is_only_light(place.box):
            self._end(place, credible=False)
        elif known and known.state == "hidden" and iou(place.box, known.box) > 0.3:
            self._end(place, credible=False)
            self._remove(known)
        elif is_part_of_known or background.outline_gain(place.box) > FAINT_OUTLINE:
            self._end(place, credible=False)
        else:
            epoch = self._memory.epoch
            rested = background.differs_from(place.box) - epoch >= SETTLE - 1e-3
            self._memory.tracks.remove(place)
            self._observe(
                place,
                "gone",
                since=min(place.first_seen, background.still_from(place.box, 0.5)),
                present_from=epoch if rested else None,
                successor=self._successor(place),
                credible=rested or (place.votes.category != "item" and self._is_credible(place)),
            )
        background.absorb(place.box, spared, as_ground=True)

    def _successor(self, gone: Track) -> int | None:
        """The track that began beside a thing just as that left its place."""
        left_at = min(self._background.differs_from(gone.box), gone.first_seen if gone.missing else self._time)
        candidates = [
            track
            for track in self._moving()
            if not track.missing
            and track.votes.category == gone.votes.category
            and abs(track.first_seen - left_at) <= max(PATIENCE, self._tick.interval)
            and distance(track.first_box, gone.box) < 3
            and iou(track.box, gone.box) < 0.5
        ]

        def cost(track: Track) -> float:
            return distance(track.first_box, gone.box) + 2 * unlikeness(track.colour, gone.colour)

        best = min(candidates, key=cost, default=None)
        return best.id if best and cost(best) < 3.5 and self._tick.interval < FAR_APART else None

    # Telling

    def _is_credible(self, track: Track) -> bool:
        if not track.seen_twice:
            return False
        if track.votes.category is None or self._tick.sparse:
            return True
        if track.votes.category in SELF_MOVING:
            # A glimpse of a hand may be called anything, and a vehicle that never drove may be a parked car's door.
            is_sure = track.votes.certainty >= (SURE if track.living and track.sightings > 1 else VERY_SURE)
            return track.travelled or (is_sure and track.accompanied < track.sightings)
        # An item gets about only with someone, and what flutters in one place is a flag or a branch.
        held_still = track.last_seen > track.since and track.examined
        return 2 * track.accompanied < track.sightings and (held_still or (track.travelled and track.sightings > 2))

    def _end(self, track: Track, credible: bool) -> None:
        self._memory.tracks.remove(track)
        successor = self._successor(track) if track.missing and credible else None
        self._observe(track, "lost", credible=credible, successor=successor)

    def _observe(self, track: Track, state: str, **fields: object) -> None:
        change = None
        if detection := self._seen_as.get(track.id):
            if detection.change not in self.changes:
                self.changes.append(detection.change)
            change = self.changes.index(detection.change)
        known = {
            "thing": track.id,
            "state": state,
            "box": track.box,
            "since": track.since,
            "category": track.votes.category,
            "object": track.votes.object,
            "change": change,
            "credible": state != "seen" or self._is_credible(track),
            "missing": track.missing,
        }
        self.observations.append(Observation.model_validate(known | fields))


def _could_hold(person: Box, thing: Box) -> bool:
    return area(person) > 2 * area(thing) and share_inside(thing, padded(person, 0.15)) > 0.3
