"""Finding an event again: with `tabcap events`, and in the report."""

import json
from datetime import datetime

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from footage import bag, car, run, stage, walk
from jobs import write_video
from tabcap import SetupError
from tabcap_cli.main import app

LEFT, PASSED, REMOVED, PARKED = "gate left", "gate passed", "gate removed", "yard parked"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """At the gate a bag lies from 23:59:53 until 00:00:20, and someone passes at 00:00:05. A car parks at 06:00:02."""
    folder = tmp_path_factory.mktemp("site")
    gate = write_video(folder / "gate.mp4", stage(40, (3, [bag()] * 27), (15, walk(20))))
    zones = ["Front door=0.4,0.7,0.6,0.7,0.6,0.9,0.4,0.9"]
    run(gate, out=folder / "december/gate", dwell=10, zones=zones, start=datetime(2026, 12, 25, 23, 59, 50))
    yard = write_video(folder / "yard.mp4", stage(14, (2, [car(96)] * 12)))
    run(yard, out=folder / "yard", dwell=10, start=datetime(2026, 12, 26, 6))
    return folder


def search(*arguments):
    return CliRunner().invoke(app, ["events", *map(str, arguments)], catch_exceptions=False).stdout.splitlines()


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ([], [LEFT, PASSED, REMOVED, PARKED]),
        (["--category", "People", "--category", "vehicle"], [PASSED, PARKED]),
        (["--object", "suitcases", "--event", "removed"], [REMOVED]),
        (["--zone", "front door"], [LEFT, REMOVED]),
        (["--camera", "yard"], [PARKED]),
        (["--since", "2026-12-26"], [PASSED, REMOVED, PARKED]),
        (["--until", "25 Dec 2026"], [LEFT]),
        (["--since", "26/12/2026 00:00:10", "--until", "2026-12-26T05:00"], [REMOVED]),
        (["--since", "22:00", "--until", "0:00:10"], [LEFT, PASSED]),
    ],
)
def test_the_events_of_several_cameras_and_days_are_searched_in_time_order(site, filters, expected):
    found = map(json.loads, search(site / "yard", site, "--json", *filters))
    assert [f"{event['camera']} {event['event']}" for event in found] == expected


def test_a_line_says_when_where_and_what_and_leads_to_the_clip(site):
    (line,) = search(site, "--event", "left")
    assert line.startswith("2026-12-25 23:59:53  gate  left      a suitcase has been left (Front door)  ")
    assert (site / line.rpartition("  ")[2]).stat().st_size


@pytest.mark.parametrize(
    ("filters", "cause"),
    [(["--since", "01/02/2026"], "not one certain date"), (["--event", "stolen"], "not one of passed, left")],
)
def test_a_filter_that_is_ambiguous_or_unknown_is_refused(site, filters, cause):
    with pytest.raises(SetupError, match=cause):
        search(site, *filters)


def test_a_click_on_the_timeline_shows_that_time_and_every_sample_can_be_seen(site, page):
    page.goto((site / "december/gate/report.html").as_uri())
    lane = page.locator(".lane").first  # the bag's rest covers the place that is clicked
    lane.click(position={"x": lane.bounding_box()["width"] * 20 / 39, "y": 5})
    expect(page.locator("#moment")).to_have_text("2026-12-26 00:00:10")
    expect(page.locator(".going-on button")).to_have_text(["a suitcase has been left", "a person has passed"])
    page.locator("#sample").press("Home")
    seen = []
    for _ in range(39):
        seen.append(page.inner_text("#moment")[-2:])
        page.keyboard.press("ArrowRight")
    assert seen == [f"{second % 60:02}" for second in range(51, 90)]


def test_the_report_has_the_filters_of_the_command(site, page):
    page.goto((site / "december/gate/report.html").as_uri())
    expect(page.locator(".card")).to_have_count(3)
    page.locator("select", has_text="Any zone").select_option("Front door")
    expect(page.locator(".card")).to_have_count(2)
    page.locator("select", has_text="Any event").select_option("removed")
    expect(page.locator(".card")).to_contain_text(["suitcase has been removed"])
