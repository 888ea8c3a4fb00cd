"""Coming to rest and leaving.

An item or a vehicle that holds still becomes a part of the settled picture, so that the model is asked only about what
moves, and nothing that passes in front can end its track. It has gone when the ground under it shows again.
"""

from tabcap.results import Box
from tabcap_clients.jobs.boxes import iou, padded, share_inside, span
from tabcap_clients.jobs.cameras.categories import PERSON
from tabcap_clients.jobs.cameras.samples import INSTANT
from tabcap_clients.jobs.cameras.scene.background import Background
from tabcap_clients.jobs.cameras.tracking import association, life
from tabcap_clients.jobs.cameras.tracking.step import Step
from tabcap_clients.jobs.cameras.tracking.tracks import Track


class Resting:
    def __init__(self, step: Step, background: Background) -> None:
        self._step, self._background = step, background
        self._memory, self._parameters = step.memory, step.parameters

    def check(self) -> None:
        """Which resting things the frame shows, and under which it shows the ground."""
        step = self._step
        for track in self._memory.resting:
            out_of_sight, bare = self._background.shares_of_resting(track.box)
            track.bare_samples = track.bare_samples + 1 if bare > self._parameters.bare else 0
            is_hidden = out_of_sight > 0.5 or track.bare_samples > 0
            if not is_hidden:
                track.last_seen = step.time
            if is_hidden != (track.state == "hidden"):
                track.state = "hidden" if is_hidden else "resting"
                track.unwatched = step.interval if is_hidden and step.interval >= self._parameters.sparse else 0
                step.observe(track, track.state)

    def remove_the_gone(self) -> None:
        step = self._step
        for track in self._memory.resting:
            is_bare = track.bare_samples >= (1 if step.is_sparse else 2)
            is_shifted = is_bare and any(self._is_shifted(track, one) for one in step.in_view())
            if is_bare and not is_shifted and not self._follow_if_nudged(track):
                self._remove(track)
        for track in self._memory.resting[: -self._parameters.most_resting]:
            step.drop(track)

    def settle(self, track: Track) -> None:
        """The track holds still, and is not alive."""
        step, background = self._step, self._background
        if not track.seen_twice:
            step.drop(track)
            return
        track.since = min(track.since, background.still_from(track.box, 0.7))
        self._gather_pieces(track)
        # The edges of bright neighbours, which stay as they were, can outweigh those of a dark car.
        is_light = background.is_only_light(track.box) and not life.is_surely_a_new_vehicle(track, self._parameters)
        if self._joins_a_resting_thing(track, is_light):
            return
        track.is_a_piece = self._spills(track)
        if track.is_a_piece and not is_light and step.time - track.since < self._parameters.covered_patience:
            return  # what is around it may yet go, or come to rest as a thing of its own
        is_faint = not track.travelled and background.outline_gain(track.box) < self._parameters.faint_outline
        is_nothing = self._is_a_speck(track) or life.is_a_fixture(track, self._parameters)
        is_nothing |= life.is_part_of_something_large(track, self._memory.walkers, step.is_sparse, self._parameters)
        is_ground = is_light or is_faint or is_nothing or track.is_a_piece
        undisturbed = background.differs_from(track.box) - INSTANT
        background.absorb(track.box, self._spared(track), as_ground=is_ground)
        if is_ground:
            step.end(track, credible=track.travelled and not track.is_a_piece)
        else:
            track.state = "resting"
            step.observe(track, "resting", undisturbed=undisturbed)

    def vacate(self, place: Track) -> None:
        """The model says that something has gone, and the place where it was holds still."""
        step, background = self._step, self._background
        if not place.seen_twice or not background.supports(place.box):
            step.drop(place)
            return
        known = max(self._memory.resting, key=lambda one: iou(place.box, one.box), default=None)
        if known and known.bare_samples and share_inside(place.box, padded(known.box, 0.3)) > 0.5:
            return  # the next sample will tell
        if known and share_inside(place.box, padded(known.box, 0.1)) > 0.5 and self._follow_if_nudged(known):
            return
        self._gather_pieces(place)
        is_part_of_known = known and association.share_as_part(known, place, False, False, self._parameters) > 0.6
        has_an_outline = background.outline_gain(place.box) > self._parameters.faint_outline
        if background.is_only_light(place.box):
            step.drop(place)
        elif known and known.state == "hidden" and iou(place.box, known.box) > 0.3:
            step.drop(place)
            self._remove(known)
        elif is_part_of_known or has_an_outline or self._spills(place) or self._is_a_speck(place):
            step.drop(place)
        else:
            self._end_unseen_rest(place)
        background.absorb(place.box, self._spared(place), as_ground=True)

    def successor(self, gone: Track) -> Track | None:
        step = self._step
        if step.interval >= self._parameters.far_apart:
            return None
        left_at = min(self._background.differs_from(gone.box), gone.first_seen if gone.missing else step.time)
        slack = max(self._parameters.patience, step.interval)
        return association.successor(gone, left_at, slack, self._memory.moving, self._parameters)

    def _end_unseen_rest(self, place: Track) -> None:
        """The thing is known only by its absence, since it was never seen to come."""
        step, background, parameters = self._step, self._background, self._parameters
        disturbed, taken_in = background.differs_from(place.box), background.taken_in_at(place.box)
        # What was taken in as ground may have been a passer-by, so it must have lasted longer.
        has_rested = disturbed + INSTANT >= max(
            self._memory.epoch + parameters.settle, taken_in + parameters.settle_as_ground
        )
        lasted = disturbed - max(self._memory.epoch, taken_in)
        has_rested &= background.doubted_for(place.box) <= parameters.most_doubt * lasted
        successor = self.successor(place)
        if successor and step.lives(successor) and not step.lives(place):
            place.overrule(successor.category or PERSON)
        moves_itself = parameters.categories.moves_itself(place.category)
        step.end(
            place,
            "gone",
            since=min(place.first_seen, background.still_from(place.box, 0.5)),
            present_from=max(self._memory.epoch, taken_in) if has_rested else None,
            undisturbed=disturbed - INSTANT,
            successor=successor and successor.id,
            credible=has_rested or (moves_itself and step.is_credible(place)),
        )

    def _follow_if_nudged(self, track: Track) -> bool:
        """Of a bag that falls over, the model may see only the part that has gone."""
        step = self._step
        if step.is_sparse or self._parameters.categories.drives(track.category):
            return False
        people = [one.box for one in step.in_view() if step.lives(one) and life.is_larger(one.box, track.box)]
        others = [one.box for one in self._memory.resting if one is not track]
        if not (box := self._background.remains_of(track.box, people + others)):
            return False
        both = span([track.box, box])
        self._background.absorb(both, people)
        self._drop_tracks_of(both)
        track.box, track.bare_samples, track.state = box, 0, "resting"
        step.observe(track, "resting")
        return True

    def _remove(self, track: Track) -> None:
        """A thing that was seen to settle has gone."""
        successor = self.successor(track)
        self._step.end(
            track,
            "gone",
            since=self._background.still_from(track.box, 0.5),
            rested=round(track.last_seen + track.unwatched - track.since, 3),
            undisturbed=track.last_seen,
            successor=successor and successor.id,
        )
        self._background.uncover(track.box, [one.box for one in self._memory.resting])
        self._drop_tracks_of(track.box)

    def _gather_pieces(self, track: Track) -> None:
        """The model may see one item as several, such as a bottle's cap and its label."""
        step = self._step
        if self._parameters.categories.moves_itself(track.category):
            return
        on_its_side = (one for one in self._memory.moving if one.missing == track.missing and not one.misses)
        for other in [one for one in on_its_side if one is not track]:
            came_together = abs(other.since - track.since) <= self._parameters.settle
            is_like_it = not step.lives(other) and (track.missing or not life.is_larger(other.box, track.box))
            if came_together and is_like_it and self._background.connects(track.box, other.box):
                track.box = span([track.box, other.box])
                step.drop(other)

    def _joins_a_resting_thing(self, track: Track, is_light: bool) -> bool:
        """It may be one that was nudged or fell over, or a part of one that was hidden or faint when it settled."""
        if known := next((one for one in self._memory.resting if self._is_shifted(one, track)), None):
            both = span([known.box, track.box])
            self._join(known, track, track.box if known.bare_samples else both, both)
            self._drop_tracks_of(both)
            return True
        known = self._resting_around(track)
        if not known:
            return False
        replaces = known.state == "hidden" and iou(known.box, track.box) > 0.5
        if replaces and not is_light and not association.look_alike(known, track, self._parameters):
            self._remove(known)
            return False
        self._join(known, track, track.box if replaces else span([known.box, track.box]), padded(track.box, 0.1))
        return True

    def _join(self, known: Track, track: Track, box: Box, absorbed: Box) -> None:
        known.box, known.bare_samples = box, 0
        self._background.absorb(absorbed, [one.box for one in self._step.in_view(but=track)])
        self._step.drop(track)
        self._step.observe(known, "hidden" if known.state == "hidden" else "resting")

    def _resting_around(self, track: Track) -> Track | None:
        if track.travelled:
            return None
        grew = self._background.came_gradually(track.box)

        def share(known: Track) -> float:
            came_together = abs(track.since - known.since) <= self._parameters.settle and not self._step.is_sparse
            return association.share_as_part(known, track, came_together, grew, self._parameters)

        known = max(self._memory.resting, key=share, default=None)
        return known if known and share(known) > 0.7 else None

    def _is_shifted(self, known: Track, track: Track) -> bool:
        return not self._step.is_sparse and association.is_shifted(known, track, self._step.time, self._parameters)

    def _spills(self, track: Track) -> bool:
        """Whether an item is only a piece of a larger change, such as a train or a building's shadow."""
        step = self._step
        if track.category is None or self._parameters.categories.moves_itself(track.category) or step.is_sparse:
            return False
        people = [padded(one.box, 0.2) for one in step.in_view() if step.lives(one)]
        return self._background.share_differing_around(track.box, people) > self._parameters.spill

    def _is_a_speck(self, track: Track) -> bool:
        return life.is_a_speck(track, self._memory.walkers, self._background.size, self._parameters)

    def _spared(self, track: Track) -> list[Box]:
        """What is still in question around the track, and must not be taken in with it."""
        emptied = (one for one in self._memory.moving if one.missing and one is not track)
        neighbours = [one for one in emptied if share_inside(track.box, one.box) < 0.3]
        return [one.box for one in (*self._step.in_view(but=track), *neighbours)]

    def _drop_tracks_of(self, place: Box) -> None:
        """Those that only told of a change which the settled picture has now taken in."""
        for other in self._memory.moving:
            is_there = not other.travelled and share_inside(other.box, padded(place, 0.3)) > 0.5
            is_explained = other.missing and share_inside(other.box, padded(place, 0.1)) > 0.5
            if is_explained or (is_there and not self._background.supports(other.box)):
                self._step.drop(other)
