"""Small labelled folders, drawn so that what changed can be read from the pixels: objects are pure red."""

import numpy as np
from PIL import Image

SIDE = 128


def ground(seed):
    coarse = np.random.default_rng(seed).integers(60, 140, (4, 4, 1), dtype=np.uint8).repeat(3, axis=2)
    return np.array(Image.fromarray(coarse).resize((SIDE, SIDE), Image.BICUBIC))


def with_crate(pixels, x, y, value=7):
    pixels, mask = pixels.copy(), np.zeros((SIDE, SIDE), np.uint8)
    pixels[y : y + 30, x : x + 26], mask[y : y + 30, x : x + 26] = (255, 0, 0), value
    return pixels, mask


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def masked_folder(folder, count=14):
    """One camera's frames: a crate slides to the right, and is away in every fourth."""
    for index in range(count):
        pixels, mask = (
            with_crate(ground(0), 4 + 6 * index, 40) if index % 4 else (ground(0), np.zeros((SIDE, SIDE), np.uint8))
        )
        save(pixels, folder / "images" / f"frame{index}.png")
        save(mask, folder / "masks" / f"frame{index}.png")
    return folder


def change_folder(folder, count=8):
    for index in range(count):
        after, mask = with_crate(ground(index), *np.random.default_rng(index).integers(5, 90, 2), value=255)
        for name, pixels in (("A", ground(index)), ("B", after), ("label", mask)):
            save(pixels, folder / name / f"{index}.png")
    return folder
