"""Cars and vans drawn as solids, since photographs hold few that are seen from a mast or stand in rows."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap_training.data.cutouts import pick

_PAINTS = [(235, 235, 235)] * 3 + [(170, 173, 178)] * 3 + [(28, 28, 32)] * 3 + [(85, 88, 95)] * 2
_PAINTS += [(165, 30, 35), (110, 25, 35), (35, 60, 130), (35, 70, 55), (190, 175, 145), (215, 180, 50)]
_FINER = 2  # drawn at this multiple of the image's size, to smooth the edges


@dataclass(frozen=True)
class Camera:
    """Looks at the ground's origin. Points are in metres: x, y on the ground, and z upwards."""

    size: int
    metres: float  # across the image, at its centre
    heading: float
    elevation: float
    squeeze: float = 1  # a wide frame is squeezed to a square
    distance: float = 1e4

    @property
    def axes(self) -> np.ndarray:
        """Right, down, and away from the camera."""
        cos, sin = np.cos(self.heading), np.sin(self.heading)
        ahead, up = np.array([-sin, cos, 0]), np.array([0, 0, 1])
        level, steep = np.cos(self.elevation), np.sin(self.elevation)
        return np.array([(cos, sin, 0), -steep * ahead - level * up, level * ahead - steep * up])

    def depth(self, points: np.ndarray) -> np.ndarray:
        return self.distance + points @ self.axes[2]

    def project(self, points: np.ndarray) -> np.ndarray:
        scale = self.size / self.metres * self.distance / np.maximum(self.depth(points), 0.2 * self.distance)
        return self.size / 2 + (points @ self.axes[:2].T) * scale[..., None] * (self.squeeze, 1)


def draw_vehicle(camera: Camera, place: np.ndarray, angle: float, van: bool, rng: np.random.Generator) -> np.ndarray:
    """A float RGBA layer of the whole image."""
    length, width = rng.uniform(4.9, 6) if van else rng.uniform(3.8, 4.7), rng.uniform(1.7, 2 if van else 1.85)
    waist, top = (1.2, rng.uniform(1.9, 2.5)) if van else (0.9, rng.uniform(1.4, 1.65))
    boot, bonnet = (0.0, 0.14) if van else (rng.choice([0.03, 0.15]), 0.25)
    rear_slope = 0.01 if van else 0.12
    turn = np.array([(np.cos(angle), np.sin(angle), 0), (-np.sin(angle), np.cos(angle), 0), (0, 0, 1)])

    def ring(back: float, front: float, breadth: float, height: float) -> np.ndarray:
        """Eight corners, anticlockwise; `back` and `front` are shares of the length from either end."""
        x0, x1, y = (back - 0.5) * length, (0.5 - front) * length, breadth * width / 2
        side = [(x0, -0.75 * y), (x0 + 0.2, -y), (x1 - 0.25, -y), (x1, -0.7 * y)]
        corners = [*side, *((along, -across) for along, across in reversed(side))]
        return np.column_stack([corners, np.full(8, height)]) @ turn + place

    paint = np.array(_PAINTS[0] if van and rng.random() < 0.6 else pick(_PAINTS, rng)) * rng.uniform(0.85, 1.1)
    glass, tyres = rng.uniform(20, 75) * np.array([0.9, 1, 1.15]), np.full(3, 22)
    solids: list[tuple[np.ndarray, ...]] = [
        (ring(0.08, 0.08, 0.98, 0), ring(0.08, 0.08, 0.98, 0.3), tyres, tyres),
        (ring(0, 0, 1, 0.3), ring(0.02, 0.03, 0.97, waist), paint, paint),
        (ring(boot + 0.02, bonnet, 0.92, waist), ring(boot + rear_slope, bonnet + 0.15, 0.74, top), glass, paint),
    ]
    return _rendered(camera, solids, rng)


def _rendered(camera: Camera, solids: list[tuple[np.ndarray, ...]], rng: np.random.Generator) -> np.ndarray:
    """Each solid is its lower and upper ring, and the colours of its sides and its top."""
    layer = np.zeros((_FINER * camera.size, _FINER * camera.size, 4), np.uint8)
    for lower, upper, sides, lid in solids:
        faces = [np.array([lower[at - 1], lower[at], upper[at], upper[at - 1]]) for at in range(len(lower))]
        faces.sort(key=lambda face: -camera.depth(face).mean())
        for face in faces:
            corners = (_FINER * camera.project(face)).round().astype(np.int32)
            cv2.fillPoly(layer, [corners], (*(sides * rng.uniform(0.55, 1)), 255))
        corners = (_FINER * camera.project(upper)).round().astype(np.int32)
        cv2.fillPoly(layer, [corners], (*(lid + rng.uniform(0, 30)), 255))
        if lid is not sides:  # the pillars between the windows
            for ends in np.stack([lower, upper], axis=1)[[1, 2, 5, 6]]:
                cv2.polylines(layer, [(_FINER * camera.project(ends)).round().astype(np.int32)], False, (*lid, 255))
    small = cv2.resize(layer, (camera.size, camera.size), interpolation=cv2.INTER_AREA).astype(np.float32)
    small[..., 3] /= 255
    small[..., :3] /= np.maximum(small[..., 3:], 0.01)
    return small
