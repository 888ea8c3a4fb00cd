from pathlib import Path
from typing import Annotated

import typer

from tabcap_cli import jobs
from tabcap_cli.connection import RepositoryOption, Url, open_captioner


def batch(
    pairs: Annotated[
        Path,
        typer.Argument(
            metavar="MANIFEST_OR_FOLDER",
            help="CSV or JSON Lines with before and after columns, or a folder with A/ and B/ or before/ and after/.",
        ),
    ],
    out: jobs.Out,
    url: Url = None,
    repository: RepositoryOption = None,
    overwrite: jobs.Overwrite = False,
    concurrency: jobs.Concurrency = 16,
    timeout: jobs.Timeout = 60,
    retry_for: jobs.RetryFor = 45,
    metrics_port: jobs.MetricsPort = None,
) -> None:
    """Caption many pairs and write a report."""
    from tabcap_clients.sources.batch import BatchSource

    source = BatchSource(pairs)
    with open_captioner(url, repository, timeout) as captioner:
        jobs.run(
            source,
            captioner,
            out,
            overwrite=overwrite,
            concurrency=concurrency,
            patience=retry_for,
            metrics_port=metrics_port,
        )
