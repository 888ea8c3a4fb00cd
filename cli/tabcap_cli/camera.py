import os
import re
from pathlib import Path
from typing import Annotated

import typer

from tabcap.errors import SetupError
from tabcap_cli.jobs import Job, with_job_options

Name = Annotated[str | None, typer.Option("--name", metavar="CAMERA", help="What events call this camera.")]
Zone = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=X,Y,X,Y,X,Y", help="Name a polygon, in pixels or fractions. May be repeated."),
]
Dwell = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="How long a thing rests until it is left or parked.  [default: 30]"),
]
Every = Annotated[
    float | None,
    typer.Option(min=0, metavar="SECONDS", help="Time between samples; 0 takes all.  [default: 1; for stills, all]"),
]
Baseline = Annotated[
    Path | None, typer.Option(metavar="IMAGE", help="The empty scene, so that what is there at the start is told too.")
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="AREA", help="Silence a box x0,y0,x1,y1, a polygon, or a mask's white part. May be repeated."),
]
Tiles = Annotated[
    int | None,
    typer.Option(min=1, max=8, metavar="N", help="Look at N×N overlapping tiles, for small things in wide views."),
]


@with_job_options
def camera(
    job: Job,
    footage: Annotated[
        list[str],
        typer.Argument(metavar="VIDEO_OR_FOLDER...", help="One camera's videos, or folders of them or of stills."),
    ],
    zone: Zone = None,
    dwell: Dwell = None,
    every: Every = None,
    baseline: Baseline = None,
    ignore: Ignore = None,
    tiles: Tiles = None,
    name: Name = None,
    start: Annotated[
        str | None,
        typer.Option(
            metavar="'YYYY-MM-DD HH:MM:SS[+HH:MM]'",
            help="When the footage starts, if its files do not tell or are wrong.",
        ),
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The zone of the times in the files' names, such as UTC.  [default: this machine's]"
        ),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(
            min=1e-6, max=1000, metavar="N", help="Frames a second of a bare stream, or of stills without times."
        ),
    ] = None,
) -> None:
    """Find what passed, was left or was taken in a fixed camera's footage, and write a report."""
    if any(re.match(r"\w{2,}://", one) for one in footage):  # never quoted, since it may hold a password
        raise SetupError("`tabcap camera` reads files; for a live stream's address, use `tabcap watch`")
    from tabcap_clients.jobs.cameras.events import DWELL
    from tabcap_clients.jobs.cameras.options import CameraOptions
    from tabcap_clients.jobs.cameras.outputs.query import read_moment
    from tabcap_clients.jobs.cameras.source import CameraSource
    from tabcap_clients.jobs.cameras.sources.clock import read_zone

    options = CameraOptions(
        name=name,
        every=every,
        baseline=baseline,
        ignore=ignore or [],
        tiles=tiles or 1,
        zones=zone or [],
        dwell=DWELL if dwell is None else dwell,
    )
    source = CameraSource(
        [Path(one) for one in footage],
        options,
        start=read_moment(start, "--start") if start else None,
        fps=fps,
        zone=read_zone(time_zone) if time_zone else None,
        concurrency=job.concurrency,
    )
    with job.captioner() as captioner:
        os.umask(0o077)  # footage is private
        job.run(source, captioner)
