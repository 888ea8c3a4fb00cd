"""A reviewed batch whose changes have known looks and places."""

from contextlib import contextmanager

from PIL import Image

from difference import LEVEL, DifferenceCaptioner, ground, with_block
from jobs import BLOCK, editing, rows, write_raster
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.job import run_job
from tabcap_clients.jobs.pairs.batch import BatchSource
from tabcap_clients.jobs.publishing import publisher_for
from tabcap_clients.review.deciding import Order, decide
from tabcap_clients.review.places import places_of
from tabcap_clients.review.rewriting import Rewriter, rewrite
from tabcap_clients.review.site import ReviewSite

FAR_BLOCK = (48, 0, 64, 16)
SCENES = {
    "glare": ("white", BLOCK),
    "glare again": ("white", (16, 32, 32, 52)),
    "far": ("white", FAR_BLOCK),
    "suitcase": ("magenta", BLOCK),
    "person": ("red", BLOCK),
    "quiet": (None, None),
}


def run_batch(folder, out="out", scenes=SCENES, captioner=None, **options):
    if not (folder / "A").exists():
        background = ground(64, 64) // 2
        for side in "AB":
            (folder / side).mkdir(parents=True)
        for name, (colour, box) in scenes.items():
            Image.fromarray(background).save(folder / "A" / f"{name}.png")
            after = with_block(background, box, level=LEVEL[colour]) if colour else background
            Image.fromarray(after).save(folder / "B" / f"{name}.png")
    run_job(BatchSource(folder), captioner or DifferenceCaptioner(), folder / out, **options)
    return folder / out


def run_raster(folder, *blocks):
    from tabcap_clients.jobs.land import open_rasters

    captioner, before = DifferenceCaptioner(), ground(256, 256) // 2
    dates = write_raster(folder / "2020.tif", before), write_raster(folder / "2021.tif", with_block(before, *blocks))
    with open_rasters(*map(str, dates), captioner.info()) as source:
        run_job(source, captioner, folder / "out")
    return folder / "out"


def give(out, *orders):
    with open_folder(out, write=True) as store:
        ids = decide(publisher_for(store), [Order(*order) for order in orders])
    rewrite(out)
    return ids


def found(out):
    """The changes of each pair that has any."""
    return {row["id"]: row["changes"] for row in rows(out) if row.get("changes")}


def set_aside(out):
    return {line["scene"]: line["reason"] for line in rows(out, "set-aside.jsonl")}


@contextmanager
def reviewing(out, captioner=DifferenceCaptioner):
    with open_folder(out, write=True) as store:
        job = publisher_for(store)
        with (
            places_of(job) as places,
            Rewriter(out, print) as rewriter,
            ReviewSite(job, places, rewriter, captioner) as page,
            editing(page.site()) as editor,
        ):
            yield editor.url
