"""Areas of interest and districts, as people have them."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.crs import CRS

from difference import LEVEL, with_block
from jobs import NORTH, UTM, WEST, table, write_raster
from rasters import BUILT, LAND, TileSized, codes, compare, polygons, properties, summary_of, write_area
from tabcap import SetupError
from tabcap_clients.jobs.land.grid import Grid
from tabcap_clients.jobs.land.open.districts import Districts
from tabcap_clients.jobs.land.open.polygons import AreaOfInterest

GRID = Grid(CRS.from_string(UTM), rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH), 640, 448)
SQUARE, EAST = shapely.box(10, 10, 100, 100), shapely.box(100, 10, 200, 100)


def test_an_area_of_interest_cuts_the_changes_and_tiles_outside_it_cost_nothing(tmp_path):
    area, captioner = write_area(tmp_path / "a.geojson", SQUARE), TileSized()
    compare(tmp_path, LAND, with_block(BUILT, (80, 40, 120, 80)), captioner=captioner, aoi=area)
    assert [one.bounds for one in polygons(tmp_path)] == [pytest.approx((80, 40, 100, 80), abs=0.01)]
    assert captioner.calls == 1
    assert (np.count_nonzero(codes(tmp_path) != 255), summary_of(tmp_path)["no_data_share"]) == (90 * 90, 0)


@pytest.mark.parametrize("form", ["a.shp", "a.gpkg", "folder", "zip", "zipped folder"])
def test_an_area_is_the_same_in_any_format_and_crs(tmp_path, form):
    (site := tmp_path / "site").mkdir()
    path = write_area(site / ("a.gpkg" if form == "a.gpkg" else "a.shp"), SQUARE, "EPSG:3857")
    if "zip" in form:
        shutil.make_archive(str(tmp_path / "site"), "zip", *([site] if form == "zip" else [tmp_path, "site"]))
        with zipfile.ZipFile(path := tmp_path / "site.zip", "a") as archive:
            archive.writestr("__MACOSX/site/._a.shp", "")
    assert (AreaOfInterest(site if form == "folder" else path).on(GRID) ^ SQUARE).area < 0.01


def test_a_coastline_of_200_000_corners_keeps_its_shape_with_few_of_them(tmp_path):
    turns = np.linspace(0, 2 * np.pi, 200_000)
    radii = 150 + 20 * np.sin(40 * turns)
    coast = shapely.Polygon(np.column_stack([320 + radii * np.cos(turns), 224 + radii * np.sin(turns)]))
    area = AreaOfInterest(write_area(tmp_path / "coast.gpkg", coast, UTM)).on(GRID)
    assert area.area == pytest.approx(np.pi * (150**2 + 20**2 / 2), rel=0.001)
    assert shapely.get_num_coordinates(area) < 2000


def test_an_area_that_cannot_serve_is_refused_with_the_cause(tmp_path, monkeypatch):
    collection = json.loads(write_area(tmp_path / "quoted.geojson", [SQUARE, EAST]).read_text())
    collection["features"][1]["geometry"]["coordinates"][0][1][0] = "-97.95"
    (tmp_path / "quoted.geojson").write_text(json.dumps(collection))
    with zipfile.ZipFile(tmp_path / "swelling.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.geojson", bytes(2 * 2**20))
    monkeypatch.setattr("tabcap_clients.jobs.land.open.polygons.MOST_MIB", 1)
    for area, cause in [
        (write_area(tmp_path / "far.geojson", shapely.box(9000, 0, 9100, 100)), "does not overlap"),
        (write_area(tmp_path / "point.geojson", shapely.Point(9, 9)), "holds no polygon"),
        (tmp_path / "gone.shp", "cannot be read"),
        (tmp_path / "quoted.geojson", 'the coordinate "-97.95" in quotes'),
        (tmp_path / "swelling.zip", "over 1 MiB"),
    ]:
        with pytest.raises(SetupError, match=cause):
            AreaOfInterest(area).on(GRID)


@pytest.mark.parametrize("spoilt", [{"type": "FEATURE"}, {"geometry": None}])
def test_a_feature_that_cannot_be_read_is_not_left_out_in_silence(tmp_path, spoilt):
    collection = json.loads((path := write_area(tmp_path / "a.geojson", [SQUARE, EAST])).read_text())
    collection["features"][0] |= spoilt
    path.write_text(json.dumps(collection))
    (warning,) = Districts(path, None).warnings(GRID)
    assert warning.endswith("which are left out: 1")


def test_each_change_is_in_the_district_that_holds_most_of_it_and_the_table_adds_up(tmp_path):
    before = LAND[:256, :256]
    after = with_block(
        with_block(before, (16, 16, 48, 48), (88, 48, 136, 80)), (96, 160, 160, 224), level=LEVEL["cyan"]
    )
    dates = write_raster(tmp_path / "2023-05-01.tif", before), write_raster(tmp_path / "2024-06-02.tif", after)
    districts = write_area(tmp_path / "wards.geojson", [SQUARE, EAST], code=["1", "2"], name=["Côte", "=East"])
    compare(tmp_path, *dates, districts=districts, align=False)

    assert properties(tmp_path, "district") == ["Côte", "=East", None]
    found = table(tmp_path / "out", "districts.csv")
    assert list(found[0]) == ["district", *table(tmp_path / "out", "summary.csv")[0]]
    assert [(row["district"], row["count"], round(float(row["area_m2"]))) for row in found] == [
        ("", "1", 1025), ("'=East", "1", 384), ("Côte", "1", 256),
    ]  # fmt: skip
    assert summary_of(tmp_path)["text"] == (
        "Between 2023-05-01 and 2024-06-02, 3 changes covering 1,665 m² were found in an area of 1.64 ha. "
        "Water appeared in 1 place (1,025 m²) and buildings appeared in 2 places (640 m²). "
        "There are 1,025 m² outside the districts, 384 m² in =East and 256 m² in Côte. "
        "All of the area was seen. Nothing has been reviewed."
    )
    assert "There are 1,025 m² outside the districts" in (tmp_path / "out/report.html").read_text()
    assert compare(tmp_path, *dates, align=False).reused == 1
    assert not (tmp_path / "out/districts.csv").exists()


@pytest.mark.parametrize(
    ("fields", "wanted", "expected"),
    [
        ({"NAME_0": ["France", "France"], "NAME_2": ["Ivry", "Bercy"]}, None, ["Ivry", "Bercy"]),
        ({"Ward": [7, 8], "name": ["a", "b"]}, "ward", ["7", "8"]),
        ({"name": ["Bercy ", "Bercy"]}, None, ["Bercy"]),
        ({"name": ["Bercy", None]}, None, ["Bercy", "district 2"]),
        ({}, None, ["district 1", "district 2"]),
    ],
)
def test_districts_are_named_by_the_field_that_names_them(tmp_path, fields, wanted, expected):
    assert list(Districts(write_area(tmp_path / "a.gpkg", [SQUARE, EAST], **fields), wanted).on(GRID)) == expected


def test_districts_may_have_lists_among_their_properties(tmp_path):
    path = write_area(tmp_path / "a.geojson", [SQUARE], code=[1])
    collection = json.loads(path.read_text())
    collection["features"][0]["properties"] = {"com_name": ["Paris"], "geo_point_2d": [30.1, -97.2]}
    path.write_text(json.dumps(collection))
    assert list(Districts(path, None).on(GRID)) == ["Paris"]


@pytest.mark.parametrize(("wanted", "cause"), [(None, "--district-field with one of: a, b"), ("c", "fields are: a, b")])
def test_districts_whose_names_cannot_be_found_are_refused_with_their_fields(tmp_path, wanted, cause):
    with pytest.raises(SetupError, match=cause):
        Districts(write_area(tmp_path / "a.gpkg", [SQUARE], a=["x"], b=["y"]), wanted)
