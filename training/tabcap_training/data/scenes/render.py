"""Pictures of a scene, ray traced with Intel's Embree: three lights, the key light's shadow and one reflection."""

from functools import cache, partial

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore import EmbreeDevice
from embreex.rtcore_scene import EmbreeScene
from PIL import Image

from tabcap.results import Box
from tabcap_training.data.scenes.rules import COLORS, RADII, Shot, Solid, Storyboard

_floats = partial(np.array, dtype=np.float32)  # all that Embree takes

FOCAL = 40 / 16  # a 40 mm lens, in half-widths of a 32 mm sensor
SAMPLES = 2  # rays along one side of a pixel
POWERS = _floats([0.62, 0.22, 0.2])
AMBIENT = 0.3
_ROOM = _floats(
    [
        [(-5, -40, 0), (40, -40, 0), (40, 5, 0), (-5, 5, 0)],
        [(-5, -40, 0), (-5, 5, 0), (-5, 5, 3), (-5, -40, 3)],
        [(-5, 5, 0), (40, 5, 0), (40, 5, 3), (-5, 5, 3)],
    ]
)[:, [[0, 1, 2], [0, 2, 3]]]  # the floor and the two walls, as two triangles each
_device = cache(EmbreeDevice)


def render(scene: Storyboard, view: Shot, size: int) -> Image.Image:
    world = _World(scene, view)
    directions = _pixel_directions(size * SAMPLES) @ _camera_axes(view.camera)
    colors = world.trace(np.tile(_floats(view.camera), (len(directions), 1)), directions, bounces=1)
    pixels = (colors.clip(0, 1) * 255).astype(np.uint8).reshape(size * SAMPLES, size * SAMPLES, 3)
    return Image.fromarray(pixels).reduce(SAMPLES)


def outline(solid: Solid, view: Shot, size: int) -> Box | None:
    """The box around all of an object, hidden or not; None if it lies outside the picture."""
    seen = (_triangles(solid).reshape(-1, 3) - view.camera) @ _camera_axes(view.camera).T
    points = ((seen[:, :2] / seen[:, 2:] * FOCAL + 1) * size / 2).clip(0, size)
    (x0, y0), (x1, y1) = np.floor(points.min(axis=0)), np.ceil(points.max(axis=0))
    return (int(x0), int(y0), int(x1), int(y1)) if x0 < x1 and y0 < y1 else None


class _World:
    def __init__(self, scene: Storyboard, view: Shot) -> None:
        self.geometry = EmbreeScene(_device())
        for triangles in (*_ROOM, *map(_triangles, view.solids)):
            TriangleMesh(self.geometry, np.ascontiguousarray(triangles))
        # Rows follow Embree's ids; a miss has id −1, and so gets the last row, the sky.
        colors = [*scene.backdrop[:3], *(COLORS[solid.color] for solid in view.solids), scene.backdrop[3]]
        self.colors = _floats(colors) / 255
        self.metal = np.array([False] * 3 + [solid.material == "metal" for solid in view.solids] + [False])
        self.lights = _unit(_floats(scene.lights))

    def trace(self, origins: np.ndarray, directions: np.ndarray, bounces: int) -> np.ndarray:
        hits = self.geometry.run(origins, directions, output=1)
        ids, normals = hits["geomID"], _unit(hits["Ng"])
        facing = np.einsum("ij,ij->i", normals, directions)[:, None]
        normals *= -np.sign(facing)
        points = origins + directions * hits["tfar"].clip(0, 100)[:, None] + normals * 1e-3
        light = (normals @ self.lights.T).clip(0)
        light[:, 0] *= self.geometry.run(points, np.tile(self.lights[0], (len(points), 1)), query="OCCLUDED") < 0
        colors = self.colors.take(ids, axis=0) * np.where(ids < 0, 1, AMBIENT + light @ POWERS)[:, None]
        if bounces and len(metal := np.flatnonzero(self.metal[ids])):
            mirrored = directions[metal] + 2 * np.abs(facing[metal]) * normals[metal]
            reflection = self.trace(points[metal], mirrored, bounces - 1)
            highlight = ((mirrored @ self.lights.T).clip(0) ** 12).sum(axis=1, keepdims=True)
            colors[metal] = 0.2 * colors[metal] + self.colors[ids[metal]] * reflection**2 * 1.2 + 0.7 * highlight
        return colors


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-20)[..., None]


def _camera_axes(camera: np.ndarray) -> np.ndarray:
    """Rows: right, down and forward, for a camera that looks at the origin."""
    x, y, z = camera
    return _unit(_floats([(-y, x, 0), (x * z, y * z, -x * x - y * y), (-x, -y, -z)]))


@cache
def _pixel_directions(side: int) -> np.ndarray:
    x, y = np.meshgrid(*[(np.arange(side) + 0.5) / side * 2 - 1] * 2)
    return _unit(np.stack([x, y, np.full_like(x, FOCAL)], axis=-1).reshape(-1, 3).astype(np.float32))


def _triangles(solid: Solid) -> np.ndarray:
    cos, sin = np.cos(solid.rotation), np.sin(solid.rotation)
    turn = _floats([(cos, sin, 0), (-sin, cos, 0), (0, 0, 1)]) * RADII[solid.size]
    return (_unit_mesh(solid.shape).reshape(-1, 3) @ turn + _floats([*solid.position, 0])).reshape(-1, 3, 3)


@cache
def _unit_mesh(shape: str) -> np.ndarray:
    """A profile of (radius, height) points, turned about the vertical. A cube is a cylinder with four sides."""
    arc = np.linspace(0, np.pi, 13)
    shapes: dict[str, tuple[int, list[tuple[float, float]]]] = {
        "cube": (4, [(0, 0), (1, 0), (1, 2**0.5), (0, 2**0.5)]),
        "cylinder": (32, [(0, 0), (1, 0), (1, 2), (0, 2)]),
        "sphere": (24, list(zip(np.sin(arc), 1 - np.cos(arc), strict=True))),
    }
    sides, profile = shapes[shape]
    angles = np.linspace(0, 2 * np.pi, sides + 1)
    grid = _floats([[(radius * np.cos(a), radius * np.sin(a), height) for a in angles] for radius, height in profile])
    quads = np.stack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]], axis=2)
    return quads[:, :, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3, 3)
