"""Satellite products as they are downloaded, which band is which, and changes that only the spectrum shows."""

import shutil
import tracemalloc
import zipfile
from contextlib import ExitStack

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from PIL import Image

import needs
from difference import ground
from jobs import NORTH, UTM, WEST, write_raster
from rasters import codes, compare, features, properties, summary_of
from tabcap import SetupError
from tabcap_clients.jobs.land.prepare.stack import open_stack
from tabcap_clients.jobs.land.scene import Inputs

SIDE = 192
BURN, CLOUD, SHADOW = np.s_[40:80, 100:160], np.s_[120:160, 20:80], np.s_[130:170, 120:180]
SENTINEL = {"B02": 10, "B03": 10, "B04": 10, "B08": 10, "B11": 20, "B12": 20}
OFFSETS = "".join(f'<BOA_ADD_OFFSET band_id="{id}">-1000</BOA_ADD_OFFSET>' for id in range(13))
METADATA = """<n1:Level-2A_User_Product xmlns:n1="urn:psd"><n1:General_Info>
<Product_Info><PRODUCT_START_TIME>{day}T10:50:19.024Z</PRODUCT_START_TIME></Product_Info>
<Product_Image_Characteristics><QUANTIFICATION_VALUES_LIST>
<BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE></QUANTIFICATION_VALUES_LIST>
<BOA_ADD_OFFSET_VALUES_LIST>{offsets}</BOA_ADD_OFFSET_VALUES_LIST>
</Product_Image_Characteristics></n1:General_Info></n1:Level-2A_User_Product>"""


def reflectance(seed, eventful=False):
    """Blue, green, red, near and two short-wave infrareds. The burn shows only in the last three."""
    values = np.dstack([ground(SIDE, SIDE, 1), ground(SIDE, SIDE, 2)]).transpose(2, 0, 1) / 500
    values += np.random.default_rng(seed).normal(0, 0.002, values.shape)
    if eventful:
        values[3:, *BURN] += np.reshape([-0.05, 0.15, 0.2], (3, 1, 1))
        values[:, *CLOUD], values[:, *SHADOW] = 0.8, 0.02
    return values


def flags(clear, cloud, shadow, eventful, dtype):
    values = np.full((SIDE, SIDE), clear, dtype)
    if eventful:
        values[CLOUD], values[SHADOW] = cloud, shadow
    return values


def write_sentinel(folder, day, baseline, eventful=False):
    stamp, offset = f"{day.replace('-', '')}T105019", 1000 * (baseline >= "N0400")
    product = folder / f"S2B_MSIL2A_{stamp}_{baseline}_R051_T14RPU_20240101T000000.SAFE"
    numbers = np.rint(reflectance(len(baseline) + offset, eventful) * 10_000 + offset).astype(np.uint16)
    layers = [*zip(SENTINEL, SENTINEL.values(), numbers, strict=True), ("B04", 20, numbers[2])]
    for band, metres, values in [*layers, ("SCL", 20, flags(4, 9, 3, eventful, np.uint8)), ("AOT", 10, numbers[0] * 0)]:
        path = product / f"GRANULE/L2A_T14RPU_A000001_{stamp}/IMG_DATA/R{metres}m/T14RPU_{stamp}_{band}_{metres}m.jp2"
        path.parent.mkdir(parents=True, exist_ok=True)
        values, place = values[:: metres // 10, :: metres // 10], rasterio.Affine(metres, 0, WEST, 0, -metres, NORTH)
        lossless = {"reversible": "YES", "quality": 100}
        with rasterio.open(path, "w", "JP2OpenJPEG", *values.shape, 1, UTM, place, values.dtype, **lossless) as file:
            file.write(values, 1)
    (product / "MTD_MSIL2A.xml").write_text(METADATA.format(day=day, offsets=OFFSETS * bool(offset)))
    return product


def write_landsat(folder, sensor, day, eventful=False, level="L2SP"):
    scene = f"{sensor}_{level}_027039_{day}_20240101_02_T1"
    (folder / scene).mkdir()
    values, numbers = reflectance(int(day), eventful), (1, 2, 3, 4, 5, 7) if sensor == "LE07" else (2, 3, 4, 5, 6, 7)
    # Level 1 is not yet divided by the sine of the sun's elevation.
    stored = (values + 0.2) / 2.75e-5 if level == "L2SP" else (values * 0.5 + 0.1) / 2e-5
    for number, band in zip(numbers, np.rint(stored).astype(np.uint16), strict=True):
        write_raster(folder / scene / f"{scene}{'_SR' * (level == 'L2SP')}_B{number}.TIF", band, resolution=30)
    write_raster(
        folder / scene / f"{scene}_QA_PIXEL.TIF", flags(21824, 22280, 23888, eventful, np.uint16), resolution=30
    )
    write_raster(folder / scene / f"{scene}_ST_B10.TIF", np.full((SIDE, SIDE), 44_000, np.uint16), resolution=30)
    lines = [f"REFLECTANCE_MULT_BAND_{n} = 2.0000E-05\nREFLECTANCE_ADD_BAND_{n} = -0.100000\n" for n in numbers]
    (folder / scene / f"{scene}_MTL.txt").write_text("SUN_ELEVATION = 30.00000000\n" + "".join(lines))
    return folder / scene


def assert_only_the_burn_is_found(folder, dates):
    assert properties(folder, "box", "from_date", "to_date") == [(pytest.approx([100, 40, 160, 80], abs=2), *dates)]
    assert (codes(folder)[CLOUD] == 255).all()
    assert (codes(folder)[SHADOW] == 255).all()
    assert summary_of(folder)["cloud_share"] == pytest.approx(2 * 46 * 66 / SIDE**2, abs=0.002)


def opened(*dates):
    """The stack of two dates, and how far apart their pictures are."""
    with ExitStack() as files:
        stack = open_stack(Inputs(names=list(map(str, dates)), align=False, clouds=False), files)
    return stack, np.median(stack.overview.pictures[1].astype(int) - stack.overview.pictures[0])


@pytest.fixture(scope="module")
def sentinels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentinel")
    return write_sentinel(folder, "2021-08-29", "N0301"), write_sentinel(folder, "2022-08-24", "N0400", eventful=True)


def test_a_change_between_sentinel_2_products_is_found_around_their_clouds(tmp_path, sentinels):
    compare(tmp_path, *sentinels)
    assert_only_the_burn_is_found(tmp_path, ("2021-08-29", "2022-08-24"))


@pytest.mark.parametrize("form", ["folder", "zip", "metadata file", "inner folder"])
def test_sentinel_2_products_are_read_with_their_offset_and_cloud_mask(tmp_path, sentinels, form):
    first, second = sentinels
    given = {
        "folder": lambda: second,
        "zip": lambda: shutil.make_archive(str(tmp_path / "download"), "zip", second.parent, second.name),
        "metadata file": lambda: second / "MTD_MSIL2A.xml",
        "inner folder": lambda: next(second.glob("GRANULE/*/IMG_DATA/R10m")),
    }[form]()
    stack, gap = opened(first, given)
    assert (gap, stack.labels, stack.warnings) == (0, ["2021-08-29", "2022-08-24"], [])
    assert stack.selection.picture_titles == "B04 (red), B03 (green), B02 (blue)"
    assert stack.overview.masked_clouds[0][CLOUD].all()


@pytest.mark.parametrize(("level", "packed"), [("L2SP", False), ("L2SP", True), ("L1TP", False)])
def test_landsat_7_and_8_are_compared_by_colour_and_not_by_number(tmp_path, level, packed):
    first, second = (
        write_landsat(tmp_path, "LE07", "20020829"),
        write_landsat(tmp_path, "LC08", "20170829", True, level),
    )
    second = shutil.make_archive(str(second), "tar", second) if packed else second
    compare(tmp_path, first, second)
    assert_only_the_burn_is_found(tmp_path, ("2002-08-29", "2017-08-29"))
    assert opened(first, second)[1] == 0
    assert summary_of(tmp_path)["bands"] == "B3 (red), B2 (green), B1 (blue) and B4 (red), B3 (green), B2 (blue)"


def write_bands(folder, *names):
    folder.mkdir()
    for name, values in zip(names, reflectance(0), strict=False):
        step = 2 if name.endswith("20m") else 1
        write_raster(folder / f"{name}.tif", (values[::step, ::step] * 1e4).astype(np.uint16), resolution=10 * step)
    return folder


def test_the_finest_of_a_repeated_band_is_used_and_one_picture_twice_has_no_change(tmp_path):
    names = [f"T14RPU_{band}_10m" for band in ("B02", "B03", "B04", "B08")] + ["T14RPU_B02_20m", "T14RPU_B04_20m"]
    compare(tmp_path, write_bands(tmp_path / "a", *names), write_bands(tmp_path / "b", *names[:4]))
    assert (features(tmp_path), codes(tmp_path).shape) == ([], (SIDE, SIDE))
    assert summary_of(tmp_path)["bands"] == "B04 (red), B03 (green), B02 (blue)"


@pytest.mark.parametrize("other", ["CLD_20m", "snow_probability", "something_else", "nir08_20m", "nir08", "rededge1"])
def test_what_lies_beside_the_bands_is_not_compared_with_them(tmp_path, other):
    names = ["blue", "green", "red", "nir", other]
    stack, _ = opened(write_bands(tmp_path / "a", *names), write_bands(tmp_path / "b", *names))
    assert [band.name for band in stack.selection.spectra[0]] == names[:4]


@pytest.mark.parametrize(("held", "declared"), [(1000, False), (0, True), (1000, True), (0, False)])
def test_loose_sentinel_2_bands_get_the_offset_that_their_numbers_hold(tmp_path, held, declared):
    for day, offset in (("20210829", 0), ("20240823", held)):
        (tmp_path / day).mkdir()
        for band, values in zip(("B02", "B03", "B04", "B08"), reflectance(0), strict=False):
            write_raster(tmp_path / day / f"T14RPU_{day}T105031_{band}.tif", np.uint16(values * 1e4 + offset), 10)
    if declared:
        (tmp_path / "20240823/MTD_MSIL2A.xml").write_text(METADATA.format(day="2024-08-23", offsets=OFFSETS))
    stack, gap = opened(tmp_path / "20210829", tmp_path / "20240823")
    assert (gap, ["offset" in warning for warning in stack.warnings]) == (0, [True] * (bool(held) != declared))


def test_a_long_list_of_landsat_bands_is_read_like_their_folder(tmp_path):
    folder = write_landsat(tmp_path, "LC08", "20170829")
    stack, gap = opened(folder, ",".join(map(str, sorted(folder.glob("*_SR_B?.TIF")))))
    assert (gap, len(stack.selection.roles)) == (0, 6)


def test_a_zip_whose_metadata_swells_is_refused_before_it_is_unpacked(tmp_path, sentinels):
    with zipfile.ZipFile(path := tmp_path / "swelling.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("S2B.SAFE/MTD_MSIL2A.xml", bytes(32 * 2**20))
    tracemalloc.start()
    with pytest.raises(SetupError, match=r"MTD_MSIL2A\.xml is over the limit of 4 MiB"):
        opened(path, sentinels[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


def test_unlike_bands_and_broken_downloads_are_refused_with_the_cause(tmp_path, sentinels):
    whole = write_bands(tmp_path / "whole", "B02", "B03", "B04", "B08")
    seven, eight = write_landsat(tmp_path, "LE07", "20020829"), write_landsat(tmp_path, "LC08", "20170829")
    (tmp_path / "cut.zip").write_bytes(b"PK\3\4" + bytes(99))
    for dates, options, cause in [
        ((whole, write_bands(tmp_path / "no-red", "B02", "B03", "B08")), {}, r"no-red has no B04 \(red\)"),
        ((write_bands(tmp_path / "blue", "B02"), whole), {}, r"blue has no B04 \(red\)"),
        ((whole, write_bands(tmp_path / "two", "may_B04", "june_B04", "B03", "B02")), {}, "several red bands"),
        ((seven, eight), {"bands": ["4", "3", "2"]}, r"number their bands differently: B4 \(red\).*B4 \(nir\)"),
        ((whole, tmp_path / "cut.zip"), {}, "cut.zip is damaged or was not downloaded whole"),
        ((whole, sentinels[0].parent), {}, "holds several Sentinel-2 products"),
    ]:
        with pytest.raises(SetupError, match=cause):
            compare(tmp_path, *dates, **options)


def test_the_changes_of_a_real_landsat_pair_are_found_from_the_spectrum(tmp_path):
    scene = needs.shared("data/rasters/landsat-taizhou")
    with rasterio.open(scene / "2003TM") as file:
        quarter = shapely.to_wkb([shapely.box(*file.window_bounds(((0, 200), (0, 200))))])
        pyogrio.raw.write(tmp_path / "a.gpkg", quarter, [], [], geometry_type="Polygon", crs=file.crs.to_wkt())
    compare(tmp_path, scene / "2000TM", scene / "2003TM", aoi=tmp_path / "a.gpkg")
    label = np.asarray(Image.open(scene / "label.png").convert("L"))[:200, :200]
    found = codes(tmp_path)[:200, :200] % 255 > 0
    assert 2 * (found & (label == 255)).sum() / (found[label != 128].sum() + (label == 255).sum()) >= 0.9
