"""The raster report's map, in a real browser."""

import re

import cv2
import numpy as np
import pytest
import rasterio
import shapely
from playwright.sync_api import expect

from difference import LEVEL, with_block
from jobs import write_raster
from rasters import BUILT, LAND, compare, write_area
from tabcap_clients.jobs.land import report as raster_report

YARD = [(40, 40, 200, 72), (40, 72, 72, 200)]  # an L, whose box holds the shed
SHED = (120, 120, 152, 152)
POND = (500, 40, 564, 104)
ROWS = [re.compile(r"buildingappeared22,56\d m²"), "waterappeared11,025 m²", "buildingdisappeared1256 m²"]


def report_in(folder):
    """In the first interval a yard and a shed are built. In the second the shed goes, and a pond comes."""
    yard = with_block(LAND, *YARD)
    compare(folder, LAND, with_block(yard, SHED), with_block(yard, POND, level=LEVEL["cyan"]))
    return (folder / "out/report.html").as_uri()


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return report_in(tmp_path_factory.mktemp("map"))


def rows(page):
    return page.locator(".totals tbody tr")


def on_map(page, x, y):
    page.locator(".map").scroll_into_view_if_needed()
    frame = page.locator(".map").bounding_box()
    return frame["x"] + frame["width"] * x / 640, frame["y"] + frame["height"] * y / 448


def test_the_totals_are_in_the_maps_colours_and_what_has_gone_looks_different(page, report):
    page.goto(report)
    expect(rows(page)).to_have_text(ROWS)
    keys = page.eval_on_selector_all(
        ".totals .dot", "all => all.map((n) => getComputedStyle(n, ':before').backgroundColor)"
    )
    fills = page.eval_on_selector_all(".map .shape", "all => all.map((node) => getComputedStyle(node).fill)")
    assert set(fills) == set(keys)
    assert len(set(keys)) == 3


def test_the_slider_and_a_filter_choose_the_table_the_map_and_the_cards_on_paper_too(page, report):
    page.goto(report)
    last = page.get_attribute(".map img.after", "src")
    page.fill("#dates", "1")
    expect(page.locator(".map figcaption")).to_have_text(["after.tif", "before.tif"])
    assert page.get_attribute(".map img.after", "src") != last
    page.fill("#dates", "2")
    page.select_option("#facet-category", "building")
    page.reload()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    expect(page.locator("#filtered")).to_have_text("Filtered by: category building; interval after.tif to later.tif.")
    expect(rows(page)).to_have_text(ROWS[2:])
    expect(page.locator(".card:visible")).to_have_count(1)
    expect(page.locator(".map .shape:visible:not(.filtered)")).to_have_count(1)
    expect(page.locator("#swipe")).to_be_hidden()


def test_a_click_means_the_outline_under_it_and_not_a_box(page, report):
    page.goto(report)
    page.fill("#dates", "1")
    page.mouse.click(*on_map(page, 180, 180))
    expect(page.locator(".card:focus")).to_have_count(0)
    for point, pixels in {(56, 180): "40, 40, 200, 200", (154, 140): "120, 120, 152, 152"}.items():
        page.mouse.click(*on_map(page, *point))
        expect(page.locator(".card:focus")).to_contain_text(pixels)
    for number in page.locator(".labels b").all_text_contents():
        page.locator(".labels b", has_text=number).click()
        expect(page.locator(".card:focus .dot")).to_have_text(f"change-{number}")
    page.locator(".card:focus").get_by_text("Show on the map").click()
    expect(page.locator(".mark:focus")).to_be_in_viewport()
    page.keyboard.press("Enter")
    expect(page.locator(".card:focus .dot")).to_have_text(f"change-{number}")


def test_back_from_a_faded_change_returns_to_the_filter_and_the_map(page, report):
    page.goto(report)
    page.select_option("#facet-category", "building")
    page.mouse.click(*on_map(page, 532, 72))
    expect(page.locator(".card:focus")).to_contain_text("500, 40, 564, 104")
    page.go_back()
    expect(page.locator("#facet-category")).to_have_value("building")
    expect(page.locator(".card")).to_have_count(3)
    expect(page.locator(".map")).to_be_in_viewport()


def test_the_swipe_line_and_the_enlarged_map_follow_a_drag(page, report):
    def drag(start, end):
        page.mouse.move(*on_map(page, *start))
        page.mouse.down()
        page.mouse.move(*on_map(page, *end), steps=2)
        page.mouse.up()

    page.goto(report)
    drag((320, 150), (160, 150))
    expect(page.locator(".earlier-date")).to_have_css("clip-path", re.compile(r"inset\(0px (74\.9\d*|75(\.0\d*)?)% "))
    page.get_by_label("Zoom the map in").click()
    drag((600, 150), (200, 400))
    page.mouse.click(*on_map(page, 2 * (532 - 320), 2 * 72))
    expect(page.locator(".card:focus")).to_contain_text("500, 40, 564, 104")


def test_changes_past_the_limits_say_why_they_have_no_picture_and_still_count(page, tmp_path, monkeypatch):
    monkeypatch.setattr(raster_report, "MOST_LISTED", 2)
    monkeypatch.setattr(raster_report, "MOST_PICTURED", 1)
    page.goto(report_in(tmp_path))
    expect(page.locator(".card")).to_have_count(2)
    expect(page.locator(".card:not(:has(img))")).to_contain_text("largest changes have pictures")
    page.select_option("#facet-category", "building")
    expect(page.locator(".totals header")).to_contain_text("3 of 4 changes match")
    expect(rows(page).last).to_have_text(ROWS[2])


def test_the_map_shows_districts_and_what_was_taken_for_cloud_under_the_written_summary(page, tmp_path):
    districts = write_area(tmp_path / "wards.geojson", [shapely.box(0, 0, 320, 448)], name=["<b>West"])
    clouded = cv2.circle(BUILT.copy(), (525, 120), 105, LEVEL["magenta"], -1)
    compare(tmp_path, LAND, clouded, districts=districts)
    page.goto((tmp_path / "out/report.html").as_uri())
    expect(page.locator("#summary")).to_contain_text("<b>West")
    expect(page.locator(".labels span")).to_have_text("<b>West")
    expect(page.locator(".districts tbody tr")).to_have_text("<b>West1256 m²")
    expect(page.locator(".keys")).to_contain_text("Taken for cloud")
    drawn = "(path) => { const { x, y, width, height } = path.getBBox(); return [x, y, x + width, y + height]; }"
    assert np.allclose(page.locator(".map .guessed").evaluate(drawn), (420, 10, 630, 230), atol=12)


def test_a_change_beside_a_damaged_tile_has_its_pictures(page, tmp_path):
    built = with_block(LAND, (420, 40, 444, 72))
    after = write_raster(tmp_path / "damaged.tif", built, tiled=True, blockxsize=64, blockysize=64, compress="deflate")
    with rasterio.open(after) as raster, after.open("r+b") as file:
        file.seek(int(raster.get_tag_item("BLOCK_OFFSET_7_0", "TIFF", 1)))  # from x = 448 on
        file.write(bytes(200))
    compare(tmp_path, LAND, after)
    page.goto((tmp_path / "out/report.html").as_uri())
    expect(page.locator(".map .error").first).to_be_visible()
    expect(page.locator(".card img")).to_have_count(2)
