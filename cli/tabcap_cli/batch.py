from pathlib import Path
from typing import Annotated

import typer

from tabcap.categories import Viewpoint
from tabcap_cli.jobs import Job, with_job_options


@with_job_options
def batch(
    job: Job,
    pairs: Annotated[
        Path,
        typer.Argument(
            metavar="MANIFEST_OR_FOLDER",
            help="CSV or JSON Lines with before and after columns, or a folder with A/ and B/ or before/ and after/.",
        ),
    ],
    view: Annotated[Viewpoint | None, typer.Option(help="What the pairs show. By default the model tells.")] = None,
    no_align: Annotated[bool, typer.Option("--no-align", help="Compare each pair as it is.")] = False,
) -> None:
    """Caption many pairs and write a report."""
    from tabcap_clients.jobs.pairs.batch import BatchSource

    source = BatchSource(pairs, view, align=not no_align)
    with job.captioner() as captioner:
        job.run(source, captioner)
