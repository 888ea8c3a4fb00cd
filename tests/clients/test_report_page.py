import shutil

import numpy as np
from PIL import Image
from playwright.sync_api import expect

from difference import DifferenceCaptioner, ground, with_block
from jobs import BLOCK, write_manifest
from tabcap_clients.jobs.job import run_job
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
    expect(page.locator("h1")).to_have_text("2 of 2 compared pairs changed, and 1 failed")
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
