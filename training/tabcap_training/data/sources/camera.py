"""Real frames of fixed cameras, whose masks mark what moves."""

import numpy as np

from tabcap_training.data.cutouts import Window, log_uniform, pick
from tabcap_training.data.labelled import Labelled, of_one_date, things_in
from tabcap_training.data.scene import VIEWS, Scene, View


class Camera:
    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.cameras = [(frames, track(of_one_date([frames]))) for frames in folders]

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        frames, tracks = pick(self.cameras, rng)
        first = int(rng.integers(len(frames)))
        numbers, nouns = frames[first].objects
        around = None
        if nouns:
            rows, columns = np.nonzero(numbers == rng.integers(len(nouns)) + 1)
            around = (columns.mean(), rows.mean()) if len(rows) else None
        height = len(numbers) * min(1, log_uniform(0.33, 1.15, rng))
        window = Window.random(numbers.shape, height * rng.uniform(0.85, 1.4), height, rng, around=around)

        # Two of the views show the window empty where the footage allows: clean arrivals, and real non-changes.
        empty = [i for i, frame in enumerate(frames) if not window.inside(frame.mask).any()]
        later = int(np.clip(first + rng.choice([-1, 1]) * round(log_uniform(1, 30, rng)), 0, len(frames) - 1))
        chosen = [first, later, *(pick(empty or [first, later], rng) for _ in range(VIEWS - 2))]
        views = []
        for index in chosen:
            numbers, nouns = frames[index].objects
            things = things_in(window.cut(numbers, size), nouns)
            views.append(View(window.cut(frames[index].pixels, size), {tracks[index][n]: t for n, t in things.items()}))
        return Scene(str(frames[first].path), views)


def track(frames: list[Labelled]) -> list[dict[int, int]]:
    """For each frame, object number → identity. An object keeps the identity that it overlaps most one frame back."""
    tracks: list[dict[int, int]] = []
    issued = 0
    for index, frame in enumerate(frames):
        numbers, nouns = frame.objects
        earlier = frames[index - 1].objects[0] if index else np.zeros_like(numbers)
        identities: dict[int, int] = {}
        for number in sorted(range(1, len(nouns) + 1), key=lambda n: -np.count_nonzero(numbers == n)):
            overlaps = np.bincount(earlier[numbers == number], minlength=2)[1:]
            inherited = tracks[-1][int(overlaps.argmax()) + 1] if overlaps.any() else None
            issued += 1
            identities[number] = issued if inherited is None or inherited in identities.values() else inherited
        tracks.append(identities)
    return tracks
