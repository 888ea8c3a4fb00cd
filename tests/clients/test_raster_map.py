"""The raster report's map, in a real browser."""

import pytest
from playwright.sync_api import expect

from difference import LEVEL, with_block
from rasters import BUILT, LAND, compare

POND = (500, 40, 564, 104)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("map")
    compare(folder, LAND, BUILT, with_block(BUILT, POND, level=LEVEL["cyan"]))
    return (folder / "out/report.html").as_uri()


def test_the_report_opens_with_the_totals_and_a_map_in_their_colours(page, report):
    page.goto(report)
    expect(page.locator("h1")).to_contain_text("The largest, 1,025 m²: a field has become water")
    expect(page.locator(".totals tbody tr")).to_have_text(["waterappeared10.10", "buildingappeared10.03"])
    keys = page.eval_on_selector_all(
        ".totals .dot", "all => all.map((n) => getComputedStyle(n, ':before').backgroundColor)"
    )
    assert page.eval_on_selector_all(".map .shape", "all => all.map((node) => getComputedStyle(node).fill)") == keys
    assert len(set(keys)) == 2


def test_a_ranked_change_leads_to_its_pictures_and_back(page, report):
    page.goto(report)
    size = page.locator(".map").bounding_box()
    page.click(".map", position={"x": size["width"] * 532 / 640, "y": size["height"] * 72 / 448})
    expect(page.locator(".card:focus")).to_contain_text("500, 40, 564, 104")
    page.fill("#dates", "1")
    page.locator(".card", has_text="change-2").get_by_text("Show on the map").click()
    expect(page.locator(".mark:focus")).to_have_text("2")
    expect(page.locator(".mark:focus")).to_be_in_viewport()
    expect(page.locator("#dates")).to_have_value("2")


def test_printing_after_a_click_on_the_map_shows_every_change_under_the_map(page, report):
    page.goto(report)
    page.locator(".mark.change").first.click()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    expect(page.locator(".card:visible")).to_have_count(2)
    expect(page.locator(".map .shape:visible")).to_have_count(2)
    expect(page.locator("#swipe")).to_be_hidden()


def test_the_date_slider_and_the_swipe_choose_what_the_map_shows(page, report):
    page.goto(report)
    expect(page.locator(".map figcaption")).to_have_text(["later.tif", "before.tif"])
    last = page.get_attribute(".map img.after", "src")
    page.fill("#dates", "1")
    expect(page.locator(".map figcaption")).to_have_text(["after.tif", "before.tif"])
    expect(page.locator(".totals tbody tr")).to_have_text(["buildingappeared10.03"])
    expect(page.locator(".map .shape:not(.other-dates)")).to_have_count(1)
    assert page.get_attribute(".map img.after", "src") != last
    page.fill("#swipe", "25")
    expect(page.locator(".map img.before")).to_have_css("clip-path", "inset(0px 75% 0px 0px)")
