import shutil

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from difference import DifferenceCaptioner, ground, with_block
from jobs import BLOCK, write_manifest, write_raster, write_video
from tabcap_clients.jobs.cameras import CameraSource
from tabcap_clients.jobs.job import run_job
from tabcap_clients.jobs.land import open_rasters
from tabcap_clients.jobs.pairs.batch import BatchSource

MARKUP = "</script><b id=injected>Zoé & co"


def show(page, source, out):
    run_job(source, DifferenceCaptioner(), out)
    page.goto((out / "report.html").as_uri())


def loaded(page):
    return page.evaluate("Promise.all([...document.images].map((image) => image.decode())).then((all) => all.length)")


def test_a_batch_report_ranks_searches_and_filters(page, tmp_path):
    manifest = write_manifest(tmp_path, 0)
    Image.fromarray(with_block(ground(64, 64), BLOCK, level=140)).save(tmp_path / "faint.png")
    pairs = ["faint,empty.png,faint.png,", f"{MARKUP},empty.png,block.png,{MARKUP}", "lost,empty.png,gone.png,"]
    manifest.write_text("\n".join([f"id,before,after,{MARKUP}", *pairs]), encoding="utf-8")
    show(page, BatchSource(manifest), tmp_path / "out")

    ids = page.locator(".card .dot")
    expect(page.locator("h1")).to_have_text("2 of 3 pairs changed")
    expect(ids).to_have_text([MARKUP, "faint"])
    expect(page.locator("#injected")).to_have_count(0)
    expect(page.locator("#failures")).to_contain_text("gone.png")
    frame, box = (page.locator(selector).nth(1).bounding_box() for selector in (".card .frame", ".card .box"))
    corner = np.array([box["x"] - frame["x"], box["y"] - frame["y"]]) * 64 / frame["width"]
    assert np.allclose(corner, BLOCK[:2], atol=0.5)

    page.fill("#search", "ZOE")
    expect(ids).to_have_text([MARKUP])
    page.fill("#search", "")
    page.fill("#score", "0.75")
    expect(ids).to_have_text([MARKUP])
    page.emulate_media(media="print")
    expect(page.locator(".toolbar")).to_be_hidden()


def test_a_short_report_shows_its_pictures_when_sent_alone(page, tmp_path):
    run_job(BatchSource(write_manifest(tmp_path, 4)), DifferenceCaptioner(), tmp_path / "out")
    page.goto((tmp_path / shutil.copy(tmp_path / "out/report.html", tmp_path)).as_uri())
    assert loaded(page) == 4


def test_a_long_report_draws_one_page_at_a_time_and_searches_all(page, tmp_path):
    show(page, BatchSource(write_manifest(tmp_path, 240)), tmp_path / "out")
    expect(page.locator(".card")).to_have_count(50)
    page.click("#changes .more")
    expect(page.locator(".card")).to_have_count(100)
    page.fill("#search", "p238")
    expect(page.locator(".card .dot")).to_have_text(["p238"])


def test_a_change_on_the_map_leads_to_its_pictures(page, tmp_path):
    land = ground(448, 448)
    built = with_block(land, (32, 32, 64, 64), (320, 320, 352, 352))
    paths = [str(write_raster(tmp_path / name, pixels)) for name, pixels in (("a.tif", land), ("b.tif", built))]
    with open_rasters(*paths, DifferenceCaptioner().info()) as source:
        show(page, source, tmp_path / "out")
    after = page.locator(".maps .frame").nth(1)
    side = after.bounding_box()["width"]
    after.click(position={"x": side * 336 / 448, "y": side * 336 / 448})
    expect(page.locator(".card:focus")).to_contain_text("320, 320, 352, 352")
    assert loaded(page) == 6


def test_an_event_on_the_timeline_can_be_stepped_through(page, tmp_path):
    yard = ground(96, 128)
    Image.fromarray(yard).save(tmp_path / "empty.png")
    video = write_video(tmp_path / "yard.mp4", [yard, *[with_block(yard, BLOCK)] * 3, yard])
    show(page, CameraSource(video, DifferenceCaptioner().info(), baseline=tmp_path / "empty.png"), tmp_path / "out")
    page.click(".lane .mark")
    expect(page.locator(".card:focus .facts")).to_contain_text("from0:00:01to0:00:03")
    page.fill(".steps input", "2")
    expect(page.locator(".card figcaption")).to_have_text(["empty.png", "0:00:03"])
