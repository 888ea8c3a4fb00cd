"""Small files that hold large pictures, each read by a process whose address space is capped."""

import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tifffile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

SIDE = 5000
SPARE = 64 * 2**20
READER = """
import resource, sys
import imagecodecs, psutil, tifffile
from tabcap import InputError
from tabcap.images import read_resized

imagecodecs.png_decode, imagecodecs.deflate_decode  # loaded on first use
cap = psutil.Process().memory_info().vms + int(sys.argv[2])
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    print(read_resized([sys.argv[1]], 224, ["image"])[0][1])
except InputError as error:
    print(error.code, error.message)
"""


def read_within(path, allowance):
    command = [sys.executable, "-c", READER, path, str(allowance + SPARE)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def black_png(path, width, height, bits, channels):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", width, height, bits, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(bytes(height * (1 + -(-width * channels * bits // 8))), 1)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND"))
    return path


@pytest.mark.parametrize("size", [(1, 30_000_000), (60_000_000, 1)])
def test_a_thread_of_pixels_is_refused_by_its_side(size, tmp_path):
    answer = read_within(black_png(tmp_path / "thread.png", *size, 1, 1), 0)
    assert answer.startswith("image_too_large") and "65,535 pixels a side" in answer


@pytest.mark.parametrize(("bits", "channels"), [(8, 1), (16, 1), (8, 3), (16, 3)])
def test_a_picture_is_read_in_three_times_its_own_pixels(bits, channels, tmp_path):
    path = black_png(tmp_path / "large.png", SIDE, SIDE, bits, channels)
    assert read_within(path, 3 * SIDE**2 * channels * bits // 8) == f"({SIDE}, {SIDE})\n"


def test_only_three_of_a_tiffs_many_bands_are_held(tmp_path):
    tile, path = zlib.compress(bytes(256 * 256 * 60 * 2), 1), tmp_path / "cube.tif"
    options = {"tile": (256, 256), "compression": "zlib", "planarconfig": "contig", "photometric": "minisblack"}
    tifffile.imwrite(path, iter([tile] * 64), shape=(2048, 2048, 60), dtype=np.uint16, **options)
    assert read_within(path, 3 * 2048**2 * 3 * 2) == "(2048, 2048)\n"


@pytest.mark.parametrize(
    ("dtype", "claims", "cause"),
    [
        (np.uint8, {"TileWidth": 32768, "TileLength": 32768}, "tiles of 32768×32768"),
        (np.float64, {"ImageWidth": 11_000, "ImageLength": 11_000}, "1 GiB once decoded"),
    ],
)
def test_a_tiff_is_refused_by_what_its_header_claims(dtype, claims, cause, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", np.zeros((16, 16, 3), dtype), tile=(16, 16), photometric="rgb")
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag, value in claims.items():
            file.pages.first.tags[tag].overwrite(value)
    answer = read_within(path, 0)
    assert answer.startswith("image_too_large") and cause in answer
