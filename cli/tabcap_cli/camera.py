from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from tabcap_cli import jobs
from tabcap_cli.connection import RepositoryOption, Url, open_captioner


def camera(
    footage: Annotated[Path, typer.Argument(metavar="VIDEO_OR_FOLDER", help="A video file, or a folder of stills.")],
    out: jobs.Out,
    every: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="SECONDS", help="Time between samples; 0 takes all.  [default: 1; for stills, all]"
        ),
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Compare each sample with this, not with the previous one.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            "--ignore",
            "--ignore-mask",
            metavar="BOX_OR_MASK",
            help="Silence x0,y0,x1,y1, or the white part of a mask image. May be repeated.",
        ),
    ] = None,
    tiles: Annotated[
        int,
        typer.Option(min=1, max=8, metavar="N", help="Look at N×N overlapping tiles, for small things in wide views."),
    ] = 1,
    start: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M"],
            metavar="'YYYY-MM-DD HH:MM:SS'",
            help="When the footage starts, so that events show the time of day.",
        ),
    ] = None,
    url: Url = None,
    repository: RepositoryOption = None,
    overwrite: jobs.Overwrite = False,
    concurrency: jobs.Concurrency = 16,
    timeout: jobs.Timeout = 60,
    retry_for: jobs.RetryFor = 45,
    metrics_port: jobs.MetricsPort = None,
) -> None:
    """Find the events in a fixed camera's footage and write a report."""
    from tabcap_clients.sources.camera import CameraSource

    with open_captioner(url, repository, timeout) as captioner:
        source = CameraSource(
            footage, captioner.info(), every=every, baseline=baseline, ignore=ignore or (), tiles=tiles, start=start
        )
        jobs.run(
            source,
            captioner,
            out,
            overwrite=overwrite,
            concurrency=concurrency,
            patience=retry_for,
            metrics_port=metrics_port,
        )
