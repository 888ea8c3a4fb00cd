"""One sample's work on the tracks: from the model's changes and the pixels to what is observed of each thing.

Nothing here knows of the dwell or the zones, so the events can be rebuilt from the observations.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from tabcap import Change
from tabcap.results import Box
from tabcap_clients.jobs.boxes import area, distance, iou, longer_side, padded, share_inside, size_ratio
from tabcap_clients.jobs.cameras.categories import ITEM, PERSON
from tabcap_clients.jobs.cameras.samples import INSTANT
from tabcap_clients.jobs.cameras.scene.background import Background
from tabcap_clients.jobs.cameras.tracking import life
from tabcap_clients.jobs.cameras.tracking.association import assign, companion, may_be_cast_by
from tabcap_clients.jobs.cameras.tracking.resting import Resting
from tabcap_clients.jobs.cameras.tracking.step import CloserLook, Step
from tabcap_clients.jobs.cameras.tracking.tracks import Detection, Track

ZOOM = 2.5  # the side of a closer look at a track, in its lengths
TIGHT_ZOOM = 1.6  # the same for a row of vehicles, which parts best where it fills the crop


class Tracker:
    def __init__(self, step: Step, background: Background, look_closer: CloserLook) -> None:
        self._step, self._background, self._look_closer = step, background, look_closer
        self._memory, self._parameters = step.memory, step.parameters
        self._resting = Resting(step, background)
        self._looks_left = step.parameters.closer_looks

    def update(self, changes: Sequence[Change]) -> None:
        step = self._step
        self._resting.check()
        if step.interval >= self._parameters.far_apart:  # whatever comes now is not what had gone before
            for track in (one for one in self._memory.moving if one.misses):
                self._lose(track)
        detections = [one for change in changes for one in self._detections(change)]
        self._match(detections + list(self._overlooked(detections)))
        for track in self._memory.moving:
            if track.id in step.seen_as:
                step.observe(track, "seen", undisturbed=self._background.differs_from(track.box) - INSTANT)
            else:
                self._miss(track)
        # Arrivals first: a place is not judged empty while something stands in front of it.
        for track in sorted(self._memory.moving, key=lambda track: (track.missing, -area(track.box))):
            if track in self._memory.tracks and not track.misses and self._holds_still(track):
                for part in [track] if track.examined else self._examined(track):
                    self._come_to_rest(part)
        self._resting.remove_the_gone()

    # From the model's changes to tracks

    def _detections(self, change: Change, close: bool = False) -> Iterator[Detection]:
        emptied = [track.box for track in self._memory.resting if track.bare_samples]
        for box, missing in _sides(change):
            # The ground where a thing rested is news only once, and the model may take it for an arrival.
            if any(iou(box, place) > 0.5 for place in emptied):
                self._step.note(change)
            elif self._background.supports(box):
                is_named = change.embedding is not None or not self._step.is_following
                yield Detection(change, box, missing, self._background.colour(box, missing), close, is_named)

    def _closer(self, box: Box, zoom: float) -> list[Detection]:
        self._looks_left -= 1
        return [one for change in self._look_closer(box, zoom) for one in self._detections(change, close=True)]

    def _overlooked(self, detections: list[Detection]) -> Iterator[Detection]:
        """Small things escape the whole view. Where pixels differ and hold still, a crop is worth asking about."""
        step, background = self._step, self._background
        known = [one.box for one in detections]
        known += [track.box for track in self._memory.resting if track.bare_samples]
        known += [track.box for track in self._memory.moving if self._is_unmoved(track)]
        still_before = step.time if step.is_sparse else step.time - self._parameters.settle + INSTANT
        for box in list(islice(background.unexplained(known, still_before, self._parameters.inspections), 2)):
            zoom = 5 if background.was_inspected(box) else 3
            background.note_inspection(box)
            if background.is_only_light(box):
                continue
            found = [one for one in self._closer(box, zoom) if _overlap(one.box, box)]
            new = [one for one in found if not any(iou(one.box, other) > 0.3 for other in known)]
            known += [one.box for one in new]
            yield from new

    def _match(self, detections: list[Detection]) -> None:
        step = self._step
        matches = assign(self._memory.moving, detections, step.time, self._parameters)
        people = [one.box for one in detections if one.change.category == PERSON and not one.missing]
        for index, detection in enumerate(detections):
            if track := matches.get(index):
                if detection.box in people:
                    self._note_walker(track.box, detection.box)
                step.see(track, detection)
            else:
                track = step.start(detection)
                self._confirm(track)
            track.filled = self._background.share_differing(track.box)
            track.accompanied += any(life.could_hold(person, detection.box) for person in people)

    def _note_walker(self, earlier: Box, box: Box) -> None:
        is_walking = distance(earlier, box) > 0.2 and size_ratio(earlier, box) < 2.5
        is_whole = life.is_upright(box) and box[1] > 0 and box[3] < self._background.size[1]
        if is_walking and is_whole:
            self._memory.walkers = [*self._memory.walkers, box][-self._parameters.most_walkers :]

    def _confirm(self, track: Track) -> None:
        """A new track may be a flicker of the model's, or a thing that only this sample shows."""
        step = self._step
        # Among people who were there already, the next samples are a better test, and cost nothing more.
        people = (one for one in step.in_view() if step.lives(one) and one.sightings > 1)
        track.in_a_crowd = step.interval < self._parameters.settle and any(people)
        if track.confirmed or track.in_a_crowd:
            return
        if self._looks_left > 1:
            self._vote(track, self._closer(track.box, ZOOM))
        else:  # one of many that came at once, perhaps in the only still that shows them
            track.confirmed = step.is_sparse

    def _vote(self, track: Track, found: Sequence[Detection]) -> Detection | None:
        same = [one for one in found if one.missing == track.missing and _overlap(one.box, track.box)]
        best = max(same, key=lambda one: iou(one.box, track.box), default=None)
        if best:
            track.vote(best)
        return best

    def _is_unmoved(self, track: Track) -> bool:
        background, box = self._background, track.box
        if not background.supports(box) or background.share_differing(box) < 0.6 * track.filled:
            return False
        is_still = background.still_from(box, 0.7) <= track.last_seen
        return is_still and (track.missing or background.outline_gain(box) > self._parameters.faint_outline)

    def _miss(self, track: Track) -> None:
        step = self._step
        if not track.companion and self._is_unmoved(track):  # the model was not asked, or has overlooked it
            track.last_seen, track.velocity, track.misses = step.time, (0, 0), 0
            step.observe(track, "seen")
            return
        seen = [one for one in step.in_view(but=track) if one.id in step.seen_as]
        if other := companion(track, seen, step.time, self._parameters):
            track.follow(other)
            return
        track.misses += 1
        is_covered = self._background.share_differing(track.box) > 0.3
        if life.is_over(track, step.time, is_covered, self._parameters):
            self._lose(track)

    def _lose(self, track: Track) -> None:
        successor = self._resting.successor(track) if track.missing and self._step.is_credible(track) else None
        self._step.end(track, successor=successor and successor.id)

    # Holding still

    def _holds_still(self, track: Track) -> bool:
        step, settle = self._step, self._parameters.settle
        if track.missing and step.is_sparse:
            return True
        if step.time - self._background.still_from(track.box) >= settle - INSTANT:
            return True
        needed = 2 * settle if self._parameters.categories.moves_itself(track.category) else settle
        return step.time - track.since >= needed and self._background.keeps_its_texture(track.box)

    def _examined(self, track: Track) -> list[Track]:
        """What a closer look makes of it. Nothing, if this sample has had its share of those."""
        step, parameters = self._step, self._parameters
        is_plain = step.lives(track) and life.is_a_person(track, self._memory.walkers, parameters)
        if not is_plain and self._looks_left <= 0:
            return []
        zoom = ZOOM
        if parameters.categories.drives(track.category):
            zoom = max(ZOOM, parameters.row_crop / longer_side(track.box))
        found = [] if is_plain else self._closer(track.box, zoom)
        track.examined = True
        closer = self._vote(track, found)
        if life.is_a_person(track, self._memory.walkers, parameters):
            track.overrule(PERSON)
        elif life.is_an_item(track, self._memory.walkers, step.is_sparse, parameters):
            track.votes_at_rest = track.votes_at_rest.overruled(ITEM)
            track.votes = track.votes if track.travelled else track.votes_at_rest
        if parameters.categories.drives(track.category):
            return self._vehicles(track, found, zoom)
        has_shrunk = track.travelled and size_ratio(track.first_box, track.box) >= 1.5
        now_called = track.votes_at_rest.category
        if step.lives(track) and has_shrunk and now_called and not parameters.categories.lives(now_called):
            # The track of a person has stayed behind on what they put down.
            step.end(track, credible=True)
            thing = self._part(track, closer or Detection(track.change, track.box, track.missing, track.colour))
            thing.votes = track.votes_at_rest
            return [thing]
        return [track]

    def _vehicles(self, track: Track, found: Sequence[Detection], zoom: float) -> list[Track]:
        """The whole view joins vehicles that stand side by side, or sees only one of them."""
        step, parts = self._step, []
        for part in self._parted(track, found):
            is_several = life.is_several_vehicles(part, self._memory.tracks, self._parameters)
            parts += self._parted(part, self._closer(part.box, TIGHT_ZOOM)) if is_several else [part]
        for one in self._vehicles_within(padded(track.box, zoom / 2 - 0.55), track, found):
            if not any(_overlap(one.box, other.box) for other in self._memory.tracks):
                step.observe(step.start(one), "seen")
        return parts

    def _parted(self, track: Track, found: Sequence[Detection]) -> list[Track]:
        whole = self._vehicles_within(padded(track.box, 0.7), track, found)
        inside = [one for one in whole if share_inside(one.box, track.box) > 0.6]
        inside = [one for one in inside if 6 * area(one.box) > area(track.box)]
        if len(inside) < 2 or track.travelled:
            return [track]
        self._step.drop(track)
        return [self._part(track, one) for one in inside]

    def _vehicles_within(self, box: Box, like: Track, found: Sequence[Detection]) -> list[Detection]:
        vehicles = (one for one in found if self._parameters.categories.drives(one.change.category))
        return [one for one in vehicles if one.missing == like.missing and share_inside(one.box, box) == 1]

    def _part(self, whole: Track, detection: Detection) -> Track:
        part = self._step.start(detection)
        part.first_seen = part.since = whole.since
        part.examined, part.came = True, part.came or whole.came
        return part

    def _come_to_rest(self, track: Track) -> None:
        step = self._step
        if track not in self._memory.tracks:
            return
        others = step.in_view(but=track)
        if track.missing:
            if not any(share_inside(track.box, one.box) > 0.2 for one in others):
                self._resting.vacate(track)
        elif not step.lives(track):
            people = list(filter(step.lives, others))
            track.is_a_piece = any(may_be_cast_by(track, one, self._parameters) for one in people)
            is_held = any(share_inside(track.box, one.box) > 0.5 for one in people)
            if not is_held and not track.is_a_piece:
                self._resting.settle(track)


def _sides(change: Change) -> list[tuple[Box, bool]]:
    """Each with whether the thing is missing there. A move is a departure and an arrival, unless the two overlap."""
    before, after = change.before_box, change.after_box
    if before and after and change.event in ("moved", None):
        return [(after, False)] if iou(before, after) > 0.3 else [(after, False), (before, True)]
    return [(change.box, change.event == "disappeared" if change.event else bool(before))]


def _overlap(first: Box, second: Box) -> bool:
    return max(share_inside(first, second), share_inside(second, first)) > 0.4
