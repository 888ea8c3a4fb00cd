import os
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tabcap.errors import SetupError
from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import say
from tabcap_cli.inspect import Browser, Port, serve_page

if TYPE_CHECKING:
    from tabcap_clients.jobs.publishing import Publisher
    from tabcap_clients.review.deciding import Order


def review(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The --out of batch, raster, camera or watch.")],
    accept: Annotated[list[str] | None, typer.Option(metavar="ID", help="It is right. May be repeated.")] = None,
    reject: Annotated[list[str] | None, typer.Option(metavar="ID", help="It is false. May be repeated.")] = None,
    relabel: Annotated[
        list[str] | None, typer.Option(metavar="ID=NAME", help="It is real, and has this name. May be repeated.")
    ] = None,
    undo: Annotated[list[str] | None, typer.Option(metavar="ID", help="Forget its verdict. May be repeated.")] = None,
    sample: Annotated[
        int | None,
        typer.Option(min=1, max=10_000, metavar="N", help="Label N random pixels, for accuracy.json."),
    ] = None,
    port: Port = 0,
    browser: Browser = True,
    url: Url = None,
    repository: RepositoryOption = None,
) -> None:
    """Accept, reject and relabel what a job found, on a page or by id. What is like it follows."""
    from tabcap_clients.jobs.folder import open_folder
    from tabcap_clients.jobs.publishing import publisher_for
    from tabcap_clients.review.deciding import Order, relabel_order
    from tabcap_clients.review.places import places_of
    from tabcap_clients.review.rewriting import Rewriter
    from tabcap_clients.review.site import ReviewSite

    with ExitStack() as stack:
        job = publisher_for(stack.enter_context(open_folder(folder, write=True)))
        if job.private:
            stack.callback(os.umask, os.umask(0o077))
        if not job.is_finished:
            job.catch_up()
        orders = [Order("accept", id) for id in accept or ()]
        orders += [Order("reject", id) for id in reject or ()]
        orders += [relabel_order(job, text) for text in relabel or ()]
        orders += [Order("undo", id) for id in undo or ()]
        if sample and orders:
            raise SetupError("--sample is labelled on a page, so give it apart from verdicts")
        if sample:
            return _label_sample(job, sample, port, browser)
        if orders:
            return _give_verdicts(job, orders)
        places = stack.enter_context(places_of(job))
        rewriter = stack.enter_context(Rewriter(folder, lambda warning: say(f"warning: {warning}")))
        captioner = cache(lambda: stack.enter_context(open_captioner(url, repository)))
        with ReviewSite(job, places, rewriter, captioner) as page:
            serve_page(page.site(), port, browser, "stores each verdict at once")
        if rewriter.is_behind:
            say("Writing the job's files…")
        return None


def _give_verdicts(job: "Publisher[Any]", orders: "list[Order]") -> None:
    from tabcap_clients.review.deciding import decide
    from tabcap_clients.review.queue import Queue, heading, standing
    from tabcap_clients.review.rewriting import rewrite

    queue = Queue(job)
    before = queue.judged
    ids = dict.fromkeys(decide(job, orders))
    queue.read_findings()
    queue.judge_again()
    followers = [id for id, judged in queue.judged.items() if id in before and standing(judged) != standing(before[id])]
    for id in ids | dict.fromkeys(followers):
        if (judged := queue.judged.get(id)) and (change := judged.finding.change):
            category = f" ({change.category})" if change.category not in (None, change.object) else ""
            print(f"{id}\t{heading(judged.finding)}{category}\t{standing(judged) or 'not reviewed'}")
    summary = rewrite(job.folder)
    for warning in summary.warnings:
        say(f"warning: {warning}")
    say(f"{summary.headline}.")


def _label_sample(job: "Publisher[Any]", size: int, port: int, browser: bool) -> None:
    if job.run.command != "raster":
        raise SetupError(f"--sample needs a raster job, and {job.folder} is from `tabcap {job.run.command}`")
    from tabcap_clients.review.accuracy import FILE, Sample, write_accuracy
    from tabcap_clients.review.places import Tiles
    from tabcap_clients.review.sample_site import sample_site

    with Tiles(job) as tiles:
        tiles.read(0, (0, 0, 1, 1))  # rasters that have gone are named before anything is drawn
        job.publish()  # the sample is of the map as the verdicts leave it
        sample = Sample.open(job.store, size)
        write_accuracy(job.store)
        serve_page(sample_site(job.store, sample, tiles), port, browser, "stores each label at once")
    for warning in sample.statement()["warnings"]:
        say(f"warning: {warning}")
    say(f"Accuracy: {job.folder / FILE}")
