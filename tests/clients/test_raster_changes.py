"""What `raster` makes of the tiles: polygons, figures and files, across shifts, clouds, filters and dates."""

import json
import subprocess
from itertools import combinations

import cv2
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from shapely import affinity

import needs
from difference import LEVEL, DifferenceCaptioner, ground, with_block
from jobs import NORTH, UTM, WEST, rows, table, write_raster
from rasters import (
    BUILT,
    HOUSE,
    LAND,
    TileSized,
    codes,
    compare,
    decide,
    features,
    polygons,
    properties,
    summary_of,
)
from tabcap.classes import Only
from tabcap_clients.jobs.land.detect.squaring import squared, squared_apart
from tabcap_clients.jobs.land.detect.tracing import Outlined, trace_changes
from tabcap_clients.jobs.land.grid import Grid
from tabcap_clients.jobs.land.scene import Visibility
from tabcap_clients.jobs.land.tiles import TileChange

ROAD, POND = (40, 240, 600, 256), (500, 40, 564, 104)
TOWN = with_block(with_block(BUILT, ROAD, level=(90, 0, 0)), POND, level=LEVEL["cyan"])  # the road touches the house
TOWN[TOWN[..., 1] == 0] = (255, 130, 130)
YS, XS = np.indices(LAND.shape[:2])


class Painted(TileSized):
    """It parts touching changes by their colours, as a model with instances does."""

    def caption(self, before, after, **options):
        road = (after == (255, 130, 130)).all(axis=2)[..., None]
        rest = super().caption(before, np.where(road, before, after), **options)
        roads = super().caption(before * ~road, np.where(road, LEVEL["red"], before).astype(np.uint8), **options)
        return (rest if rest.changed else roads).model_copy(update={"changes": [*rest.changes, *roads.changes]})


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    paths = [write_raster(folder / f"ortho_{day}.tif", one) for day, one in (("20230501", LAND), ("2024-06-02", TOWN))]
    return folder, compare(folder, *paths, captioner=Painted())


def test_each_change_is_one_polygon_of_its_own_category_and_none_overlap(town):
    folder, summary = town
    assert properties(folder, "category", "box", "area") == [
        ("road", list(ROAD), 560 * 16), ("building", list(HOUSE), 32 * 32), ("water", list(POND), 64 * 64),
    ]  # fmt: skip
    written = [shapely.geometry.shape(feature["geometry"]) for feature in features(folder)]
    assert [(first & second).area for first, second in combinations(written, 2)] == [0, 0, 0]
    assert summary.headline == "3 changes found, 3,522 m² in all. The largest, 2,241 m²: a field has become a road"


def test_the_summary_adds_up_the_polygons(town):
    found = [{**row, "area_m2": round(float(row["area_m2"]))} for row in table(town[0] / "out", "summary.csv")]
    dates = {"from_date": "2023-05-01", "to_date": "2024-06-02", "event": "appeared", "count": "1"}
    # On the ground a metre of UTM is 1.0003 metres here.
    expected = (("road", 2241), ("water", 1025), ("building", 256))
    assert found == [{**dates, "category": category, "area_m2": area} for category, area in expected]
    assert [
        (row["before_object"], row["after_object"], round(float(row["area_m2"])))
        for row in table(town[0] / "out", "transitions.csv")
    ] == [("field", *pair) for pair in expected]
    assert [(row["status"], row["caption"] == "there is no change") for row in rows(town[0] / "out")] == [
        ("changed", False)
    ] * 6


def test_a_place_in_a_caption_is_one_in_the_scene_and_not_in_a_tile(town):
    captions = [
        "a field has become a road in the centre",
        "a field has become a building in the centre",
        "a field has become water in the top right",
    ]
    assert properties(town[0], "caption") == captions
    assert {row["caption"] for row in rows(town[0] / "out")} <= set(captions)


def test_the_raster_of_categories_is_a_cog_that_agrees_with_the_polygons(town):
    expected = np.zeros(LAND.shape[:2], np.uint8)
    for box, category in ((ROAD, "road"), (HOUSE, "building"), (POND, "water")):
        expected = with_block(expected, box, level=summary_of(town[0])["codes"][category])
    assert np.array_equal(codes(town[0]), expected)
    with rasterio.open(town[0] / "out/changes.tif") as raster:
        assert (raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"], raster.nodata, raster.crs) == ("COG", 255, UTM)
        assert raster.tags()["CODE_1"] == "building"


def test_every_attribute_of_the_geopackage_survives_as_a_shapefile(town, tmp_path):
    package = town[0] / "out/changes.gpkg"
    done = subprocess.run([needs.program("ogr2ogr"), tmp_path / "a.shp", package], capture_output=True, text=True)
    assert (done.returncode, "ERROR" in done.stderr) == (0, False)
    (about, _, shapes, columns), (_, _, _, converted) = map(pyogrio.raw.read, (package, tmp_path / "a.shp"))
    assert [column.tolist() for column in converted] == [pytest.approx(column.tolist()) for column in columns]
    assert set(about["fields"]) == set(features(town[0])[0]["properties"]) - {"tiles"}
    assert (WEST + 104, NORTH - 120, WEST + 120, NORTH - 104) in [one.bounds for one in shapely.from_wkb(shapes)]


@settings(max_examples=4)
@given(st.integers(1, 560), st.integers(1, 400), st.integers(32, 500), st.integers(32, 300))
def test_one_block_anywhere_is_one_polygon(tmp_path_factory, x, y, width, height):
    folder, block = tmp_path_factory.mktemp("block"), (x, y, min(639, x + width), min(447, y + height))
    compare(folder, LAND, with_block(LAND, block), align=False)
    (found,) = polygons(folder)
    assert (found ^ shapely.box(*block)).area < 0.01 * found.area


def test_a_shape_that_a_seam_cuts_into_arms_is_one_polygon_with_its_hole(tmp_path):
    ring = with_block(LAND, (100, 60, 500, 150))
    ring[90:120, 130:470] = LAND[90:120, 130:470]
    compare(tmp_path, LAND, ring)
    assert [(round(one.area), len(one.interiors)) for one in polygons(tmp_path)] == [(400 * 90 - 340 * 30, 1)]


def test_what_one_tile_sees_only_at_its_edge_yields_to_the_tile_that_has_it_in_full_view(tmp_path):
    class Jumpy(TileSized):
        def caption(self, before, after, **options):
            is_first = np.array_equal(before, LAND[:256, :256])
            return super().caption(before, with_block(after, (240, 64, 256, 96)) if is_first else after, **options)

    assert compare(tmp_path, LAND, LAND + 9, captioner=Jumpy()).counts == {"unchanged": 6}
    assert (features(tmp_path), len(rows(tmp_path / "out")[0]["set_aside"])) == ([], 1)


def test_a_tile_whose_pixels_agree_is_not_shown_to_the_model(tmp_path):
    noisy = BUILT - np.random.default_rng(0).integers(0, 4, BUILT.shape, np.uint8)
    summary = compare(tmp_path, LAND, noisy, captioner=(captioner := TileSized()), align=False)
    assert (summary.counts, captioner.calls) == ({"changed": 4, "unchanged": 2}, 4)


def traced(*seen):
    """Buildings as two tiles saw them, which share the columns 192 to 256."""
    grid, windows = Grid(None, rasterio.Affine.identity(), 448, 256), [(0, 0, 256, 256), (192, 0, 448, 256)]
    change = TileChange(caption="", box=(0, 0, 0, 0), score=0.9, category="building", event="appeared")
    sightings = [
        Outlined(windows[tile], change, str(tile), place, shapely.MultiPolygon([shapely.box(*box)]))
        for place, (tile, box) in enumerate(seen)
    ]
    visibility = Visibility.from_states(grid, lambda block: np.zeros((256, 448)))
    return sorted(one.geometry.bounds for one in trace_changes(sightings, windows, grid, visibility, smooth=True))


@pytest.mark.parametrize("x", [204, 240])
def test_two_houses_that_one_tile_draws_as_one_stay_two(x):
    upper, lower = (x, 60, x + 30, 90), (x, 92, x + 30, 122)
    both = (x, 60, min(256, x + 30), 122)
    assert traced((0, both), (1, upper), (1, lower)) == [pytest.approx(upper, abs=1), pytest.approx(lower, abs=1)]


@given(st.floats(0, 90), st.sampled_from(["oblong", "corner"]))
@settings(max_examples=15, derandomize=True)
def test_a_building_with_rounded_corners_is_squared_at_any_angle(angle, plan):
    walls = shapely.box(100, 100, 160, 140) - shapely.box(130, 120, 130 + 40 * (plan == "corner"), 150)
    walls = affinity.rotate(walls.simplify(0), angle)
    square = squared(walls.buffer(-4).buffer(4).simplify(0.7))
    assert len(square.exterior.coords) == len(walls.exterior.coords)
    assert (square ^ walls).area < 0.06 * walls.area


def test_a_round_building_stays_round_and_a_squared_one_keeps_off_its_neighbour():
    tank = shapely.Point(50, 50).buffer(20)
    assert squared(tank) == tank
    house, shed = shapely.box(0, 0, 40, 30).buffer(-6).buffer(6), shapely.box(39, 29, 50, 40)
    square, other = squared_apart([house, shed], [True, False], shapely.box(-9, -9, 99, 99))
    assert (square.contains(shapely.Point(1, 1)), (square & other).area, other) == (True, 0, shed)


def test_a_change_is_named_by_most_of_the_tiles_and_not_by_the_one_that_saw_most_of_it(tmp_path):
    class Erring(TileSized):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            if np.array_equal(before, LAND[:256, 192:448]):
                result.changes[0].category = "water"
            return result

    compare(tmp_path, LAND, with_block(LAND, (20, 60, 620, 90)), captioner=Erring())
    assert properties(tmp_path, "box", "category") == [([20, 60, 620, 90], "building")]


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ({"crs": "EPSG:3857", "corner": (0, 8_399_738), "resolution": 1}, 256.9),  # at 60°N a metre there is half one
        ({"crs": "EPSG:4326", "corner": (10, 60), "resolution": 5e-6}, 159.2),  # 55,800 and 111,412 m to a degree
        ({"crs": "EPSG:2263", "corner": (1e6, 2e5), "resolution": 2}, 380.5),  # US feet
    ],
)
def test_areas_are_square_metres_on_the_ground_in_any_crs(tmp_path, place, expected):
    paths = [
        write_raster(tmp_path / name, one[192:, 192:448], **place) for name, one in (("a.tif", LAND), ("b.tif", BUILT))
    ]
    compare(tmp_path, *paths)
    assert properties(tmp_path, "area_m2") == [pytest.approx(expected, rel=0.002)]


def test_warnings_are_in_every_data_file(tmp_path):
    (warning,) = compare(tmp_path, LAND, LAND.astype(np.uint16) * 8).warnings
    with rasterio.open(tmp_path / "out/changes.tif") as raster:
        tagged = raster.tags()["WARNINGS"]
    packaged = pyogrio.read_info(tmp_path / "out/changes.gpkg")["layer_metadata"]["WARNINGS"]
    collection = json.loads((tmp_path / "out/changes.geojson").read_text())
    assert json.loads(tagged) == json.loads(packaged) == collection["warnings"] == [warning]
    assert summary_of(tmp_path)["warnings"] == [warning]


def test_a_model_without_outlines_or_categories_gives_its_boxes(tmp_path):
    class Denying(DifferenceCaptioner):
        def caption(self, before, after, **options):
            result, words = super().caption(before, after, **options), {"caption": "there is no change"}
            return result.model_copy(
                update=words | {"changes": [one.model_copy(update=words) for one in result.changes]}
            )

    compare(tmp_path, LAND, BUILT, captioner=Denying(plain=True))
    assert properties(tmp_path, "box", "category", "label") == [(list(HOUSE), None, "something has changed")]
    assert {row["caption"] for row in rows(tmp_path / "out") if row["status"] == "changed"} == {"something has changed"}


# Shifts

WIDE = cv2.addWeighted(ground(528, 720), 0.7, cv2.resize(ground(1584, 2160, seed=1), (720, 528)), 0.6, -20)


def seen_from(dx, dy):
    """The ground that lies at x, y of the grid is found at x + dx, y + dy."""
    return cv2.remap(WIDE, np.float32(XS + 40 - dx), np.float32(YS + 40 - dy), cv2.INTER_CUBIC)


@pytest.mark.parametrize(("dx", "dy"), [(20, 0), (-32, 32), (2.5, -7.5)])
def test_a_shift_is_measured_corrected_and_reported(tmp_path, dx, dy):
    assert compare(tmp_path, seen_from(dx, dy), with_block(seen_from(0, 0), HOUSE)).warnings == []
    assert properties(tmp_path, "box") == [pytest.approx(HOUSE, abs=3)]
    shift = summary_of(tmp_path)["shift"]
    assert (shift["state"], shift["x_pixels"], shift["y_pixels"], shift["metres"]) == (
        "corrected", *(pytest.approx(length, abs=0.3) for length in (dx, dy, np.hypot(dx, dy) / 2)),
    )  # fmt: skip


def test_a_shift_that_varies_across_the_scene_is_corrected_where_it_is(tmp_path):
    dates = seen_from(XS / 32 - 5, -XS / 64), with_block(seen_from(0, 0), HOUSE)
    compare(tmp_path, *dates)
    assert properties(tmp_path, "box") == [pytest.approx(HOUSE, abs=3)]
    compare(tmp_path, *dates, align=False, out="unaligned")
    assert len(features(tmp_path, "unaligned")) > 1


def test_a_georeference_that_is_off_costs_no_ground(tmp_path):
    compare(tmp_path, write_raster(tmp_path / "off.tif", LAND, corner=(WEST + 10, NORTH + 5)), BUILT)
    assert (properties(tmp_path, "box"), codes(tmp_path).shape) == ([list(HOUSE)], LAND.shape[:2])
    assert summary_of(tmp_path)["no_data_share"] == 0


@pytest.mark.parametrize(
    ("before", "state", "words"),
    [
        (np.full((256, 256, 3), 80, np.uint8), "not measurable", "could not be measured"),
        (WIDE[:256, 44:300], "too large", "by 44 pixels, and at most 32 are corrected"),
    ],
)
def test_a_shift_that_cannot_be_corrected_earns_a_warning(tmp_path, before, state, words):
    (warning,) = compare(tmp_path, before, WIDE[:256, :256]).warnings
    assert (summary_of(tmp_path)["shift"]["state"], words in warning) == (state, True)


# Clouds


def cloud_at(x, y):
    return np.clip((1.1 - np.hypot((XS - x) / 110, (YS - y) / 83)) * 5, 0, 1)[..., None]


@pytest.mark.parametrize("side", [0, 1])
def test_a_cloud_and_its_shadow_are_not_seen_and_their_share_is_reported(tmp_path, side):
    cloud, shadow = cloud_at(400, 110), cloud_at(500, 320)
    dates = [LAND, BUILT]
    dates[side] = (dates[side] * (1 - 0.6 * shadow) * (1 - cloud) + 245 * cloud).astype(np.uint8)
    summary = compare(tmp_path, *dates)
    covered = np.maximum(cloud, shadow)[..., 0] > 0.5
    assert properties(tmp_path, "box") == [list(HOUSE)]
    assert (codes(tmp_path)[covered] == 255).all()
    assert summary_of(tmp_path)["cloud_share"] == pytest.approx(covered.mean(), rel=0.33)
    assert "that could be seen" in summary.headline


def test_a_white_roof_as_large_as_a_cloud_is_a_change(tmp_path):
    roof = cv2.fillPoly(LAND.copy(), [cv2.boxPoints(((320, 224), (300, 150), 25)).astype(int)], (250, 250, 250))
    compare(tmp_path, LAND, roof)
    assert (properties(tmp_path, "category"), summary_of(tmp_path)["cloud_share"]) == (["building"], 0)


def test_what_the_model_calls_a_cloud_is_not_seen_until_a_reviewer_names_it(tmp_path):
    clouded = cv2.circle(BUILT.copy(), (520, 128), 120, LEVEL["magenta"], -1)
    (warning,) = compare(tmp_path, LAND, clouded, align=False).warnings
    assert (properties(tmp_path, "box"), codes(tmp_path)[128, 520]) == ([list(HOUSE)], 255)
    tile = rows(tmp_path / "out")[2]
    assert (tile["status"], tile["caption"], tile["changes"]) == ("no_data", "hidden by cloud", [])
    assert "--no-clouds" in warning

    decide(tmp_path, "cloud-1", "relabelled", "building")
    assert properties(tmp_path, "id", "category") == [("change-1", "building"), ("cloud-1", "building")]
    assert (codes(tmp_path)[128, 520], summary_of(tmp_path)["cloud_share"]) == (1, 0)

    compare(tmp_path, tmp_path / "before.tif", tmp_path / "after.tif", align=False, clouds=False)
    assert (properties(tmp_path, "category"), summary_of(tmp_path)["cloud_share"]) == (["building", "other"], 0)


def test_what_the_model_calls_a_cloud_is_a_building_if_it_has_sharp_square_edges(tmp_path):
    compare(tmp_path, LAND[:256, :256], with_block(LAND[:256, :256], (40, 60, 200, 160), level=LEVEL["magenta"]))
    assert properties(tmp_path, "box", "label") == [([40, 60, 200, 160], "a field has become a building")]


def test_a_shed_in_fresh_snow_is_found(tmp_path):
    snow = with_block(np.full((256, 256, 3), 235, np.uint8), (96, 96, 160, 144), level=(160, 160, 165))
    compare(tmp_path, LAND[:256, :256], snow, align=False)
    assert properties(tmp_path, "box", "category") == [(pytest.approx([96, 96, 160, 144], abs=1), "building")]


# Controls and dates


def test_filters_need_no_second_look_and_can_be_lifted_again(tmp_path):
    faint = with_block(with_block(BUILT, POND, level=LEVEL["cyan"]), (40, 360, 88, 408), level=150)
    paths = write_raster(tmp_path / "a.tif", LAND), write_raster(tmp_path / "b.tif", faint)
    captioner = TileSized()
    for options, expected in [
        ({}, [40, 208, 500]),
        ({"min_area": 300}, [40, 500]),
        ({"threshold": 0.75}, [40, 208]),  # this captioner scores a tile by its brightest change
        ({"only": Only(("water",))}, [500]),
        ({}, [40, 208, 500]),
    ]:
        summary = compare(tmp_path, *paths, captioner=captioner, **options)
        assert [box[0] for box in properties(tmp_path, "box")] == expected
        assert sum(int(row["count"]) for row in table(tmp_path / "out", "summary.csv")) == len(expected)
        assert sum(len(row["changes"]) for row in rows(tmp_path / "out")) == len(expected)
        assert (codes(tmp_path)[220, 220] > 0, summary.counts["changed"] >= 4) == (208 in expected,) * 2
    assert captioner.calls == 5, "once for each tile in which something differs"


def test_a_threshold_below_the_models_own_finds_more(tmp_path):
    class Doubting(TileSized):
        def caption(self, before, after, *, edit=None, **options):
            result = super().caption(before, after, edit=edit, **options)
            doubt = {"changed": False, "changes": [], "score": 0.3 * result.changed}
            return result if edit else result.model_copy(update=doubt)

    paths = write_raster(tmp_path / "a.tif", LAND), write_raster(tmp_path / "b.tif", BUILT)
    for threshold, expected in ((None, []), (0.4, []), (0.25, [(list(HOUSE), 0.3)])):
        compare(tmp_path, *paths, captioner=Doubting(), threshold=threshold)
        assert properties(tmp_path, "box", "score") == expected


def test_vehicles_are_set_aside_unless_only_names_them(tmp_path):
    class Seeing(TileSized):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            for change in (change for change in result.changes if change.category == "water"):
                change.category = change.after_object = "vehicle"
                change.object = "van"
            return result

    small = LAND[:200, :200]
    built = with_block(with_block(small, (16, 16, 48, 48)), (96, 96, 128, 128), level=LEVEL["cyan"])
    paths = write_raster(tmp_path / "a.tif", small), write_raster(tmp_path / "b.tif", built)
    for names, kept, set_aside in [
        ((), ["building"], ["van"]),
        (("field",), ["building"], ["van"]),
        (("vans",), ["van"], []),
    ]:
        compare(tmp_path, *paths, captioner=Seeing(), only=Only(names), align=False)
        assert properties(tmp_path, "object") == kept
        assert [line["object"] for line in rows(tmp_path / "out", "set-aside.jsonl")] == set_aside


def test_three_dates_tell_when_each_change_happened_and_show_the_model_each_picture_alike(tmp_path):
    class Remembering(TileSized):
        seen = set()

        def caption(self, before, after, **options):
            self.seen |= {before.tobytes(), after.tobytes()}
            return super().caption(before, after, **options)

    marked = np.roll(LAND, 3, axis=1), with_block(LAND + 9, HOUSE)  # the first is shifted, and each is lit otherwise
    compare(tmp_path, *marked, with_block(LAND + 18, POND, level=LEVEL["cyan"]), captioner=Remembering())
    assert sorted(properties(tmp_path, "from_date", "to_date", "category", "event")) == [
        ("after.tif", "later.tif", "building", "disappeared"),
        ("after.tif", "later.tif", "water", "appeared"),
        ("before.tif", "after.tif", "building", "appeared"),
    ]
    assert len(Remembering.seen) == 3 * 6, "the encoder's cache goes by content"
    assert [codes(tmp_path, band)[60, 639] for band in (2, 3)] == [255, 0], "the strip that the shift left"
    assert [codes(tmp_path, band)[60, 520] for band in (1, 2, 3)] == [3, 0, 3]
