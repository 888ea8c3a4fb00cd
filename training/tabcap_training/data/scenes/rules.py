"""What is in a scene and how it changes: the rules of CLEVR-Multi-Change, with CLEVR-Change's two extra kinds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, TypeVar

import numpy as np

Kind = Literal["add", "delete", "move", "replace", "color", "material"]
T = TypeVar("T")

SHAPES = ("cube", "sphere", "cylinder")
MATERIALS = ("rubber", "metal")
RADII = {"large": 0.7, "small": 0.35}
COLORS = {
    "gray": (87, 87, 87),
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
}
BACKDROPS = np.array([(190, 190, 190), (205, 190, 170), (170, 190, 205), (180, 200, 178), (205, 180, 185)])
CAMERA = np.array([6.5, -5.6, 7.5])
LIGHTS = np.array([(6.4, -2.9, 7.3), (-4.7, -4.0, 5.0), (-1.2, 2.6, 5.8)])  # key, fill and back
EXTENT, GAP, MARGIN = 3.0, 1.45, 0.4
_GROUND_AXES = np.array([(CAMERA[0], CAMERA[1]), (-CAMERA[1], CAMERA[0])]) / np.hypot(*CAMERA[:2])


@dataclass(frozen=True)
class Solid:
    size: str
    color: str
    material: str
    shape: str
    position: tuple[float, float]
    rotation: float

    @property
    def name(self) -> str:
        return f"{self.size} {self.color} {self.material} {self.shape}"

    @property
    def look(self) -> tuple[str, str]:
        return self.shape, self.color


@dataclass(frozen=True)
class Step:
    kind: Kind
    old: Solid | None
    new: Solid | None


@dataclass(frozen=True)
class Shot:
    solids: tuple[Solid, ...]
    camera: np.ndarray


@dataclass(frozen=True)
class Storyboard:
    steps: tuple[Step, ...]
    views: tuple[Shot, ...]  # view k shows the first k steps done
    distractor: Shot  # nothing done, from another viewpoint
    lights: np.ndarray
    backdrop: np.ndarray  # the colours of the floor, the two walls and the sky


class _Crowded(Exception):
    """No place is left for one more object."""


def pick(rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[rng.integers(len(choices))]


def draw_scene(rng: np.random.Generator, kinds: Sequence[Kind], changes: int) -> Storyboard:
    # These are drawn once, so that retrying a crowded layout does not make adds and moves rarer.
    count, chosen = int(rng.integers(4, 7)), [pick(rng, kinds) for _ in range(changes)]
    while True:
        try:
            solids, steps = _lay_out(rng, count, chosen)
            break
        except _Crowded:
            continue
    views = [Shot(solids, CAMERA)]
    for step in steps:
        kept = tuple(solid for solid in views[-1].solids if solid != step.old)
        views.append(Shot((*kept, step.new) if step.new else kept, CAMERA + rng.uniform(-1.5, 1.5, 3)))
    distractor = Shot(solids, CAMERA + rng.uniform(-1.5, 1.5, 3))
    return Storyboard(
        steps, tuple(views), distractor, LIGHTS + rng.uniform(-1, 1, (3, 3)), rng.permutation(BACKDROPS)[:4]
    )


def _lay_out(rng: np.random.Generator, count: int, kinds: list[Kind]) -> tuple[tuple[Solid, ...], tuple[Step, ...]]:
    placed: list[Solid] = []  # every position ever occupied stays taken
    for _ in range(count):
        placed.append(_new_solid(rng, {solid.look for solid in placed}, _free_position(rng, placed)))
    originals, untouched = tuple(placed), list(placed)
    steps: list[Step] = []
    involved: set[tuple[str, str]] = set()
    for kind in kinds:
        if kind == "add":
            step = Step(kind, None, _new_solid(rng, involved, _free_position(rng, placed)))
        else:
            old = untouched.pop(rng.integers(len(untouched)))
            step = Step(kind, old, _changed(rng, kind, old, involved | {old.look}, placed))
        steps.append(step)
        involved |= {solid.look for solid in (step.old, step.new) if solid}
        placed += [step.new] if step.new else []
    return originals, tuple(steps)


def _changed(
    rng: np.random.Generator, kind: Kind, old: Solid, taken: set[tuple[str, str]], placed: list[Solid]
) -> Solid | None:
    match kind:
        case "move":
            return replace(old, position=_free_position(rng, placed))
        case "replace":
            return _new_solid(rng, taken, old.position)
        case "color":
            return replace(old, color=pick(rng, [color for color in COLORS if (old.shape, color) not in taken]))
        case "material":
            return replace(old, material=next(other for other in MATERIALS if other != old.material))
    return None


def _new_solid(rng: np.random.Generator, taken: set[tuple[str, str]], position: tuple[float, float]) -> Solid:
    shape, color = pick(rng, [look for look in product(SHAPES, COLORS) if look not in taken])
    return Solid(pick(rng, list(RADII)), color, pick(rng, MATERIALS), shape, position, rng.uniform(0, 2 * np.pi))


def _free_position(rng: np.random.Generator, placed: list[Solid]) -> tuple[float, float]:
    candidates = rng.uniform(-EXTENT, EXTENT, (200, 2))
    offsets = candidates[:, None] - np.array([solid.position for solid in placed]).reshape(-1, 2)
    far = np.linalg.norm(offsets, axis=2) >= [GAP + RADII[solid.size] for solid in placed]
    free = candidates[(far & (np.abs(offsets @ _GROUND_AXES.T) >= MARGIN).all(axis=2)).all(axis=1)]
    if not len(free):
        raise _Crowded
    return float(free[0, 0]), float(free[0, 1])
