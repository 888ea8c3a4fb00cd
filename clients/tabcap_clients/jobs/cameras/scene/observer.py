"""From one frame to its row: the engine that recordings and live streams share."""

import zlib
from collections.abc import Mapping
from functools import partial

import numpy as np
from PIL import Image
from pydantic import BaseModel

from tabcap import Captioner, Result
from tabcap.results import ModelRef, Notice
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.background import Background
from tabcap_clients.jobs.cameras.scene.detector import Detector, Layout
from tabcap_clients.jobs.cameras.scene.scene_change import MESSAGES, UNSEEING, FrameStatistics, scene_change
from tabcap_clients.jobs.cameras.sources.footage import Frame
from tabcap_clients.jobs.cameras.tracking.tracker import Tick, Tracker, Tracks
from tabcap_clients.reports.pictures import Pictures

NO_CHANGE = "there is no change"
NEW_VIEW = 10.0  # seconds for which another view must last to replace the settled picture; a lorry passes sooner
QUIET_PICTURES = 10.0  # seconds between the pictures kept of samples in which pixels moved and nothing was found


class Memory(BaseModel):
    """All that an observer remembers between samples, apart from the pixels."""

    tracks: Tracks = Tracks()
    previous: str | None = None
    previous_time: float | None = None
    last_seeing: float = 0
    """When a sample last showed the scene."""
    unseeing: str | None = None
    """Why the previous sample did not, if it did not."""
    last_picture: float | None = None
    baseline: str | None = None


class Observer:
    def __init__(self, captioner: Captioner, layout: Layout, pictures: Pictures, concurrency: int = 1) -> None:
        self._detector, self._layout, self._pictures = Detector(captioner, layout, concurrency), layout, pictures
        self._captioner = captioner
        self.memory = Memory()
        self.background: Background | None = None
        self._statistics: tuple[int, FrameStatistics] | None = None
        self._saved: tuple[int, str] | None = None
        self._is_unanswered = False

    def begin(self, pixels: np.ndarray, id: str, time: float, is_baseline: bool = False) -> None:
        """Take this as the settled picture."""
        self._settle_on(self._layout.fitted(pixels), time)
        self.memory.previous, self.memory.previous_time = id, None if is_baseline else time
        if is_baseline:  # what it shows has been there for any length of time
            self.memory.baseline, self.memory.tracks.epoch = id, time - NEW_VIEW

    def restore(self, memory: Memory, arrays: Mapping[str, np.ndarray]) -> None:
        self._settle_on(arrays["picture"], memory.last_seeing).restore(arrays)
        self.memory = memory

    def observe(self, frame: Frame, pixels: np.ndarray) -> SampleRow:
        """If the model cannot be asked, it raises before any track is touched, and the next frame may follow."""
        background, memory, pixels = self.background, self.memory, self._layout.fitted(pixels)
        assert background, "begin() or restore() comes first"
        row = SampleRow(id=frame.id, time=frame.time, before=memory.previous, before_time=memory.previous_time)
        if frame.gap_from is not None:
            row.gap_from = frame.gap_from
        stirred = background.stirs(pixels) or self._is_unanswered
        code = self._scene_change(background, pixels) if stirred or memory.unseeing else None
        if code in UNSEEING:
            row = self._unseeing(row, code, background, pixels)
        elif code == "view_restored" and not memory.unseeing:  # the footage began in the dark
            row = self._completed(row, None, code, self._pictures_of(background, pixels, frame.time))
            self._settle_on(pixels, frame.time)
        else:
            row = self._seeing(row, code, background, pixels, stirred)
        if not memory.baseline:
            memory.previous, memory.previous_time = frame.id, frame.time
        return row

    def _seeing(
        self, row: SampleRow, code: str | None, background: Background, pixels: np.ndarray, stirred: bool
    ) -> SampleRow:
        memory, time = self.memory, row.clock
        tick = Tick(time, time - memory.last_seeing, after_gap=row.gap_from is not None or bool(memory.unseeing))
        background.advance(time, stirred)
        other_light = stirred and (code is not None or background.is_in_other_light())
        if other_light:
            background.relight()
        self._is_unanswered = True  # if this raises, the next frame is shown to the model even if nothing stirs
        result = self._detector.survey(background.picture, pixels, background.differs_in) if stirred else None
        self._is_unanswered = False

        # The tracker may change the settled picture, and the row must show it as it was.
        settled, revision = background.picture, background.revision
        tracker = Tracker(memory.tracks, background, tick, partial(self._detector.look_closer, settled, pixels))
        tracker.update(result.changes if result else ())
        if other_light or background.is_stale():
            background.refresh(tracker.occupied(), tracker.resting_places(), code is None or tick.after_gap)

        if memory.unseeing:
            code = "view_restored" if memory.unseeing == "view_lost" else code
        memory.last_seeing, memory.unseeing, changes = time, None, tracker.changes
        if memory.baseline:  # against a baseline, whatever is there is a change
            noted = {one.thing for one in tracker.observations if one.change is not None}
            changes += [track.change for track in memory.tracks.tracks if track.id not in noted and not track.misses]
        row.changes = changes
        if tracker.observations:
            row.observations = tracker.observations
        is_news = any(one.change is not None or one.state == "gone" for one in tracker.observations)
        is_due = memory.last_picture is None or (stirred and time - memory.last_picture >= QUIET_PICTURES)
        # The picture after the last sighting is kept too, since it stands for all the idle samples that follow.
        is_shown = code or is_news or is_due or row.gap_from is not None or (stirred and tracker.observations)
        return self._completed(row, result, code, self._save(settled, revision, pixels, time) if is_shown else [])

    def _unseeing(self, row: SampleRow, code: str, background: Background, pixels: np.ndarray) -> SampleRow:
        """Whatever is seen against a blank or another picture is no change, so the model is not asked."""
        memory, time = self.memory, row.clock
        is_shown = code != memory.unseeing or time - (memory.last_picture or 0) >= 60 * QUIET_PICTURES
        pictures = self._pictures_of(background, pixels, time) if is_shown else []
        if code == memory.unseeing == "view_changed" and time - memory.last_seeing >= NEW_VIEW:
            tracker = Tracker(memory.tracks, background, Tick(time, 0, after_gap=True), lambda box, zoom: [])
            tracker.end_all()
            row.observations = tracker.observations
            self._settle_on(pixels, time)
        else:
            memory.unseeing = code
        return self._completed(row, None, code, pictures)

    def _completed(self, row: SampleRow, result: Result | None, code: str | None, pictures: list[str]) -> SampleRow:
        changes, model = list(row.changes), self._captioner.info()
        if result and (not result.changed or any(change in changes for change in result.changes)):
            row = row.answered(result)
        else:
            row.score, row.confidence, row.size, row.warnings = 0, 1, self._layout.size, []
            row.caption, row.model = NO_CHANGE, ModelRef(name=model.name, version=model.version)
        row.format_version, row.changes, row.changed = 1, changes, bool(changes or code)
        row.status = "scene_change" if code else "changed" if changes else "unchanged"
        if changes and not (result and any(change in changes for change in result.changes)):
            row.caption, row.score = changes[0].caption, max(change.score for change in changes)
        if code:
            row.scene_change = Notice(code=code, message=MESSAGES[code])
            row.warnings = [Notice(code="scene_change", message=MESSAGES[code]), *row.warnings]
        if pictures:
            row.pictures = pictures
        return row

    def _settle_on(self, pixels: np.ndarray, time: float) -> Background:
        self.background = Background(pixels, time, self._layout.ignored, self._layout.tiles)
        self._statistics = self._saved = None
        self.memory.tracks.epoch, self.memory.last_seeing, self.memory.unseeing = time, time, None
        return self.background

    def _scene_change(self, background: Background, pixels: np.ndarray) -> str | None:
        def statistics(pixels: np.ndarray) -> FrameStatistics:
            return FrameStatistics.of(Image.fromarray(self._layout.blanked(pixels)), self._layout.ignored)

        if not self._statistics or self._statistics[0] != background.revision:
            self._statistics = background.revision, statistics(background.picture)
        return scene_change(self._statistics[1], statistics(pixels))

    def _pictures_of(self, background: Background, pixels: np.ndarray, time: float) -> list[str]:
        return self._save(background.picture, background.revision, pixels, time)

    def _save(self, settled: np.ndarray, revision: int, pixels: np.ndarray, time: float) -> list[str]:
        def save(pixels: np.ndarray) -> str:
            picture = self._layout.picture(pixels)
            return self._pictures.save((time, zlib.crc32(picture.tobytes())), lambda: picture)

        if not self._saved or self._saved[0] != revision:
            self._saved = revision, save(settled)
        self.memory.last_picture = time
        return [self._saved[1], save(pixels)]
