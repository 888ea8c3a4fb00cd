"""What the spectrum finds and how it names it: burns, water, building work, harvests, light and clouds."""

import numpy as np
import pytest
import rasterio
from PIL import Image

import needs
from difference import LEVEL, ground, with_block
from jobs import rows, write_raster
from rasters import TileSized, codes, compare, properties, summary_of, write_stack
from tabcap.classes import Only
from tabcap_clients.jobs.land.detect.covers import name_change
from tabcap_clients.jobs.land.prepare.reflectance import Reflectance

ROLES = ("blue", "green", "red", "nir", "swir1", "swir2")
COVERS = {
    "forest": (0.02, 0.04, 0.025, 0.30, 0.13, 0.055),
    "crop": (0.04, 0.08, 0.045, 0.45, 0.21, 0.10),
    "lawn": (0.04, 0.07, 0.07, 0.26, 0.22, 0.13),
    "soil": (0.08, 0.12, 0.17, 0.24, 0.33, 0.27),
    "ash": (0.04, 0.05, 0.06, 0.10, 0.17, 0.18),
    "water": (0.035, 0.045, 0.03, 0.015, 0.008, 0.005),
    "concrete": (0.16, 0.18, 0.19, 0.22, 0.24, 0.22),
    "shadow": (0.03, 0.03, 0.03, 0.035, 0.03, 0.025),
    "cloud": (0.6, 0.6, 0.62, 0.66, 0.5, 0.38),
}
"""Typical surface reflectance."""


def landscape(seed, *patches):
    """Forest with some texture, and a cover on each box."""
    values = np.tile(np.float32(COVERS["forest"]), (160, 160, 1))
    for cover, box in patches:
        values = with_block(values, box, level=COVERS[cover])
    texture = 0.75 + ground(160, 160)[..., :1] / 320
    return values * texture + np.random.default_rng(seed).normal(0, 0.001, values.shape)


@pytest.mark.parametrize(
    ("was", "now", "evidence", "hectares", "expected"),
    [
        ("water", "soil", "development", 5, ("water", "disappeared", "water", "bare ground")),
        ("forest", "water", "difference", 5, ("water", "appeared", "vegetation", "water")),
        ("forest", "soil", "no development", 0.2, ("vegetation", "disappeared", "vegetation", "bare ground")),
        ("soil", "forest", "difference", 5, ("vegetation", "appeared", "bare ground", "vegetation")),
        ("crop", "soil", "no development", 5, ("field", "changed", "field", "field")),
        ("lawn", "concrete", "development", 1, ("building", "appeared", "vegetation", "building")),
        ("lawn", "soil", "development", 1, ("bare ground", "appeared", "vegetation", "bare ground")),
        ("soil", "concrete", "difference", 5, ("other", "changed", "bare ground", None)),
        ("shadow", "concrete", "no development", 0.3, "light or the season"),
        ("lawn", "soil", "no development", 0.3, "light or the season"),
        ("cloud", "forest", "difference", 5, "cloud"),
    ],
)
def test_a_change_is_named_by_its_covers_or_doubted(was, now, evidence, hectares, expected):
    before, after = (dict(zip(ROLES, np.array(COVERS[cover]), strict=True)) for cover in (was, now))
    naming = name_change(before, after, evidence, hectares * 10_000)
    if isinstance(expected, str):
        assert expected in naming.doubt
    else:
        assert (naming.category, naming.event, naming.before, naming.after, naming.doubt) == (*expected, None)


@pytest.mark.parametrize("scale", [1, 10_000])
def test_haze_is_taken_off_by_the_darkest_ground_in_any_units(scale):
    clear = landscape(0).transpose(2, 0, 1)
    hazy = clear + np.reshape([0.08, 0.05, 0.03, 0, 0, 0], (6, 1, 1))
    values = np.concatenate([clear, hazy]) * scale
    before, after = Reflectance.fit(values, ROLES, [False, False]).ground(values)
    assert np.abs(after["blue"] - before["blue"]).mean() < 0.008


def test_a_burn_a_clearing_and_a_drained_lake_are_named_without_the_model(tmp_path):
    burn, clearing, lake = (10, 10, 50, 50), (60, 100, 90, 130), (110, 20, 140, 60)
    dates = landscape(0, ("water", lake)), landscape(1, ("ash", burn), ("soil", clearing), ("soil", lake))
    paths = [write_stack(tmp_path / f"{at}.tif", date * 10_000, ROLES, 30) for at, date in enumerate(dates)]
    summary = compare(tmp_path, *paths, captioner=(captioner := TileSized()), align=False, clouds=False)
    assert properties(tmp_path, "box", "category", "label") == [
        (pytest.approx(burn, abs=2), "vegetation", "vegetation has become a burn scar"),
        (pytest.approx(clearing, abs=2), "vegetation", "vegetation has become bare ground"),
        (pytest.approx(lake, abs=2), "water", "water has become bare ground"),
    ]
    indices = properties(tmp_path, "ndvi_before", "ndvi_after", "ndwi_before", "nbr_after")[1]
    assert indices == pytest.approx((0.275 / 0.325, 0.07 / 0.41, -0.26 / 0.34, -0.03 / 0.51), abs=0.02)
    assert (captioner.calls, summary.warnings) == (0, [])
    compare(tmp_path, *paths, align=False, clouds=False, only=Only(("bare ground",)))
    assert properties(tmp_path, "category") == ["vegetation", "water"]


def test_without_infrared_the_model_names_what_the_spectrum_finds(tmp_path):
    land = ground(160, 160)
    paths = [
        write_raster(tmp_path / f"{at}.tif", one, 10)
        for at, one in enumerate((land, with_block(land, (40, 40, 60, 60))))
    ]
    compare(tmp_path, *paths, method="spectral", align=False)
    assert properties(tmp_path, "box", "object_score") == [(pytest.approx([40, 40, 60, 60], abs=2), 0.9)]


def test_near_infrared_vetoes_a_name_from_the_model_even_when_it_is_marked_as_alpha(tmp_path):
    """The block turns green to the eye, and so "vegetation appears"; but in the infrared it grows darker."""
    land, box = ground(128, 128), (32, 32, 96, 96)
    infrared = np.full((128, 128), 200, np.uint8)
    after = np.dstack([with_block(land, box, level=LEVEL["green"]), with_block(infrared, box, level=30)])
    compare(tmp_path, np.dstack([land, infrared]), after, align=False)
    ((category, event, greenness),) = properties(tmp_path, "category", "event", "ndvi_after")
    assert (category, event) != ("vegetation", "appeared")
    assert (greenness, summary_of(tmp_path)["no_data_share"]) == (pytest.approx(-10 / 70, abs=0.01), 0)


def test_building_work_in_a_real_city_is_told_from_the_season(tmp_path):
    scene = needs.shared("data/field/land/oscd")
    dates = []
    for side in "AB":
        with rasterio.open(scene / side / "nantes.tif") as file:
            values = file.read(window=((200, 456), (0, 256))).transpose(1, 2, 0)
            dates.append(write_stack(tmp_path / f"{side}.tif", values, file.descriptions, 10))
    compare(tmp_path, *dates, clouds=False)
    truth = np.asarray(Image.open(scene / "label/nantes.tif"))[200:456, :256] > 0
    built = np.isin(codes(tmp_path), (1, 2, 6))[: len(truth), : len(truth)]
    assert 2 * (built & truth).sum() / (built.sum() + truth.sum()) >= 0.45
    assert "light or the season" in rows(tmp_path / "out", "set-aside.jsonl")[0]["reason"]


def test_a_real_cloud_is_set_aside_but_the_burn_in_its_shadow_is_not(tmp_path):
    scene = needs.shared("data/field/land/fire")
    compare(tmp_path, scene / "A/cold-springs.tif", scene / "B/cold-springs.tif")
    truth, found = np.asarray(Image.open(scene / "label/cold-springs.tif")) > 0, codes(tmp_path) == 4
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) >= 0.65
    assert (codes(tmp_path)[125:145, 195:215] == 255).all()
    assert "cloud-1" in [line["id"] for line in rows(tmp_path / "out", "set-aside.jsonl")]
