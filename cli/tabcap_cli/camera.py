from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from tabcap_cli.jobs import Job, with_job_options


@with_job_options
def camera(
    job: Job,
    footage: Annotated[Path, typer.Argument(metavar="VIDEO_OR_FOLDER", help="A video file, or a folder of stills.")],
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
        typer.Option(metavar="BOX_OR_MASK", help="Silence x0,y0,x1,y1, or a mask image's white part. May be repeated."),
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
) -> None:
    """Find the events in a fixed camera's footage and write a report."""
    from tabcap_clients.jobs.cameras import CameraSource

    with job.captioner() as captioner:
        source = CameraSource(
            footage, captioner.info(), every=every, baseline=baseline, ignore=ignore or (), tiles=tiles, start=start
        )
        job.run(source, captioner)
