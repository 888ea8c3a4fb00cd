"""Rasters as people have them: other grids, types, bands, gaps and damage."""

import json
import os
from contextlib import ExitStack

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio import warp
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from scipy import ndimage

import needs
from difference import ground, with_block
from jobs import NORTH, UTM, WEST, rows, table, write_raster
from rasters import BUILT, HOUSE, LAND, codes, compare, features, properties, summary_of
from tabcap import SetupError
from tabcap_clients.jobs.land.prepare.stack import open_stack
from tabcap_clients.jobs.land.scene import Inputs

HOUSE_IN_UTM = (WEST + 104, NORTH - 120, WEST + 120, NORTH - 104)
BLUR = 2.1  # metres, by which resampling widens a white roof


def assert_only_the_house_is_found(folder):
    (feature,) = features(folder)
    xs, ys = warp.transform("EPSG:4326", UTM, *zip(*feature["geometry"]["coordinates"][0], strict=True))
    assert (min(xs), min(ys), max(xs), max(ys)) == pytest.approx(HOUSE_IN_UTM, abs=BLUR)
    assert feature["properties"]["label"] == "a field has become a building"
    with rasterio.open(folder / "out/attention.tif") as attention:
        points = warp.transform(UTM, attention.crs, [WEST + 112, WEST + 150], [NORTH - 112, NORTH - 112])
        on_it, beside_it = attention.sample(zip(*points, strict=True))
    assert (on_it[0] > 0.5, beside_it[0]) == (True, 0)


def test_a_change_that_four_tiles_see_is_reported_once_in_its_place(tmp_path):
    assert compare(tmp_path, LAND, BUILT).counts == {"changed": 4, "unchanged": 2}
    assert_only_the_house_is_found(tmp_path)
    assert [change["box"] for row in rows(tmp_path / "out") for change in row["changes"]] == [list(HOUSE)]
    x, y = np.array(features(tmp_path)[0]["geometry"]["coordinates"][0]).T
    assert np.sum((x[1:] - x[:-1]) * (y[1:] + y[:-1])) < 0, "RFC 7946 wants the outer ring anticlockwise"
    with rasterio.open(tmp_path / "out/attention.tif") as attention, rasterio.open(tmp_path / "after.tif") as after:
        assert (attention.crs, attention.transform, attention.shape) == (after.crs, after.transform, after.shape)


def test_a_second_run_reuses_every_tile_and_gives_the_same_files(tmp_path):
    compare(tmp_path, LAND, BUILT)
    earlier = rows(tmp_path / "out"), features(tmp_path)
    assert compare(tmp_path, tmp_path / "before.tif", tmp_path / "after.tif").reused == 6
    assert (rows(tmp_path / "out"), features(tmp_path)) == earlier
    with pytest.raises(SetupError, match="tile was 256 and is now 128"):
        compare(tmp_path, tmp_path / "before.tif", tmp_path / "after.tif", tile=128)


@pytest.mark.parametrize(("crs", "side"), [("EPSG:4326", 0), ("EPSG:4326", 1), ("EPSG:3857", 0), ("EPSG:32615", 1)])
def test_rasters_in_different_crss_are_aligned(tmp_path, crs, side):
    transform, width, height = warp.calculate_default_transform(
        UTM, crs, 640, 448, WEST, NORTH - 224, WEST + 320, NORTH
    )
    dates, moved = [LAND, BUILT], np.zeros((3, height, width), np.uint8)
    own = rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH)
    warp.reproject(dates[side].transpose(2, 0, 1), moved, own, src_crs=UTM, dst_transform=transform, dst_crs=crs)
    dates[side] = write_raster(tmp_path / "moved.tif", moved.transpose(1, 2, 0), crs=crs, transform=transform, nodata=0)
    compare(tmp_path, *dates)
    assert_only_the_house_is_found(tmp_path)


def test_rasters_of_other_resolution_and_extent_are_compared_on_their_overlap(tmp_path):
    coarse = np.asarray(Image.fromarray(LAND[64:, 96:]).reduce(2))
    before = write_raster(tmp_path / "coarse.tif", coarse, resolution=1, corner=(WEST + 48, NORTH - 32))
    compare(tmp_path, before, BUILT[:, :512], tile=128)
    assert_only_the_house_is_found(tmp_path)
    with rasterio.open(tmp_path / "out/attention.tif") as attention:
        assert (tuple(attention.bounds), attention.res) == ((WEST + 48, NORTH - 224, WEST + 256, NORTH - 32), (1, 1))


def test_a_raster_placed_by_control_points_is_aligned(tmp_path):
    corners = [(0, 0), (0, 640), (448, 0), (448, 640)]
    points = [GroundControlPoint(row, column, WEST + column / 2, NORTH - row / 2) for row, column in corners]
    compare(tmp_path, write_raster(tmp_path / "scan.tif", LAND, transform=None, gcps=points), BUILT)
    assert_only_the_house_is_found(tmp_path)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (LAND.astype(np.uint16) * 40, BUILT.astype(np.uint16) * 40),
        (LAND.astype(np.float32) / 900 - 0.1, BUILT.astype(np.float32) / 900 - 0.1),
        (LAND, BUILT.astype(np.uint16) * 257),
        (LAND[..., 0], BUILT[..., 0]),
    ],
    ids=["16-bit", "float", "8-bit and 16-bit", "grey"],
)
def test_any_pixel_type_gives_the_same_change(tmp_path, before, after):
    compare(tmp_path, before, after)
    assert_only_the_house_is_found(tmp_path)


def test_a_picture_with_a_palette_is_compared_in_its_colours(tmp_path):
    for name, pixels in (("a.tif", LAND), ("b.tif", BUILT)):
        with rasterio.open(write_raster(tmp_path / name, 255 - pixels[..., 0]), "r+") as raster:
            raster.write_colormap(1, {index: (255 - index,) * 3 for index in range(256)})
    compare(tmp_path, tmp_path / "a.tif", tmp_path / "b.tif", align=False)
    assert_only_the_house_is_found(tmp_path)


def test_a_large_bright_change_does_not_shift_the_stretch_of_the_rest(tmp_path):
    land = LAND.astype(np.uint16) * 10
    compare(tmp_path, land, with_block(land, (0, 0, 128, 448), level=4000))
    assert [feature["properties"]["box"] for feature in features(tmp_path)] == [[0, 0, 128, 448]]


def test_declared_scale_and_offset_are_applied(tmp_path):
    after = write_raster(tmp_path / "scaled.tif", BUILT.astype(np.uint16) * 20 + 1000)
    with rasterio.open(after, "r+") as raster:
        raster.scales, raster.offsets = [1e-4] * 3, [-0.1] * 3
    compare(tmp_path, LAND.astype(np.float32) * 20e-4, after)
    assert_only_the_house_is_found(tmp_path)


@pytest.mark.parametrize(("bands", "changes"), [((), 0), (("B08", "B04", "B03"), 1), (("8",), 1), (("4", "3", "2"), 0)])
def test_bands_are_chosen_among_one_file_for_each(tmp_path, bands, changes):
    for date, infrared in (("may", LAND), ("june", BUILT)):
        (tmp_path / date).mkdir()
        for name, pixels in (("B02", LAND), ("B03", LAND), ("B04", LAND), ("B08", infrared)):
            write_raster(tmp_path / date / f"T14_{name}_10m.tif", pixels[..., 0].astype(np.uint16))
    assert compare(tmp_path, tmp_path / "may", tmp_path / "june", bands=bands).warnings == []
    assert len(features(tmp_path)) == changes


@pytest.mark.parametrize("marked_by", ["value", "nan", "alpha", "nothing"])
def test_no_data_is_reported_as_such_and_its_edge_is_no_change(tmp_path, marked_by):
    gap = np.add.outer(np.arange(448) // 8, np.arange(640)) > 380
    before, after, profile = LAND, np.where(gap[..., None], 0, BUILT), {}
    if marked_by == "value":
        profile = {"nodata": 0}
    elif marked_by == "nan":
        before, after = LAND.astype(np.float32), np.where(gap[..., None], np.nan, BUILT).astype(np.float32)
    elif marked_by == "alpha":
        after, profile = np.dstack([np.where(gap[..., None], 9, BUILT), ~gap * np.uint8(255)]), {"alpha": "yes"}
    summary = compare(tmp_path, before, write_raster(tmp_path / "gap.tif", after, **profile))
    assert_only_the_house_is_found(tmp_path)
    assert [(row["status"], row["caption"], row["changed"]) for row in table(tmp_path / "out")][2::3] == [
        ("no_data", "no data", "")
    ] * 2
    assert rows(tmp_path / "out")[1]["warnings"][0]["code"] == "partly_no_data"
    assert bool(summary.warnings) == (marked_by == "nothing")
    with rasterio.open(tmp_path / "out/attention.tif") as attention:
        assert np.array_equal(attention.read_masks(1) == 0, gap)


def test_a_tile_that_is_mostly_missing_does_not_vouch_for_no_change(tmp_path):
    after = write_raster(tmp_path / "gap.tif", with_block(LAND, (256, 0, 640, 448), level=0), nodata=0)
    assert compare(tmp_path, LAND, after).headline == "No change found in the 40% that has data"
    assert [(row["status"], row["no_data"]) for row in rows(tmp_path / "out")[:3]] == [
        ("unchanged", 0), ("no_data", 0.75), ("no_data", 1),
    ]  # fmt: skip
    assert features(tmp_path) == []


def test_scattered_missing_pixels_do_not_hide_a_change(tmp_path):
    speckled = np.where(np.random.default_rng(0).random((448, 640, 1)) < 0.2, 0, BUILT)
    compare(tmp_path, LAND, write_raster(tmp_path / "speckled.tif", speckled, nodata=0))
    assert [feature["properties"]["box"] for feature in features(tmp_path)] == [list(HOUSE)]


@pytest.mark.parametrize("side", [0, 1])
def test_a_download_that_was_cut_short_fails_only_its_missing_tiles(tmp_path, side):
    paths = [write_raster(tmp_path / name, pixels) for name, pixels in (("a.tif", LAND), ("b.tif", BUILT))]
    paths[side].write_bytes(paths[side].read_bytes()[: 3 * 640 * 300])
    assert compare(tmp_path, *paths).counts == {"changed": 2, "unchanged": 1, "error": 3}
    assert_only_the_house_is_found(tmp_path)


def test_longitudes_past_180_are_written_as_western(tmp_path):
    place = {"resolution": 5e-6, "corner": (262, 30), "crs": "EPSG:4326"}
    compare(tmp_path, write_raster(tmp_path / "a.tif", LAND, **place), write_raster(tmp_path / "b.tif", BUILT, **place))
    assert features(tmp_path)[0]["geometry"]["coordinates"][0][0] == pytest.approx([-98, 30], abs=0.002)


def test_an_8_bit_and_an_11_bit_date_earn_a_warning(tmp_path):
    (warning,) = compare(tmp_path, LAND, LAND.astype(np.uint16) * 8).warnings
    assert warning.startswith("one date is 8 times as bright")


def test_a_damaged_block_fails_only_the_tiles_that_hold_it(tmp_path):
    after = write_raster(tmp_path / "damaged.tif", BUILT, tiled=True, blockxsize=64, blockysize=64, compress="deflate")
    with rasterio.open(after) as raster:
        offset = int(raster.get_tag_item("BLOCK_OFFSET_9_0", "TIFF", 1))
    with after.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(200))
    compare(tmp_path, LAND, after)
    assert [row["id"] for row in rows(tmp_path / "out") if "error" in row] == ["tile-r1-c3"]
    assert_only_the_house_is_found(tmp_path)


def test_plain_images_are_tiled_in_pixels_even_when_narrower_than_a_tile(tmp_path):
    for name, pixels in (("before.png", LAND), ("after.png", BUILT)):
        Image.fromarray(pixels[144:244]).save(tmp_path / name)
    compare(tmp_path, tmp_path / "before.png", tmp_path / "after.png")
    (feature,) = features(tmp_path)
    assert {tuple(point) for point in feature["geometry"]["coordinates"][0]} == {
        (208, 64),
        (240, 64),
        (240, 96),
        (208, 96),
    }
    assert {row["no_data"] for row in rows(tmp_path / "out")} == {0}


def test_rasters_that_cannot_be_compared_are_refused_with_the_cause(tmp_path):
    Image.fromarray(LAND).save(tmp_path / "plain.png")
    Image.fromarray(LAND[:300]).save(tmp_path / "short.png")
    elsewhere = write_raster(tmp_path / "paris.tif", LAND, resolution=1e-5, corner=(2.35, 48.86), crs="EPSG:4326")
    (tmp_path / "sheets").mkdir()
    for east in (0, 320):
        write_raster(tmp_path / f"sheets/{east}.tif", LAND, corner=(WEST + east, NORTH))
    for before, after, options, cause in [
        (LAND, tmp_path / "sheets", {}, "holds 2 rasters.*gdalbuildvrt"),
        (LAND, write_raster(tmp_path / "metres.tif", LAND, crs="EPSG:4326"), {}, "metres.tif.*nowhere on Earth"),
        (LAND, write_raster(tmp_path / "east.tif", LAND, corner=(WEST + 320, NORTH)), {}, "do not overlap"),
        (LAND, elsewhere, {}, r"do not overlap.*48\.85\d+°N 2\.35"),
        (LAND, tmp_path / "plain.png", {}, "plain.png has none"),
        (tmp_path / "short.png", tmp_path / "plain.png", {}, "must be of equal size"),
        (LAND, LAND, {"bands": ["1", "2", "4"]}, 'no band "4"; its bands are: 1, 2, 3'),
        (LAND.astype(np.uint16) * 10, LAND.astype(np.float32) / 200, {}, "different units"),
        (LAND, tmp_path / "missing.tif", {}, "cannot be opened"),
    ]:
        with pytest.raises(SetupError, match=cause):
            compare(tmp_path, before, after, **options)
    assert not (tmp_path / "out").exists()


def test_very_fine_imagery_gets_larger_tiles(tmp_path):
    fine = write_raster(tmp_path / "fine.tif", ground(200, 3000), resolution=0.1)
    assert compare(tmp_path, fine, fine).warnings == []
    assert 0.375 <= rows(tmp_path / "out")[0]["size"][0] * 0.1 / 256 <= 0.75


@pytest.mark.parametrize(
    ("name", "bands", "metres"),
    [("sentinel2-bercy/2016-11-30", "B04, B03, B02", "10.5"), ("landsat-taizhou/2000TM", "3, 2, 1", "30")],
)
def test_satellite_scenes_open_in_true_colour_with_a_warning_of_their_resolution(tmp_path, name, bands, metres):
    scene = needs.shared(f"data/rasters/{name}")
    (warning,) = compare(tmp_path, scene, scene, method="model").warnings
    assert f"ground resolution is {metres} m" in warning
    assert json.loads((tmp_path / "out/run.json").read_text())["settings"]["bands"] == bands


def missing_in(folder, pixels, **profile):
    """The pixels of this raster that count as no data."""
    colours = profile.pop("colours", None)
    path = write_raster(folder / "a.tif", pixels, photometric="RGB", **profile)
    if colours:
        with rasterio.open(path, "r+") as raster:
            raster.colorinterp = colours
    with ExitStack() as files:
        stack = open_stack(Inputs(names=[str(path)] * 2, align=False, clouds=False), files)
        return stack.read(0, stack.grid.box, pixels.shape[:2]).missing


GAP = np.hypot(*np.indices((192, 192))) < 120


def test_near_infrared_that_is_flagged_as_alpha_hides_nothing(tmp_path):
    assert not missing_in(tmp_path, np.dstack([LAND[:192, :192], ~GAP * np.uint8(60)]), alpha="yes").any()


def test_alpha_after_more_than_three_bands_hides_its_pixels(tmp_path):
    colours = [ColorInterp[name] for name in ("red", "green", "blue", "undefined", "alpha")]
    pixels = np.dstack([LAND[:192, :192], LAND[:192, :192, 0], ~GAP * np.uint8(255)])
    assert np.array_equal(missing_in(tmp_path, pixels, colours=colours), GAP)


@pytest.mark.parametrize("marked_by", [{"alpha": "yes"}, {"nodata": 0}, {}])
def test_the_noise_that_jpeg_leaves_in_a_collar_is_no_data_too(tmp_path, marked_by):
    pixels = np.dstack([LAND[:192, :192], np.full(GAP.shape, 255, np.uint8)])[..., : 3 + ("alpha" in marked_by)]
    missing = missing_in(tmp_path, pixels * ~GAP[..., None], compress="jpeg", **marked_by)
    assert missing[ndimage.binary_erosion(GAP, border_value=1)].all()
    assert not missing[~ndimage.binary_dilation(GAP)].any()


def test_two_float_rasters_in_different_units_are_refused(tmp_path):
    with pytest.raises(SetupError, match="different units"):
        compare(tmp_path, LAND / np.float32(255), LAND * np.float32(40))


def test_new_pixels_behind_a_vrt_are_captioned_again(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "tile.tif", LAND), tmp_path / "mosaic.vrt", driver="VRT")
    before = write_raster(tmp_path / "old.tif", LAND)
    assert compare(tmp_path, before, tmp_path / "mosaic.vrt").counts == {"unchanged": 6}
    os.utime(write_raster(tmp_path / "tile.tif", BUILT), (1e9, 1e9))  # some file systems count whole seconds
    assert compare(tmp_path, before, tmp_path / "mosaic.vrt").counts["changed"] == 4


@pytest.mark.parametrize("side", [0, 1])
def test_rows_that_run_northward_are_compared_north_up(tmp_path, side):
    dates, south_up = [LAND, BUILT], rasterio.Affine(0.5, 0, WEST, 0, 0.5, NORTH - 224)
    dates[side] = write_raster(tmp_path / "south-up.tif", dates[side][::-1], transform=south_up)
    compare(tmp_path, *dates)
    assert properties(tmp_path, "box") == [list(HOUSE)]
    with rasterio.open(tmp_path / "out/changes.tif") as raster:
        assert raster.transform == rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH)


@pytest.mark.parametrize(
    "border",
    [np.add.outer(np.arange(448), np.arange(640)) < 300, np.tile(np.arange(640) >= 635, (448, 1))],
    ids=["a slanted corner", "a thin strip"],
)
def test_an_undeclared_white_border_is_no_data_but_a_white_roof_is_a_change(tmp_path, border):
    (warning,) = compare(tmp_path, LAND, np.where(border[..., None], 255, BUILT).astype(np.uint8)).warnings
    assert "white border" in warning
    assert "--nodata" in warning
    assert properties(tmp_path, "box") == [list(HOUSE)]
    assert np.array_equal(codes(tmp_path) == 255, border)
    assert summary_of(tmp_path)["no_data_share"] == pytest.approx(border.mean(), abs=1e-4)


def test_a_white_rectangle_in_a_corner_may_be_a_roof_and_is_kept_with_a_warning(tmp_path):
    (warning,) = compare(tmp_path, LAND, with_block(LAND, (0, 0, 60, 40))).warnings
    assert "--nodata 255" in warning
    assert properties(tmp_path, "box") == [[0, 0, 60, 40]]
