"""From one frame to its row."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel

from tabcap import Captioner, Result
from tabcap.results import Notice
from tabcap.wording import NO_CHANGE
from tabcap_clients.jobs.asking import model_ref
from tabcap_clients.jobs.cameras.categories import Categories
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.background import Background
from tabcap_clients.jobs.cameras.scene.detector import Detector, Layout
from tabcap_clients.jobs.cameras.scene.scene_change import MESSAGES, UNSEEING, FrameStatistics, scene_change
from tabcap_clients.jobs.cameras.tracking.life import is_fast
from tabcap_clients.jobs.cameras.tracking.parameters import Parameters
from tabcap_clients.jobs.cameras.tracking.step import Step
from tabcap_clients.jobs.cameras.tracking.tracker import Tracker
from tabcap_clients.jobs.cameras.tracking.tracks import Tracks

NEW_VIEW = 10.0  # seconds for which another view must last to be watched; a lorry passes sooner
FORMER_VIEW = 6 * 3600.0  # seconds for which the view before it is remembered, in case it was only blocked
QUIET_PICTURES = 10.0  # seconds between the pictures kept of samples in which pixels moved and nothing was found
IDLE_PICTURES = 1800.0  # the same while nothing moves, or nothing can be seen
_FORMER = "former "

SavePicture = Callable[[Image.Image], str | None]
"""Its path, or None if it cannot be stored."""


class ObserverMemory(BaseModel):
    """All that an observer remembers between samples, apart from the pixels."""

    tracks: Tracks = Tracks()
    former_tracks: Tracks | None = None
    """What rested in the view that another has replaced."""
    previous: str | None = None
    previous_time: float | None = None
    last_seeing: float = 0
    """When a sample last showed the scene."""
    unseeing: str | None = None
    """Why the previous sample did not, if it did not."""
    picture: str | None = None
    """The baseline's, or else that of the last frame that was kept."""
    last_picture: float | None = None
    baseline: str | None = None

    def duplicate(self) -> Self:
        former = self.former_tracks and self.former_tracks.duplicate()
        return self.model_copy(update={"tracks": self.tracks.duplicate(), "former_tracks": former})

    def things(self) -> set[int]:
        return {track.id for tracks in (self.tracks, self.former_tracks) if tracks for track in tracks.tracks}


class Observer:
    background: Background
    """From `begin` or `restore`, one of which comes first."""

    def __init__(self, captioner: Captioner, layout: Layout, save: SavePicture, concurrency: int = 1) -> None:
        self._captioner, self._layout, self._save = captioner, layout, save
        self.detector = Detector(captioner, layout, concurrency)
        self.memory = ObserverMemory()
        self._former: Background | None = None
        self._known_statistics: list[tuple[np.ndarray, FrameStatistics]] = []

    def begin(self, pixels: np.ndarray, id: str, time: float, is_baseline: bool = False) -> None:
        """Take this as the settled picture."""
        memory, pixels = self.memory, self._layout.fitted(pixels)
        self._settle_on(pixels, time)
        memory.picture = self._save(self._layout.picture(pixels))
        memory.previous, memory.previous_time = id, None if is_baseline else time
        if is_baseline:  # what it shows has been there for any length of time
            memory.baseline, memory.tracks.epoch = id, time - NEW_VIEW

    def arrays(self) -> dict[str, np.ndarray]:
        former = self._former.arrays() if self._former else {}
        return self.background.arrays() | {_FORMER + name: values for name, values in former.items()}

    def restore(self, memory: ObserverMemory, arrays: Mapping[str, np.ndarray]) -> None:
        def restored(prefix: str) -> Background:
            own = {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
            background = Background(own["picture"], memory.last_seeing, self._layout.ignored, self._layout.tiles)
            background.restore(own)
            return background

        self.memory, self.background = memory, restored("")
        memory.tracks.tracks = [track for track in memory.tracks.tracks if self.background.watches(track.box)]
        self._former = restored(_FORMER) if memory.former_tracks else None

    @property
    def sees_something_fast(self) -> bool:
        parameters = self._parameters()
        return any(is_fast(track, parameters) for track in self.memory.tracks.moving if not track.misses)

    def observe(self, id: str, time: float, pixels: np.ndarray, gap_from: float | None = None) -> SampleRow:
        """All or nothing: if any look fails, it raises, and is as if it had never been given this frame."""
        earlier = self.memory, self.background, self._former
        self.memory, self.background = self.memory.duplicate(), self.background.copy()
        self._former = self._former and self._former.copy()
        row = SampleRow(id=id, time=time, before=self.memory.previous, before_time=self.memory.previous_time)
        if gap_from is not None:
            row.gap_from = gap_from
        try:
            row = self._observed(row, self._layout.fitted(pixels))
        except BaseException:
            self.memory, self.background, self._former = earlier
            raise
        if not self.memory.baseline:
            self.memory.previous, self.memory.previous_time = id, time
        return row

    def _observed(self, row: SampleRow, pixels: np.ndarray) -> SampleRow:
        memory, time = self.memory, row.clock
        step = Step(memory.tracks, self._parameters(), time, time - memory.last_seeing)
        has_moved = self.background.has_moved(pixels)
        code = self._scene_change(self.background, pixels) if has_moved or memory.unseeing else None
        if self._former and time - memory.tracks.epoch > FORMER_VIEW:
            self._forget_former_view(step)
        if self._former and code and self._scene_change(self._former, pixels) not in UNSEEING:
            self._return_to_former_view(step, self._former)
            has_moved = self.background.has_moved(pixels)
            code = self._scene_change(self.background, pixels)

        result, is_shown = None, True
        if code in UNSEEING:  # whatever is seen against a blank or another picture is no change
            is_shown = code != memory.unseeing or self._picture_is_due(time, IDLE_PICTURES)
            if code == memory.unseeing == "view_changed" and step.interval >= NEW_VIEW:
                self._take_new_view(step, pixels)
            else:
                memory.unseeing = code
        elif code == "view_restored" and not memory.unseeing:  # the footage began in the dark
            self._settle_on(pixels, time)
        else:
            step.after_gap = row.gap_from is not None or bool(memory.unseeing)
            result = self._track(step, pixels, has_moved, code)
            code = "view_restored" if memory.unseeing == "view_lost" else code
            memory.last_seeing, memory.unseeing = time, None
            is_shown = bool(code) or row.gap_from is not None or self._is_worth_a_picture(step, has_moved)
        row = self._completed(row, step, result, code)
        if is_shown:
            self._keep_picture(row, pixels)
        return row

    def _track(self, step: Step, pixels: np.ndarray, has_moved: bool, code: str | None) -> Result | None:
        background, tracks = self.background, step.memory
        background.advance(step.time, has_moved)
        is_in_other_light = has_moved and (code is not None or background.is_in_other_light())
        if is_in_other_light:
            background.relight()
        settled = background.picture
        followed = step.follow() if self._captioner.info().follows else []
        result = self.detector.survey(settled, pixels, followed, background.differs_in) if has_moved else None
        tracker = Tracker(step, background, partial(self.detector.look_closer, settled, pixels, followed))
        tracker.update(result.changes if result else ())
        if is_in_other_light or background.is_stale():
            in_question = [track.box for track in tracks.tracks if track.state == "moving" or track.bare_samples]
            background.refresh(in_question, [track.box for track in tracks.resting], code is None or step.after_gap)
        if self.memory.baseline:  # against a baseline, whatever is there is a change
            noted = {one.thing for one in step.observations if one.change is not None}
            step.changes += [track.change for track in tracks.tracks if track.id not in noted and not track.misses]
        return result

    # Other views

    def _take_new_view(self, step: Step, pixels: np.ndarray) -> None:
        """What rests in the first view is remembered, since a lorry may be standing in front of it."""
        tracks = self.memory.tracks
        self._end_tracks(step, keep_resting=not self._former)
        if not self._former:
            for track in tracks.tracks:
                track.state = "hidden"
                step.observe(track, "hidden")
            self._former, self.memory.former_tracks = self.background, tracks
        self.memory.tracks = Tracks(started=tracks.started)
        self._settle_on(pixels, step.time)

    def _return_to_former_view(self, step: Step, former: Background) -> None:
        memory, tracks = self.memory, self.memory.former_tracks
        assert tracks
        self._end_tracks(step, keep_resting=False)
        tracks.started = memory.tracks.started
        step.memory = memory.tracks = tracks
        self.background, self._former, memory.former_tracks = former, None, None
        memory.unseeing = "view_lost"  # so that this sample says that the view is back

    def _forget_former_view(self, step: Step) -> None:
        assert self.memory.former_tracks
        for track in self.memory.former_tracks.tracks:
            step.observe(track, "lost", credible=False)
        self._former = self.memory.former_tracks = None

    def _end_tracks(self, step: Step, keep_resting: bool) -> None:
        for track in step.memory.moving:
            step.end(track)
        for track in [] if keep_resting else step.memory.resting:
            step.drop(track)

    def _settle_on(self, pixels: np.ndarray, time: float) -> None:
        self.background = Background(pixels, time, self._layout.ignored, self._layout.tiles)
        self.memory.tracks.epoch = self.memory.last_seeing = time
        self.memory.unseeing = None

    def _scene_change(self, background: Background, pixels: np.ndarray) -> str | None:
        return scene_change(self._statistics(background.picture), self._statistics(pixels))

    def _statistics(self, pixels: np.ndarray) -> FrameStatistics:
        """A settled picture is never written to, so those of the last few pictures are kept."""
        known = next((found for picture, found in self._known_statistics if picture is pixels), None)
        known = known or FrameStatistics.of(Image.fromarray(self._layout.blanked(pixels)), self._layout.ignored)
        self._known_statistics = [*self._known_statistics[-1:], (pixels, known)]
        return known

    # The row

    def _parameters(self) -> Parameters:
        return Parameters(Categories.of(self._captioner.info()))

    def _is_worth_a_picture(self, step: Step, has_moved: bool) -> bool:
        if any(one.change is not None or one.state == "gone" for one in step.observations):
            return True
        # The picture after the last sighting stands for all the idle samples that follow.
        if has_moved and (step.observations or step.memory.moving):
            return True
        return self._picture_is_due(step.time, QUIET_PICTURES if has_moved else IDLE_PICTURES)

    def _picture_is_due(self, time: float, interval: float) -> bool:
        return self.memory.last_picture is None or time - self.memory.last_picture >= interval

    def _keep_picture(self, row: SampleRow, pixels: np.ndarray) -> None:
        """With the one before it. The settled picture is pieced together, and so is never shown."""
        memory = self.memory
        if picture := self._save(self._layout.picture(pixels)):
            row.pictures = [memory.picture or picture, picture]
            memory.last_picture = row.clock
            memory.picture = memory.picture if memory.baseline else picture

    def _completed(self, row: SampleRow, step: Step, result: Result | None, code: str | None) -> SampleRow:
        changes = step.changes
        is_believed = bool(result and any(change in changes for change in result.changes))
        if result and (is_believed or not result.changed):
            row = row.answered(result)
        else:
            row.score, row.confidence, row.caption = 0, 1, NO_CHANGE
            row.size, row.warnings, row.model = self._layout.size, [], model_ref(self._captioner.info())
        if changes and not is_believed:
            row.caption, row.score = changes[0].caption, max(change.score for change in changes)
        row.format_version, row.changes, row.changed = 1, changes, bool(changes or code)
        row.status = "changed" if changes else "unchanged"
        if step.observations:
            row.observations = step.observations
        if code:
            row.status, row.scene_change = "scene_change", Notice(code=code, message=MESSAGES[code])
            row.warnings = [Notice(code="scene_change", message=MESSAGES[code]), *row.warnings]
        return row
