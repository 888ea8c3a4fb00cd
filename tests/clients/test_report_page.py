import re
import shutil
from collections import Counter
from datetime import datetime

import numpy as np
import pytest
from jinja2 import ChoiceLoader, DictLoader
from PIL import Image
from playwright.sync_api import expect

from difference import LEVEL, DifferenceCaptioner, ground, with_block
from jobs import BLOCK, write_manifest
from tabcap import Change, Edit
from tabcap_clients import pages
from tabcap_clients.jobs.job import run_job
from tabcap_clients.jobs.pairs.batch import BatchSource
from tabcap_clients.reports import pictures
from tabcap_clients.reports.page import Area, Comparison, Entry, Link, Overview, Page, facets_of, write_page

MARKUP = "</script><b id=injected>Zoé & co"
HOUSE = Change(
    caption="a field has become a barn",
    box=(8, 8, 40, 40),
    score=0.9,
    event="appeared",
    category="building",
    object="barn",
    before_object="field",
    after_object="building",
    outline=[[[(8, 8), (40, 8), (8, 40), (8, 8)]]],
)


def report_of(manifest, captioner=None):
    run_job(BatchSource(manifest), captioner or DifferenceCaptioner(), manifest.parent / "out")
    return manifest.parent / "out/report.html"


def report_with(folder, entries, overview=None, **fields):
    overview = overview or Overview("batch", {})
    page = Page("made up", "Entries", "sample", overview, entries, **fields)
    write_page(page, Counter(), [], DifferenceCaptioner().info(), [], pictures.Pictures(folder))
    return folder / "report.html"


def entry_of(change):
    shown = [Comparison(["a.jpg", "a.jpg"], (64, 64), [change])]
    return Entry("change", change.event, change.caption, change.score, comparisons=shown, facets=facets_of([change]))


def sent_alone(report, folder):
    (folder / "inbox").mkdir()
    return (folder / shutil.copy(report, folder / "inbox")).as_uri()


def ids(page):
    return page.locator("#changes .card .dot")


def loaded(page):
    return page.evaluate("Promise.all([...document.images].map((image) => image.decode())).then((all) => all.length)")


def position(part, frame, side=64):
    part, frame = part.bounding_box(), frame.bounding_box()
    x, y = part["x"] - frame["x"], part["y"] - frame["y"]
    return np.array([x, y, x + part["width"], y + part["height"]]) * side / frame["width"]


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    folder, empty = tmp_path_factory.mktemp("yard"), ground(64, 64) // 2
    person, car = with_block(empty, BLOCK, level=LEVEL["red"]), with_block(empty, (41, 9, 55, 22), level=LEVEL["blue"])
    for name, pixels in {"empty": empty, "person": person, "car": car}.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    Edit(visible=[[row > 0 or column >= 4 for column in range(16)] for row in range(16)]).write(folder / "edit.json")
    (folder / "pairs.csv").write_text(
        "id,before,after,ignore,edit\n"
        'came,empty.png,person.png,"32,0,64,16",\nwent,person.png,empty.png,,edit.json\n'
        "parked,empty.png,car.png,,\nswapped,person.png,car.png,,\nquiet,empty.png,empty.png,,\n"
    )
    return report_of(folder / "pairs.csv").as_uri() + "#order=source"


@pytest.fixture(scope="module")
def long_report(tmp_path_factory):
    """Sixty changed pairs, each with an after picture of its own, of which only some are inside the page."""
    manifest = write_manifest(folder := tmp_path_factory.mktemp("long"), 0)
    for number in range(60):
        Image.fromarray(with_block(ground(64, 64), BLOCK, level=255 - number)).save(folder / f"p{number}.png")
    lines = [f"empty.png,p{number}.png,{'north' if number < 53 else 'south'}\n" for number in range(60)]
    manifest.write_text("before,after,site\n" + "".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pictures, "EMBEDDED_PICTURES", 11)
        return report_of(manifest)


def test_a_batch_report_ranks_searches_and_filters(page, tmp_path):
    manifest = write_manifest(tmp_path, 0)
    Image.fromarray(with_block(ground(64, 64), BLOCK, level=140)).save(tmp_path / "faint.png")
    pairs = ["faint,empty.png,faint.png,", f"{MARKUP},empty.png,block.png,{MARKUP}"]
    manifest.write_text("\n".join([f"id,before,after,{MARKUP}", *pairs]), encoding="utf-8")
    page.goto(report_of(manifest, DifferenceCaptioner(plain=True)).as_uri())

    expect(page.locator("h1")).to_have_text("2 of 2 pairs changed")
    expect(ids(page)).to_have_text([MARKUP, "faint"])
    expect(page.locator("#injected")).to_have_count(0)
    assert np.allclose(
        position(page.locator(".card .box").nth(1), page.locator(".card .frame").nth(1)), BLOCK, atol=0.5
    )
    page.fill("#search", "ZOE")
    expect(ids(page)).to_have_text([MARKUP])
    page.fill("#search", "")
    page.fill("#score", "0.75")
    expect(ids(page)).to_have_text([MARKUP])


def test_a_card_shows_the_outline_its_name_and_what_was_ignored(page, yard):
    page.goto(yard)
    came, went, parked = (page.locator(".card").nth(index).locator(".frame").nth(1) for index in range(3))
    drawn = "(path) => { const { x, y, width, height } = path.getBBox(); return [x, y, x + width, y + height]; }"
    assert parked.locator(".outline path").first.evaluate(drawn) == [41, 9, 55, 22]
    assert np.allclose(position(parked.locator(".outline path").first, parked), [41, 9, 55, 22], atol=2)
    expect(parked.locator(".box b")).to_have_text("car")
    expect(page.locator(".card").nth(2).locator(".chips .chip")).to_have_text(["vehicle", "car", "appeared"])
    assert came.locator(".area.ignored path").first.evaluate(drawn) == [32, 0, 64, 16]
    assert went.locator(".area.ignored path").first.evaluate(drawn) == [0, 0, 16, 4]


def test_without_scripts_a_card_still_has_the_outline_and_the_names(browser, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(report_with(tmp_path, [entry_of(HOUSE)]).as_uri())
        expect(page.locator(".card path").first).to_have_attribute("d", "M8.0,8.0 40.0,8.0 8.0,40.0 8.0,8.0Z")
        expect(page.locator(".card .chip")).to_have_text(["building", "barn", "appeared"])


def test_a_tag_stands_on_its_outline_and_not_on_the_corner_of_its_box(page, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")
    tent = HOUSE.model_copy(update={"outline": [[[(30, 8), (40, 40), (8, 40), (30, 8)]]]})
    page.goto(report_with(tmp_path, [entry_of(tent)]).as_uri())
    left, _, _, bottom = position(page.locator(".card .box b").last, page.locator(".card .frame").last)
    assert (left, bottom) == pytest.approx((30, 8), abs=1)


def test_on_land_each_picture_is_tagged_with_the_finest_name_of_its_cover(page, tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")
    gone = HOUSE.model_copy(update={"event": "disappeared", "before_object": "building", "after_object": "field"})
    page.goto(report_with(tmp_path, [entry_of(HOUSE), entry_of(gone)]).as_uri())
    expect(page.locator(".card .box b")).to_have_text(["field", "barn", "barn", "field"])


def test_a_search_matches_from_the_start_of_a_word(page, yard):
    page.goto(yard)
    page.fill("#search", "appeared")
    expect(ids(page)).to_have_text(["came", "parked", "swapped"])
    page.fill("#search", "disapp")
    expect(ids(page)).to_have_text(["went", "swapped"])
    page.fill("#search", "c.r (")
    expect(ids(page)).to_have_count(0)


def test_facets_must_hold_of_one_change_and_survive_a_link_and_back(page, yard):
    page.goto(yard)
    page.select_option("#facet-category", "person")
    expect(ids(page)).to_have_text(["came", "went", "swapped"])
    page.select_option("#facet-event", "appeared")
    expect(ids(page)).to_have_text(["came"])
    page.locator(".top nav a").first.evaluate("(link) => (link.href = 'run.json')")  # a file that is shown, not saved
    page.locator(".top nav a").first.click()
    page.wait_for_url("**/run.json")
    page.go_back()
    expect(ids(page)).to_have_text(["came"])
    expect(page.locator("#facet-category")).to_have_value("person")
    page.goto(f"{yard}&object=car")
    expect(ids(page)).to_have_text(["parked", "swapped"])
    page.goto(f"{yard}&object=crane")
    expect(page.locator("#changes .tally")).to_have_text("0 of 4 match")
    page.click("#clear")
    expect(ids(page)).to_have_count(4)


@pytest.mark.parametrize(
    ("start", "offsets", "since", "until"),
    [
        (None, [], "0:40", "100"),
        (datetime(2026, 3, 29, 1, 59), [(60, 3600)], "2026-03-29T01:59:40", "2026-03-29T03:00:40"),
    ],
)
def test_a_jobs_own_facets_and_times_are_filters(page, tmp_path, start, offsets, since, until):
    periods = {"early": (0, 39), "long": (5, 500), "late": (100.5, 120), "later": (101, 120)}
    entries = [
        Entry("change", id, "a visit", 0.9, facets=[{"zone": ["yard", "gate"][: len(id) - 3]}], period=period)
        for id, period in periods.items()
    ]
    page.goto(report_with(tmp_path, entries, start=start, offsets=offsets).as_uri())
    page.select_option("#facet-zone", "gate")
    expect(ids(page)).to_have_text(["early", "later"])
    page.select_option("#facet-zone", "yard")
    page.fill("#from", since)
    page.fill("#to", until)
    expect(ids(page)).to_have_text(["long", "late"])
    page.wait_for_url(re.compile("to="))
    page.reload()
    expect(ids(page)).to_have_text(["long", "late"])


def test_the_score_filter_compares_exact_scores_and_agrees_with_the_cards(page, tmp_path):
    entries = [Entry("change", str(score), "a change", score) for score in (0.75, 0.7496)]
    page.goto(report_with(tmp_path, entries).as_uri())
    expect(page.locator(".card .heading b")).to_have_text(["0.75", "0.74"])
    page.fill("#score", "0.75")
    expect(ids(page)).to_have_text(["0.75"])


def test_a_long_report_draws_one_page_at_a_time_and_searches_all(page, long_report):
    page.goto(long_report.as_uri())
    expect(page.locator(".card")).to_have_count(50)
    page.fill("#search", "59")
    expect(ids(page)).to_have_text(["p59"])
    page.fill("#search", "")
    page.click("#changes .more")
    expect(page.locator(".card")).to_have_count(60)
    assert loaded(page) == 120
    expect(page.locator("#alone")).to_be_hidden()


def test_the_browsers_own_print_has_every_match_with_its_picture_and_names_the_filter(page, long_report):
    page.goto(f"{long_report.as_uri()}#search=north")
    page.evaluate("reveal(ENTRIES[52])")
    expect(ids(page)).to_have_text(["p50", "p51", "p52"])
    page.evaluate("addEventListener('beforeprint', () => (printed = document.querySelector('main').textContent))")
    paper = page.pdf()
    assert re.findall(r"(p\d+)Score", page.evaluate("printed")) == [f"p{number}" for number in range(53)]
    assert paper.count(b"/DCTDecode") == 1 + 53
    expect(ids(page)).to_have_count(3)
    page.emulate_media(media="print")
    expect(page.locator(".toolbar")).to_be_hidden()
    expect(page.get_by_text("Filtered by: the words north.")).to_be_visible()


def test_the_print_button_prints_every_match(page, long_report):
    page.goto(f"{long_report.as_uri()}#search=north")
    page.evaluate("() => { print = () => (printed = [...document.images].filter((one) => one.naturalWidth).length); }")
    page.click("#print")
    assert page.wait_for_function("() => window.printed").json_value() == 2 * 53


@pytest.mark.parametrize("screen", [(1280, 720), (390, 800)])
def test_a_picture_is_enlarged_and_zoomed_with_the_keyboard_or_the_wheel(page, yard, screen):
    page.set_viewport_size({"width": screen[0], "height": screen[1]})
    page.goto(yard)
    small = page.locator(".card .frame").first.bounding_box()["width"]
    page.locator(".card .enlarge").first.press("Enter")
    before, after = page.locator("#viewer .frame").all()
    fitted = after.bounding_box()["width"]
    assert fitted > 2 * small
    page.keyboard.press("+")
    assert before.bounding_box()["width"] == pytest.approx(1.5 * fitted, abs=1)

    def middle_of_the_change():
        box = after.locator(".box").bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    page.mouse.move(*(under := middle_of_the_change()))
    page.mouse.wheel(0, -250)
    expect(page.locator("#zoom-level")).to_have_text("3.0×")
    assert middle_of_the_change() == pytest.approx(under, abs=2)
    page.keyboard.press("Escape")
    expect(page.locator(".card .enlarge").first).to_be_focused()


def test_the_viewer_has_the_large_picture_though_the_page_holds_a_small_one(page, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "EMBEDDED_BYTES", 200_000)
    manifest, wide = write_manifest(tmp_path, 1), ground(900, 1600)
    Image.fromarray(wide).save(tmp_path / "empty.png", compress_level=0)
    Image.fromarray(with_block(wide, (0, 0, 400, 400))).save(tmp_path / "block.png", compress_level=0)
    report = report_of(manifest)
    for address, width in ((report.as_uri(), 1600), (sent_alone(report, tmp_path), 560)):
        page.goto(address)
        page.click(".card .views")
        expect(page.locator(".card img").last).to_have_js_property("naturalWidth", 560)
        expect(page.locator("#viewer img").last).to_have_js_property("naturalWidth", width)
    expect(page.locator("#alone")).to_contain_text("All of its pictures are here, at a reduced size.")


def test_a_report_that_was_sent_alone_says_what_is_missing(page, long_report, tmp_path):
    page.goto(sent_alone(long_report, tmp_path))
    expect(page.locator("#alone")).to_be_visible()
    expect(page.locator("#alone")).to_contain_text(re.compile(r"\(results.jsonl, .*\) and 50 of its pictures"))
    expect(page.locator("a[href]")).to_have_count(0)
    expect(page.locator(".card .missing")).to_have_count(40)
    assert loaded(page) == 50 + 10


def test_without_scripts_the_changes_are_listed_with_their_pictures(browser, long_report, tmp_path):
    with browser.new_page(java_script_enabled=False) as page:
        page.goto(sent_alone(long_report, tmp_path))
        expect(page.locator(".card .dot")).to_have_text([f"p{number}" for number in range(60)])
        expect(page.get_by_text("not inside this page")).to_have_count(50)
        page.locator(".card .frame").nth(1).screenshot(path=tmp_path / "after.png")
    with Image.open(tmp_path / "after.png") as shot:
        assert np.asarray(shot.convert("L").resize((64, 64)))[[40, 10], 24].tolist() == pytest.approx([255, 80], abs=50)


@pytest.mark.parametrize(
    ("sound", "headline"), [(0, "All 2 pairs failed"), (120, "60 of 120 compared pairs changed, and 2 failed")]
)
def test_failures_are_on_the_first_screen(page, tmp_path, sound, headline):
    manifest = write_manifest(tmp_path, sound)
    manifest.write_text(manifest.read_text() + "lost,empty.png,gone.png\nmislaid,empty.png,away.png\n")
    page.goto(report_of(manifest).as_uri())
    expect(page.locator("h1")).to_have_text(headline)
    expect(page.locator("#failed li", has_text="gone.png")).to_be_in_viewport()
    page.click("#failed a")
    expect(page.locator("#failures .row:focus")).to_contain_text("gone.png")
    expect(page.locator("#failures .row").last).to_be_in_viewport()


def test_back_from_the_failures_returns_to_the_filters_one_choice_at_a_time(page, tmp_path):
    entries = [Entry("change", name, "a visit", 0.9, facets=[{"object": name}]) for name in ("car", "dog")]
    page.goto(report_with(tmp_path, [*entries, Entry("error", "lost", "no such file")]).as_uri())
    page.select_option("#facet-object", "dog")
    page.locator("#search").press_sequentially("visit")
    page.click("#failed a")
    expect(page.locator(".row:focus")).to_contain_text("lost")
    page.go_back()
    expect(page.locator("#search")).to_have_value("visit")
    expect(ids(page)).to_have_text(["dog"])
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    expect(ids(page)).to_have_text(["dog"])
    page.go_back()
    expect(ids(page)).to_have_text(["car", "dog"])


def test_no_change_with_a_warning_is_announced_and_listed_first(page, tmp_path):
    entries = [Entry("unchanged", f"sound-{number}", "there is no change", 0.2) for number in range(20)]
    entries.append(Entry("unchanged", "askew", "there is no change", 0.1, warnings=["the views differ"]))
    page.goto(report_with(tmp_path, entries).as_uri())
    expect(page.locator("#doubtful")).to_contain_text("1 of the samples with no change")
    expect(page.locator("#unchanged .row").first).to_contain_text("the views differ")


def test_a_plural_finds_its_singular_and_no_longer_word(page, tmp_path):
    nouns = {"buildings": "building", "buses": "bus", "lorries": "lorry", "shelves": "shelf", "people": "person"}
    entries = [Entry("change", noun, f"one {noun}", 0.9) for noun in [*nouns.values(), "car", "cart"]]
    page.goto(report_with(tmp_path, entries).as_uri())
    for plural, noun in (nouns | {"cars": "car"}).items():
        page.fill("#search", plural)
        expect(ids(page)).to_have_text([noun])


def test_the_most_frequent_changes_are_written_whole_and_follow_the_filters(page, tmp_path):
    long = HOUSE.model_copy(update={"before_object": "strip of low and scattered coastal vegetation"})
    pond = HOUSE.model_copy(update={"category": "water", "object": "pond"})
    page.goto(report_with(tmp_path, map(entry_of, [long, long, pond])).as_uri())
    first = page.locator(".frequent .sentence").first
    expect(first).to_contain_text("has become a barn")
    assert first.evaluate("(text) => text.scrollWidth <= text.clientWidth")
    page.select_option("#facet-category", "water")
    expect(page.locator(".frequent")).to_have_text(["a field has become a pond1"])
    expect(page.locator("#facet-object option")).to_have_text(["Any object", "barn (0)", "pond (1)"])


def test_the_keyboard_goes_through_the_overviews_marks_to_a_card_and_back(page, tmp_path, monkeypatch):
    script = "function drawOverview(data, { entries, mark }) { return entries.map((entry) => mark(entry)); }"
    overviews = DictLoader(
        {"overviews/marks.js": script, "overviews/marks.css": ".mark { position: static; padding: 9px; }"}
    )
    monkeypatch.setattr(pages._ENVIRONMENT, "loader", ChoiceLoader([overviews, pages._ENVIRONMENT.loader]))
    entries = [Entry("change", id, "a change", score) for id, score in (("weak", 0.6), ("strong", 0.9), ("fair", 0.7))]
    page.goto(report_with(tmp_path, entries, Overview("marks", {}, way_back="Show on the map")).as_uri())
    page.focus("#print")
    for key in ("Tab", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".card:focus .dot")).to_have_text("fair")
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="fair: a change")).to_be_focused()


def test_a_report_shows_its_summary_its_verdicts_and_what_was_set_aside(page, tmp_path):
    seen = Entry("change", "seen", "a visit", 0.9, review="accepted", links=[Link("Clip", "clips/a #1.mp4", 12.5)])
    entries = [seen, Entry("change", "unseen", "a visit", 0.8)]
    page.goto(report_with(tmp_path, entries, summary=MARKUP, set_aside=3).as_uri())
    expect(page.locator("#summary")).to_have_text(MARKUP)
    expect(page.locator("#set-aside")).to_contain_text("3 things were set aside")
    expect(page.locator("#set-aside a")).to_have_attribute("href", "set-aside.jsonl")
    page.select_option("#facet-review", "accepted")
    expect(ids(page)).to_have_text(["seen"])
    expect(page.locator(".card .chip")).to_have_text("accepted")
    expect(page.get_by_text("Clip")).to_have_attribute("href", "clips/a%20%231.mp4#t=12.5")


def test_a_zone_of_very_many_corners_keeps_its_shape_and_adds_little_to_a_report(tmp_path):
    coast = [(x, 50 + np.sin(x)) for x in np.linspace(0, 600, 100_000).tolist()]
    zone = Area("zone", [*coast, (600, 400), (0, 400)], "shore")
    assert zone.points[-2:] == [[600, 400], [0, 400]]
    assert np.diff(np.array(zone.points)[:-2, 0]).max() < 8

    def size(areas):
        shown = [Comparison(["a.jpg", "a.jpg"], (640, 480), [], areas=areas)] * 24
        return report_with(tmp_path, [Entry("change", "1", "a visit", comparisons=shown)]).stat().st_size

    assert size([zone]) - size([]) < 10_000


def test_only_unused_pictures_and_drafts_are_cleared_away(tmp_path):
    store = pictures.Pictures(tmp_path)
    used, _ = (store.save(key, lambda: Image.new("RGB", (8, 8))) for key in "ab")
    for name in (".partial-0a1b.jpg", "mine.jpg"):
        (tmp_path / pictures.FOLDER / name).touch()
    store.keep({used})
    assert set((tmp_path / pictures.FOLDER).iterdir()) == {tmp_path / used, tmp_path / pictures.FOLDER / "mine.jpg"}
