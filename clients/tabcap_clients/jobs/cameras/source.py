"""`tabcap camera`: each sample of the footage against the previous one, or against a baseline."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, islice, product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tabcap import Captioner, InputError, ModelInfo, SetupError
from tabcap.images import read_image, resize
from tabcap.results import Box
from tabcap_clients.jobs.cameras.footage import Footage, Frame
from tabcap_clients.jobs.cameras.ignoring import ignored_pixels, is_mask, same_shape
from tabcap_clients.jobs.cameras.outputs import conclude
from tabcap_clients.jobs.cameras.scene_change import MESSAGES, Glance, is_blind, scene_change
from tabcap_clients.jobs.cameras.stills import Stills
from tabcap_clients.jobs.job import Task
from tabcap_clients.jobs.journal import Journal
from tabcap_clients.jobs.rows import Record, digest, file_stamp, heat
from tabcap_clients.jobs.tiling import (
    FILL,
    OVERLAP,
    Sighting,
    caption_tile,
    group_sightings,
    merge_changes,
    mosaic,
    tile_starts,
    visible_patches,
)
from tabcap_clients.reports.page import Page
from tabcap_clients.reports.pictures import Pictures, shrink


@dataclass(frozen=True)
class _Sample:
    """All that is kept of a frame. Every pair that it is in sends the same `tiles`, so it is encoded only once."""

    id: str
    time: float | None
    key: str
    tiles: list[np.ndarray]
    picture: Image.Image
    glance: Glance


class _Layout:
    """Where the tiles and the ignored areas lie. The first frame fixes it, and others are scaled to that size."""

    def __init__(self, size: tuple[int, int], tiles: int, ignore: Sequence[str], model: ModelInfo) -> None:
        self.size, self._model = size, model
        self._ignored = ignored_pixels(ignore, size) if ignore else None
        width, height = (math.ceil(length / (tiles - (tiles - 1) * OVERLAP)) for length in size)
        self.windows: list[Box] = []
        self.visible: list[np.ndarray | None] = []
        for y, x in product(tile_starts(size[1], height), tile_starts(size[0], width)):
            hidden = None if self._ignored is None else self._ignored[y : y + height, x : x + width]
            visible = None if hidden is None else visible_patches(hidden, model.grid)
            if visible is None or visible.any():
                self.windows.append((x, y, x + width, y + height))
                self.visible.append(visible if model.editable else None)
        if not self.windows:
            raise SetupError("--ignore leaves too little of the picture to watch")

    def sample(self, frame: Frame, pixels: np.ndarray) -> _Sample:
        if pixels.shape[1::-1] != self.size:
            pixels = np.asarray(Image.fromarray(pixels).resize(self.size, Image.Resampling.BICUBIC))
        picture = watched = shrink(pixels)
        if self._ignored is not None:
            pixels = pixels.copy()
            pixels[self._ignored] = FILL
            watched = shrink(pixels)
            picture = Image.blend(picture, watched, 0.55)  # faded, but a burnt-in clock can still be read
        tiles = [resize(pixels[y0:y1, x0:x1], self._model.size) for x0, y0, x1, y1 in self.windows]
        key = digest(frame.id, frame.time, frame.stamp)
        return _Sample(frame.id, frame.time, key, tiles, picture, Glance.at(watched, self._ignored))


class CameraSource:
    command = "camera"
    files: Sequence[str] = ("events.csv", "events.jsonl")

    def __init__(
        self,
        path: Path,
        model: ModelInfo,
        *,
        every: float | None = None,
        baseline: Path | None = None,
        ignore: Sequence[str] = (),
        tiles: int = 1,
        start: datetime | None = None,
    ) -> None:
        self._path, self._model, self._baseline = path, model, baseline
        self._footage = _open(path, every, [Path(area) for area in ignore if is_mask(area)])
        self._start = start or self._footage.start
        self.warnings = self._footage.warnings
        samples = self._footage.samples
        self.total = samples and samples - (baseline is None)
        self.settings: dict[str, Any] = {
            "source": str(path.resolve()),
            "every": self._footage.every,
            "baseline": baseline and [str(baseline.resolve()), file_stamp(baseline)],
            "ignore": [[Path(area).name, file_stamp(area)] if is_mask(area) else area for area in ignore],
            "tiles": tiles,
            "start": start and start.isoformat(),
        }

        # Whatever would stop the job is found here, before it touches the output folder.
        frames, opening = self._footage.frames(), []
        for frame in frames:
            opening.append(frame)
            if isinstance(frame.pixels, np.ndarray):
                self._layout = _Layout((frame.pixels.shape[1], frame.pixels.shape[0]), tiles, ignore, model)
                break
        else:
            raise SetupError(f"{path} has no picture that can be decoded")
        opening.extend(islice(frames, 1))
        self._frames = chain(opening, frames)
        # Times count from the first still, and a folder that was pruned must not erase the events that it once showed.
        self.settings["first picture"] = opening[0].id
        self._reference = baseline and self._read_baseline(baseline)
        if not baseline and len(opening) == 1:
            raise SetupError(
                f"{path} gives one sample, and a comparison needs two: lower --every, or give a --baseline"
            )

    def tasks(self) -> Iterator[Task]:
        before, last_seeing = self._reference, None
        for frame in self._frames:
            fields = self._when(frame)
            if isinstance(frame.pixels, InputError):
                yield Task(frame.id, fields, partial(_fail, frame.pixels), "damaged")
                continue
            after = self._layout.sample(frame, frame.pixels)
            if before:
                code = scene_change(before.glance, after.glance)
                # Two blind frames are alike, but "no change" is the wrong thing to say of a covered lens.
                if last_seeing and code != "view_restored" and is_blind(after.glance, last_seeing):
                    code = "view_lost"
                last_seeing = (last_seeing or before.glance) if code == "view_lost" else None
                fields |= {"before": before.id, "before_time": before.time}
                yield Task(frame.id, fields, partial(self._caption, before, after, code), before.key + after.key)
            before = self._reference or after

    def conclude(self, journal: Journal, pictures: Pictures) -> Page:
        every, tiles, ignored = (self.settings[name] for name in ("every", "tiles", "ignore"))
        facts = [
            ("Picture", "{} × {}".format(*self._layout.size) + (f", in {tiles} × {tiles} tiles" if tiles != 1 else "")),
            ("Sampled", f"every {every:g} s" if every else "every picture"),
            ("Compared with", self._baseline.name if self._baseline else "the previous sample"),
        ]
        if ignored:
            facts.append(("Ignored", "; ".join(area if isinstance(area, str) else area[0] for area in ignored)))
        return conclude(journal, pictures, self._path.resolve().name, facts, self._start)

    def _read_baseline(self, path: Path) -> _Sample:
        pixels = read_image(path, "baseline")
        if not same_shape(pixels.shape[1::-1], self._layout.size):
            self.warnings.append(
                "the baseline is {}×{} and the footage {}×{}: it is stretched to fit, and must show the same "
                "view".format(*pixels.shape[1::-1], *self._layout.size)
            )
        return self._layout.sample(Frame(path.name, None, pixels, file_stamp(path)), pixels)

    def _when(self, frame: Frame) -> Record:
        fields: Record = {"time": frame.time}
        if frame.until is not None:
            fields["until"] = frame.until
        if self._start and frame.time is not None:
            fields["timestamp"] = (self._start + timedelta(seconds=frame.time)).isoformat()
        return fields

    def _caption(
        self, before: _Sample, after: _Sample, scene: str | None, captioner: Captioner, pictures: Pictures
    ) -> Record:
        layout = self._layout
        tiles = zip(before.tiles, after.tiles, layout.windows, layout.visible, strict=True)
        answers = [caption_tile(captioner, *tile) for tile in tiles]
        record = answers[0] if layout.windows == [(0, 0, *layout.size)] else self._join(answers)
        if scene:
            notice = {"code": scene, "message": MESSAGES[scene]}
            record |= {"status": "scene_change", "changed": True, "scene_change": notice}
            record["warnings"].insert(0, {"code": "scene_change", "message": notice["message"]})
            if scene in ("view_lost", "view_restored"):  # whatever is seen against a blank picture is no change
                record["changes"] = []
                record.pop("attention", None)
        if record["changed"]:
            record["pictures"] = [pictures.save((self.settings, one.key), one.picture.copy) for one in (before, after)]
        return record

    def _join(self, answers: list[Record]) -> Record:
        """One result from the tiles': the strongest one's caption, and every change once."""
        windows, size = self._layout.windows, self._layout.size
        placed = list(zip(windows, answers, strict=True))
        sightings = [Sighting(window, change) for window, answer in placed for change in answer["changes"]]
        changes = [merge_changes([sightings[at].change for at in group]) for group in group_sightings(sightings)]
        notices = {notice["code"]: notice for answer in answers for notice in answer["warnings"]}
        window, strongest = max(placed, key=lambda tile: tile[1]["score"])
        record: Record = strongest | {
            "caption_window": list(window),
            "changes": sorted(changes, key=lambda change: -change["score"]),
            "size": list(size),
            "warnings": list(notices.values()),
        }
        if "attention" in record:
            cells = round(self._model.grid * size[0] / (windows[0][2] - windows[0][0]))
            for side in ("before", "after"):
                maps = [(window, heat(answer["attention"][side])) for window, answer in placed if "attention" in answer]
                values = mosaic(maps, (0, 0, *size), (cells, cells)).astype(np.float64)
                # As in one tile's map, the cells add up to the patch mass, which `heat` made the peak.
                record["attention"][side] = (values * values.max() / max(values.sum(), 1e-9)).round(5).tolist()
        return record


def _open(path: Path, every: float | None, masks: list[Path]) -> Footage:
    if every is not None and not 0 <= every < math.inf:
        raise SetupError(f"--every takes a number of seconds from 0, not {every}")
    if path.is_dir():
        return Stills(path, every, masks)
    from tabcap_clients.jobs.cameras.video import Video  # stills must work without PyAV

    return Video(path, every)


def _fail(error: InputError, captioner: Captioner, pictures: Pictures) -> Record:
    raise error
