"""Finding an event again: with `tabcap events`, and in the report."""

import json
import shutil
import tracemalloc
from datetime import datetime
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from typer.testing import CliRunner

from footage import bag, car, living_in, person, run, stage, walk
from jobs import write_video
from tabcap import SetupError
from tabcap_cli.main import app
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.outputs.digest import Digest
from tabcap_clients.jobs.cameras.outputs.query import Query
from tabcap_clients.jobs.cameras.outputs.search import Search

LEFT, PASSED, REMOVED, PARKED = "gate left", "gate passed", "gate removed", "yard parked"
NIGHT = stage(40, (3, [bag()] * 27), (15, walk(20)))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """At the gate a bag lies from 23:59:53 until 00:00:20, and someone passes at 00:00:05. A car parks at 06:00:02."""
    folder = tmp_path_factory.mktemp("site")
    gate = write_video(folder / "gate.mp4", NIGHT)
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
        (["--since", "9999d", "--until", "0:00:10"], [PASSED]),
        (["--now"], [PARKED]),
        (["--now", "--category", "item"], []),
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
    [
        (["--since", "01/02/2026"], "not one certain date"),
        (["--event", "stolen"], "not one of passed, left"),
        (["--since", "2026-12-25 22:00", "--until", "06:00"], "next day or every day"),
    ],
)
def test_a_filter_that_is_ambiguous_or_unknown_is_refused(site, filters, cause):
    with pytest.raises(SetupError, match=cause):
        search(site, *filters)


def test_what_a_review_writes_into_a_cameras_folder_is_private(site, tmp_path):
    gate = shutil.copytree(site / "december/gate", tmp_path / "gate")
    CliRunner().invoke(app, ["review", str(gate), "--accept", "event-1"], catch_exceptions=False)
    assert (gate / "report.html").stat().st_mode & 0o077 == 0


def test_a_search_follows_the_verdicts(site, tmp_path):
    gate = shutil.copytree(site / "december/gate", tmp_path / "gate")
    (passed,) = map(json.loads, search(gate, "--json", "--event", "passed"))
    CliRunner().invoke(app, ["review", str(gate), "--reject", passed["id"]], catch_exceptions=False)
    assert [json.loads(line)["event"] for line in search(gate, "--json")] == ["left", "removed"]


def event(number, happening, noun, minute, camera="gate", **fields):
    """So many minutes after 20:00 UTC on 1 July."""
    stamp = f"2026-07-01T{20 + minute // 60}:{minute % 60:02}:00+00:00"
    times = {"start": 60 * minute, "end": 60 * minute, "start_timestamp": stamp, "end_timestamp": stamp}
    names = {"id": f"event-{number}", "label": "", "first": "", "last": "", "peak": ""}
    return Event(event=happening, object=noun, camera=camera, **names, **times | fields)


def write_list(folder, events):
    (folder / "events.jsonl").write_text("".join(one.model_dump_json() + "\n" for one in events))
    return folder


def test_times_are_shown_and_searched_in_the_users_zone(tmp_path):
    write_list(tmp_path, [event(1, "passed", "cat", 30)])
    with living_in("Europe/Berlin"):
        for filters in (["--since", "22:00"], ["--since", "2026-07-01 22:29", "--until", "2026-07-01T20:31Z"]):
            assert [line[:19] for line in search(tmp_path, *filters)] == ["2026-07-01 22:30:00"]
        assert search(tmp_path, "--until", "21:00") == []


def test_a_search_needs_no_more_memory_for_more_events(tmp_path):
    def peak(count):
        write_list(tmp_path, (event(number, "passed", "cat", -number % 200) for number in range(count)))
        tracemalloc.start()
        try:
            assert Digest(one for _, one in Search([tmp_path], Query())).total == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) + 200_000 > peak(1000)


def test_the_digest_tells_a_night_of_several_cameras(site):
    assert search(site, "--digest") == [
        "From 2026-12-25 23:59 to 2026-12-26 06:00 there were 4 events at gate and yard. "
        "At gate, a suitcase was left in Front door at 23:59 and removed at 00:00. "
        "At yard, a car parked at 06:00, and was still there at the end. A person passed at gate."
    ]
    (text,) = search(site, "--digest", "--since", "2026-12-26 03:00")
    assert ("suitcase" in text, "no footage at gate after 2026-12-26 00:00" in text) == (False, True)


def test_the_digest_keeps_a_gap_that_began_earlier_and_both_things_that_two_folders_number_alike(tmp_path):
    gap = event(2, None, None, 0, kind="gap", end=3600, end_timestamp="2026-07-01T21:00:00+00:00")
    for name, events in (("a", [gap, event(1, "left", "suitcase", 70)]), ("b", [event(1, "left", "backpack", 90)])):
        (tmp_path / name).mkdir()
        write_list(tmp_path / name, events)
    (text,) = search(tmp_path, "--digest", "--since", "2026-07-01T20:30Z")
    assert all(words in text for words in ("suitcase was left", "backpack was left", "no footage for 60 minutes"))


def test_the_digest_counts_what_is_too_much_to_tell_and_says_when_a_camera_saw_nothing():
    night = [event(number, "parked", "car", number, ongoing=number < 2) for number in range(5)]
    night += [event(5, None, None, 10, kind="view_lost"), event(6, None, None, 20, kind="gap", end=20 * 60 + 7200)]
    night += [event(number, "passed", "person", number) for number in (30, 70, 80)] + [event(9, "passed", "fox", 90)]
    with living_in("Europe/Berlin"):
        assert Digest(night).text() == (
            "From 2026-07-01 22:00 to 23:30 there were 9 events at gate. "
            "5 cars parked; 2 were still there at the end. "
            "3 people and a fox passed; the busiest hour began at 23:00, with 3. "
            "The view was covered or dark once; there is no footage for 2 hours."
        )


def test_the_timeline_follows_a_card_outlives_a_clip_and_shows_nobody_who_has_gone(site, page):
    page.goto((site / "december/gate/report.html").as_uri())
    expect(page.get_by_text("A suitcase was left in Front door at 23:59 and removed at 00:00.")).to_be_visible()
    card = page.locator(".card", has_text="a person has passed")
    card.get_by_text("Show on the timeline").click()
    expect(page.locator("#moment")).to_have_text("2026-12-26 00:00:05")
    link = card.get_by_role("link", name="Clip")
    (passed,) = map(json.loads, search(site, "--json", "--event", "passed"))
    assert link.get_attribute("href").endswith(f"#t={passed['start'] - 1 - passed['clip_start']:g}")
    card.get_by_role("link", name="Picture").click()
    page.go_back()
    expect(page.locator("#moment")).to_have_text("2026-12-26 00:00:05")

    page.locator(".player .views").click()
    expect(page.locator("#viewer img")).to_have_count(2)
    page.keyboard.press("Escape")

    edges = page.locator(".bars i").evaluate_all("bars => bars.map((bar) => bar.getBoundingClientRect().toJSON())")
    lane = page.locator(".bars").bounding_box()
    for tenth in range(150, 230):  # while the person walks
        x = lane["x"] + lane["width"] * tenth / 390
        assert any(edge["left"] - 0.5 <= x <= edge["right"] + 0.5 for edge in edges)

    for second in range(25, 40):
        page.evaluate("(at) => state.set({ at })", second)
        for address in page.locator(".player .side:last-child img").evaluate_all("all => all.map((one) => one.src)"):
            picture = np.asarray(Image.open(urlopen(address)).convert("RGB").resize((256, 192)), int)
            assert np.abs(picture - NIGHT[second]).max(axis=2)[20:80].mean(axis=0).max() < 40


def test_a_card_says_who_left_an_item_and_shows_the_frames_from_before_during_and_after(tmp_path, page):
    visit = [person(x) for x in (0, 28, 56, 84, 84, 84, 56, 28, 0)]
    run(write_video(tmp_path / "gate.mp4", stage(22, (2, visit), (6, [bag()] * 16))), dwell=8)
    page.goto((tmp_path / "out/report.html").as_uri())
    by = page.locator(".card", has_text="a person has passed").locator(".dot").first.inner_text()
    card = page.locator(".card", has_text="has been left")
    expect(card.locator(".facts div", has_text="by")).to_contain_text(by)
    expect(card.locator("figcaption")).to_contain_text(["During", "After"])
    card.locator("input").press("Home")
    expect(card.locator("figcaption")).to_contain_text(["Before", "During"])


def test_the_report_follows_the_clocks_when_they_change(tmp_path, page):
    with living_in("Europe/Berlin"):
        video = write_video(tmp_path / "gate.mp4", stage(8, (4, [bag()] * 4)))
        run(video, dwell=2, start=datetime.fromisoformat("2026-03-29T00:59:57Z"))
    page.goto((tmp_path / "out/report.html").as_uri())
    expect(page.locator("#moment")).to_have_text("2026-03-29 03:00:01")
    expect(page.locator(".card")).to_contain_text("2026-03-29 03:00:01")
    page.locator("#sample").press("Home")
    expect(page.locator("#moment")).to_have_text("2026-03-29 01:59:58")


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
