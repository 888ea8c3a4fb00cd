import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from tabcap import InputError
from tabcap.images import image_size, read_image, resize

PIXELS = np.kron(
    np.array([[[250, 10, 10], [10, 250, 10], [10, 10, 250]], [[0] * 3, [128] * 3, [255] * 3]]), np.ones((16, 16, 1))
).astype(np.uint8)
GREY = PIXELS[..., 1]


def saved(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("RGB", "WEBP"),
        ("RGB", "TIFF"),
        ("RGB", "BMP"),
    ],
)
def test_colour_files_give_the_same_pixels(mode, kind):
    image = Image.fromarray(PIXELS).convert(mode, palette=Image.Palette.ADAPTIVE)
    options = {"JPEG": {"quality": 100, "subsampling": 0}, "WEBP": {"lossless": True}}.get(kind, {})
    np.testing.assert_allclose(read_image(saved(image, kind, **options)), PIXELS, atol=3)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (GREY, "PNG"),
        (GREY * np.uint16(257), "PNG"),
        (GREY * np.uint16(257), "TIFF"),
        (GREY.astype(np.uint16) * 16, "PNG"),
        (GREY / np.float32(255), "TIFF"),
    ],
)
def test_grey_files_of_any_depth_keep_their_tones(values, kind):
    np.testing.assert_array_equal(read_image(saved(Image.fromarray(values), kind)), np.dstack([GREY] * 3))


def test_a_lossy_or_animated_webp_is_what_pillow_shows():
    first, second = Image.fromarray(PIXELS), Image.fromarray(255 - PIXELS)
    for data in (saved(first, "WEBP"), saved(first, "WEBP", save_all=True, append_images=[second])):
        np.testing.assert_array_equal(read_image(data), Image.open(io.BytesIO(data)).convert("RGB"))


def test_a_hot_pixel_does_not_darken_the_rest_of_a_12_bit_picture():
    values, expected = GREY.astype(np.uint16) * 16, GREY.copy()
    values[0, 0], expected[0, 0] = 65535, 255
    np.testing.assert_array_equal(read_image(values)[..., 0], expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_photograph_taken_sideways_is_read_upright(kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # the viewer must turn it a quarter clockwise
    data = saved(Image.fromarray(np.rot90(PIXELS)), kind, exif=exif)
    assert image_size(data) == (48, 32)
    np.testing.assert_allclose(read_image(data)[8::16, 8::16], PIXELS[8::16, 8::16], atol=12)


def declared(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    real = saved(Image.fromarray(PIXELS), "PNG")
    return real[:12] + header + struct.pack(">I", zlib.crc32(header)) + real[33:]


@pytest.mark.parametrize(
    ("source", "code", "cause"),
    [
        (b"", "unreadable_image", "empty"),
        (b"not a picture", "unreadable_image", "JPEG, PNG"),
        (saved(Image.fromarray(PIXELS), "PPM"), "unreadable_image", "JPEG, PNG"),
        (saved(Image.fromarray(PIXELS), "BMP")[:900], "unreadable_image", "truncated"),
        (declared(12_000, 12_000), "image_too_large", "12000×12000"),
        (declared(90_000, 90_000), "image_too_large", "megapixels"),
        ("nowhere/0412.jpg", "missing_image", "nowhere/0412.jpg"),
        (np.zeros((3, 20, 20), np.uint8), "unreadable_image", "height × width"),
        (np.full((20, 20, 3), 4000.0), "unreadable_image", "floats from 0 to 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_with_its_cause(source, code, cause):
    with pytest.raises(InputError, match=f"after image.*{cause}") as caught:
        read_image(source, "after image")
    assert caught.value.code == code


def test_resizing_is_pillows_bicubic_with_no_crop():
    expected = Image.fromarray(PIXELS).resize((20, 20), Image.BICUBIC)
    np.testing.assert_array_equal(resize(PIXELS, 20), np.asarray(expected))
