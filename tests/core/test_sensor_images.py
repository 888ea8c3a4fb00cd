"""Deep, float, many-band and transparent pictures. GDAL writes the files, as it does for those who have them."""

import io
import warnings

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.enums import ColorInterp

from tabcap import InputError
from tabcap.images import image_size, is_plain, read_image, read_pair, read_resized, resize, series_stretch

SCENE = np.random.default_rng(0).integers(1, 256, (40, 56, 3), dtype=np.uint8)
COUNTS = SCENE.astype(np.uint16)
CORNER = np.zeros(SCENE.shape[:2], bool)
CORNER[:15, :20] = True


def gdal(values, driver="GTiff", mask=None, declared=(), **options):
    bands = np.atleast_3d(values).transpose(2, 0, 1)
    count, height, width = bands.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.MemoryFile() as memory,
    ):
        with memory.open(driver, width, height, count, dtype=bands.dtype, **options) as file:
            for name, value in dict(declared).items():
                setattr(file, name, value)
            file.write(bands)
            if mask is not None:
                file.write_mask(mask)
        return memory.read()


def pillow(pixels, kind="PNG", **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def rgba(pixels, hidden):
    return np.dstack([pixels, np.where(hidden, 0, 255).astype(pixels.dtype)])


TILED = {"tiled": True, "blockxsize": 16, "blockysize": 16}
BGRN = np.dstack([COUNTS[..., ::-1], COUNTS[..., :1] // 2])
TWINS = {
    "10 bits": gdal(COUNTS * 4, photometric="RGB"),
    "11 bits, LZW with a predictor": gdal(COUNTS * 8, compress="lzw", predictor=2),
    "12 bits, packed": gdal(COUNTS * 16, nbits=12),
    "14 bits, in planes of tiles": gdal(COUNTS * 64, interleave="band", compress="zstd", **TILED),
    "16 bits, BigTIFF, big-endian": gdal(COUNTS * 257, bigtiff="yes", endianness="big"),
    "8 bits in 16": gdal(COUNTS),
    "signed": gdal(COUNTS.astype(np.int16) * 4),
    "10 bits in a PNG": gdal(COUNTS * 4, "PNG"),
    "reflectance": gdal(SCENE / np.float32(255), compress="deflate", predictor=3),
    "doubles up to 255": gdal(SCENE.astype(np.float64)),
    "8 bits, not marked as colour": gdal(SCENE, photometric="MINISBLACK"),
    "8 bits, five bands": gdal(np.dstack([SCENE, SCENE[..., :2] * 0]), photometric="MINISBLACK"),
    "described bands": gdal(BGRN, declared={"descriptions": ("B02", "B03", "B04", "B08")}),
    "interpreted bands": gdal(
        BGRN, declared={"colorinterp": [ColorInterp[name] for name in ("blue", "green", "red", "undefined")]}
    ),
    "a declared offset": gdal(COUNTS * 10 + 1000, declared={"scales": [1 / 2550] * 3, "offsets": [-1000 / 2550] * 3}),
    "an array of counts": COUNTS.astype(np.int64) * 4,
}


@pytest.mark.parametrize("kind", TWINS)
def test_sensor_files_give_the_pixels_of_their_8_bit_twin(kind):
    assert image_size(TWINS[kind]) == (56, 40)
    np.testing.assert_array_equal(read_image(TWINS[kind]), SCENE)


@given(offset=st.integers(1000, 60_000), gain=st.integers(1, 3), warmth=st.integers(0, 100), floats=st.booleans())
def test_thermal_frames_share_a_stretch_that_uses_the_tones(offset, gain, warmth, floats):
    cold = offset + gain * COUNTS[..., 0]
    warm = np.where(CORNER, cold + warmth, cold)
    before, after = read_pair(*(gdal(frame / np.float32(100) if floats else frame) for frame in (cold, warm)))
    np.testing.assert_array_equal(before[~CORNER], after[~CORNER])
    assert np.ptp(np.stack([before, after])) >= 127
    assert np.corrcoef(after[..., 0].ravel(), warm.ravel())[0, 1] > 0.999


def test_the_noise_of_a_flat_scene_stays_faint():
    assert np.ptp(read_image(30_000 + COUNTS[..., 0] % 8)) <= 8


@pytest.mark.parametrize("fill", [0, -9999, np.finfo(np.float32).min])
def test_a_border_that_is_not_declared_does_not_flatten_the_picture(fill):
    kelvin = np.where(CORNER, fill, 280 + SCENE[..., 0] / 10).astype(np.float32)
    np.testing.assert_allclose(read_image(gdal(kelvin))[~CORNER, 0], SCENE[~CORNER, 0], atol=2)


@pytest.mark.parametrize("other", [SCENE, gdal(SCENE / np.float32(255))], ids=["8 bits", "reflectance"])
def test_images_in_different_units_each_keep_their_own(other):
    np.testing.assert_array_equal(read_pair(gdal(COUNTS * 16), other), [SCENE, SCENE])


def test_a_series_has_one_stretch_whatever_is_damaged(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(4)]
    for index, path in enumerate(paths):
        path.write_bytes(pillow(np.where(CORNER, 3900 + 200 * index, 3500 + COUNTS[..., 0]).astype(np.uint16)))
    paths[1].write_bytes(b"")
    first, last = (read_image(path, stretch=series_stretch(paths)) for path in (paths[0], paths[-1]))
    np.testing.assert_array_equal(first[~CORNER], last[~CORNER])
    assert last[0, 0, 0] - first[0, 0, 0] > 100


OTHER = np.where(CORNER[..., None], 255 - SCENE, SCENE)
HIDING = {
    "PNG": pillow(rgba(OTHER, CORNER)),
    "WebP": pillow(rgba(OTHER, CORNER), "WEBP", lossless=True, exact=True),
    "TIFF": pillow(rgba(OTHER, CORNER), "TIFF"),
    "16-bit PNG": gdal(rgba(OTHER.astype(np.uint16) * 257, CORNER), "PNG"),
    "16-bit TIFF": gdal(rgba(OTHER.astype(np.uint16) * 4, CORNER), photometric="RGB", alpha="yes"),
    "a colour key": pillow(np.where(CORNER[..., None], np.uint8([9, 0, 9]), SCENE), transparency=(9, 0, 9)),
    "a mask": gdal(OTHER, mask=~CORNER),
    "no data": gdal(np.where(CORNER[..., None], 60_000, COUNTS * 4).astype(np.uint16), nodata=60_000),
    "NaN": gdal(np.where(CORNER[..., None], np.nan, SCENE / 255)),
    "an array": rgba(OTHER, CORNER),
}


@pytest.mark.parametrize("kind", HIDING)
def test_what_either_image_hides_is_black_in_both(kind):
    shown = SCENE * ~CORNER[..., None]
    assert not is_plain(HIDING[kind])
    np.testing.assert_array_equal(read_image(HIDING[kind]), shown)
    np.testing.assert_array_equal(read_pair(SCENE, HIDING[kind]), [shown, shown])
    larger, _ = read_pair(SCENE.repeat(2, 0).repeat(2, 1), HIDING[kind])
    np.testing.assert_array_equal(larger[::2, ::2], shown)


def test_a_pixel_that_shows_at_all_keeps_its_colour():
    np.testing.assert_array_equal(read_image(pillow(np.dstack([SCENE, np.ones_like(CORNER, np.uint8)]))), SCENE)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_deep_picture_is_turned_as_an_ordinary_one_is(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    deep, twin = pillow(COUNTS[..., 0] * 16, kind, exif=exif), pillow(SCENE[..., 0], "PNG", exif=exif)
    assert image_size(deep) == image_size(twin)
    np.testing.assert_array_equal(read_image(deep), read_image(twin))


def test_reading_at_the_models_size_equals_reading_and_resizing():
    pair = gdal(29_000 + COUNTS[..., 0]), HIDING["PNG"]
    for (pixels, size), whole in zip(read_resized(pair, 24), read_pair(*pair), strict=True):
        assert size == (56, 40)
        np.testing.assert_array_equal(pixels, resize(whole, 24))


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (gdal(np.dstack([COUNTS] * 3)), "which of its 9 bands.*--bands"),
        (rgba(SCENE, np.ones_like(CORNER)), "every pixel is transparent"),
        (gdal(COUNTS.astype(np.complex64)), "complex64"),
        (gdal(COUNTS, compress="lerc"), "3 uint16 bands in LERC"),
        (gdal(COUNTS)[:5000], "cut short"),
        (pillow(SCENE, "JPEG")[:30], "damaged JPEG|runcated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pair_that_cannot_be_compared_is_refused_with_its_cause(after, cause):
    with pytest.raises(InputError, match=f"after image.*({cause})"):
        read_pair(SCENE, after)
