import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from jobs import editing, write_raster
from reviewing import give, run_raster
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.publishing import publisher_for
from tabcap_clients.review import sampling
from tabcap_clients.review.accuracy import OLD_MAP, Sample, write_accuracy
from tabcap_clients.review.estimates import Z, estimate
from tabcap_clients.review.places import Tiles
from tabcap_clients.review.sample_site import sample_site


def test_the_estimates_are_those_of_the_worked_example_of_olofsson_et_al_2014():
    """Section 5: deforestation, forest gain, stable forest and stable non-forest, in pixels of 0.09 ha."""
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    found = estimate(counts, np.array([200_000, 150_000, 3_200_000, 6_450_000]), np.arange(4))
    assert 900_000 * found.shares == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=1)
    assert 900_000 * Z * found.share_errors == pytest.approx([6_158, 3_756, 15_510, 16_282], abs=1)
    assert found.matrix[0].round(4).tolist() == [0.0176, 0, 0.0013, 0.0011]
    assert found.users.round(2).tolist() == [0.88, 0.73, 0.93, 0.96]
    assert (Z * found.user_errors).round(2).tolist() == [0.07, 0.10, 0.04, 0.02]
    assert found.producers.round(2).tolist() == [0.75, 0.85, 0.93, 0.96]
    assert (Z * found.producer_errors[[0, 2]]).round(2).tolist() == [0.21, 0.03]
    assert np.round([found.overall, Z * found.overall_error], 2).tolist() == [0.95, 0.02]


def test_the_interval_covers_a_class_that_the_sample_mostly_misses_in_the_unchanged_ground():
    sizes, truth = np.array([990_000, 10_000]), np.array([[0.995, 0.005], [0.1, 0.9]])
    share, random = sizes @ truth[:, 1] / sizes.sum(), np.random.default_rng(0)
    samples = [estimate(random.multinomial([150, 50], truth), sizes, np.arange(2)) for _ in range(300)]
    assert np.mean([one.lows[1] <= share <= one.highs[1] for one in samples]) >= 0.95
    assert np.mean([abs(one.shares[1] - share) <= Z * one.share_errors[1] for one in samples]) < 0.7


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=8), st.integers(16, 300))
def test_the_points_are_shared_out_exactly_and_no_stratum_goes_short(sizes, total):
    sizes, total = np.array(sizes), min(total, sum(sizes))
    counts = sampling.allocate(sizes, total)
    assert counts.sum() == total
    assert (np.minimum(sizes, 2) <= counts).all()
    assert (counts <= sizes).all()


def test_a_sample_of_every_pixel_meets_each_seen_one_once_in_its_own_stratum(tmp_path, monkeypatch):
    import rasterio

    monkeypatch.setattr(sampling, "BLOCK", 16)
    codes = np.zeros((20, 40), np.uint8)
    codes[:, 15], codes[:, 39] = 3, 255
    with rasterio.open(write_raster(tmp_path / "changes.tif", codes), "r+") as raster:
        raster.update_tags(CODE_3="road")
    strata, points = sampling.draw(tmp_path / "changes.tif", 20 * 39, np.random.default_rng(0))
    names = ["unchanged"] * 7 + ["unchanged, near a change"] * 8
    names = [*names, "road", *names[::-1], *["unchanged"] * 8]
    assert {(one.column, one.row, strata[one.stratum].name) for one in points} == {
        (column, row, name) for column, name in enumerate(names) for row in range(20)
    }


def test_a_sample_that_is_labelled_blind_corrects_the_mapped_area(tmp_path, page):
    house, glare = (32, 32, 96, 96), (160, 160, 192, 192)
    out = run_raster(tmp_path, house, glare)
    with open_folder(out, write=True) as store, Tiles(publisher_for(store)) as tiles:
        sample = Sample.open(store, 60)
        is_house = [32 <= point.column < 96 and 32 <= point.row < 96 for point in sample.design.points]
        for index in range(2, 60):
            sample.label(index, "building" if is_house[index] else "unchanged")
        with editing(sample_site(store, sample, tiles)) as editor:
            assert "stratum" not in page.goto(editor.url).text()
            for index in range(2):
                page.keyboard.press("1" if is_house[index] else "0")
            expect(page.locator("#statement")).to_contain_text("building")
        assert Sample.open(store, 61).labels() == [None] * 61
        assert None not in Sample.open(store, 60).labels()
    (building,) = [
        one for one in json.loads((out / "accuracy.json").read_text())["areas"] if one["class"] == "building"
    ]
    assert building["mapped_area"] == pytest.approx((64**2 + 32**2) / 4, rel=0.01)
    assert building["users_accuracy"] == pytest.approx(building["area"] / building["mapped_area"], abs=0.01)
    assert building["interval_95"][0] < building["area"] < building["interval_95"][1]

    give(out, ("reject", "change-1"))
    with open_folder(out, write=True) as store:
        write_accuracy(store)
    assert json.loads((out / "accuracy.json").read_text())["warnings"] == [OLD_MAP]
