"""One sample's bookkeeping: which tracks begin, are seen and end in it, and what it says of each."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tabcap import Change
from tabcap.results import Box
from tabcap_clients.jobs.boxes import padded, span
from tabcap_clients.jobs.cameras.samples import Observation, State
from tabcap_clients.jobs.cameras.tracking import life
from tabcap_clients.jobs.cameras.tracking.parameters import Parameters
from tabcap_clients.jobs.cameras.tracking.tracks import Detection, Track, Tracks

CloserLook = Callable[[Box, float], list[Change]]
"""The changes in a crop that is this many times as large as the box."""


@dataclass
class Step:
    memory: Tracks
    parameters: Parameters
    time: float
    interval: float
    """Since the previous sample that showed the scene."""
    after_gap: bool = False
    changes: list[Change] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    seen_as: dict[int, Detection] = field(default_factory=dict)
    is_following: bool = False

    def follow(self) -> list[Box]:
        """Where those should be who need no name in this sample. From now on, a change may come without one."""
        self.is_following = True
        known = (track for track in self.memory.moving if life.is_well_named(track, self.time, self.parameters))
        return [padded(span([track.box, track.expected_box(self.time)]), 0.3) for track in known]

    @property
    def is_sparse(self) -> bool:
        return self.interval >= self.parameters.sparse and not self.after_gap

    def lives(self, track: Track) -> bool:
        return self.parameters.categories.lives(track.category)

    def is_credible(self, track: Track) -> bool:
        return life.is_credible(track, self.is_sparse, self.parameters)

    def in_view(self, but: Track | None = None) -> list[Track]:
        """What this sample shows, and is not at rest."""
        return [one for one in self.memory.moving if one is not but and not one.missing and not one.misses]

    def start(self, detection: Detection) -> Track:
        self.memory.started += 1
        track = Track.start(self.memory.started, detection, self.time)
        self.memory.tracks.append(track)
        self.see(track, detection)
        return track

    def see(self, track: Track, detection: Detection) -> None:
        track.see(detection, self.time, self.parameters)
        self.seen_as[track.id] = detection

    def end(self, track: Track, state: State = "lost", **fields: object) -> None:
        self.memory.tracks.remove(track)
        self.observe(track, state, **fields)

    def drop(self, track: Track) -> None:
        """It was no thing of its own."""
        self.end(track, credible=False)

    def note(self, change: Change) -> int:
        """Its place among the sample's changes."""
        if change not in self.changes:
            self.changes.append(change)
        return self.changes.index(change)

    def observe(self, track: Track, state: State, **fields: object) -> None:
        detection = self.seen_as.get(track.id)
        known = {
            "thing": track.id,
            "state": state,
            "box": track.box,
            "since": track.since,
            "category": track.category,
            "object": track.votes.object,
            "change": self.note(detection.change) if detection else None,
            "credible": state not in ("seen", "lost") or self.is_credible(track),
            "missing": track.missing,
        }
        self.observations.append(Observation.model_validate(known | fields))
