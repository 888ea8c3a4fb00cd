from typing import Annotated

import typer

from tabcap_cli import jobs
from tabcap_cli.connection import RepositoryOption, Url, open_captioner

_RASTER = "Anything GDAL opens, a folder with a file for each band, or band files with commas between them."


def raster(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_RASTER)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later date, likewise.")],
    out: jobs.Out,
    tile: Annotated[
        int | None, typer.Option(metavar="PIXELS", help="Side of a tile.  [default: 256, more for very fine imagery]")
    ] = None,
    bands: Annotated[
        str | None,
        typer.Option(metavar="R,G,B", help="Band numbers from 1, or names such as B04,B03,B02; one for grey."),
    ] = None,
    nodata: Annotated[
        float | None, typer.Option(metavar="VALUE", help="The value that marks no data, instead of the files' own.")
    ] = None,
    overlap: Annotated[float, typer.Option(min=0.05, max=0.75, metavar="SHARE", help="Least overlap of tiles.")] = 0.25,
    url: Url = None,
    repository: RepositoryOption = None,
    overwrite: jobs.Overwrite = False,
    concurrency: jobs.Concurrency = 16,
    timeout: jobs.Timeout = 60,
    retry_for: jobs.RetryFor = 45,
    metrics_port: jobs.MetricsPort = None,
) -> None:
    """Find the changes between two rasters of one area, as GeoJSON and a report."""
    from tabcap_clients.sources.raster import open_rasters

    names = bands.replace(",", " ").split() if bands else []
    with (
        open_captioner(url, repository, timeout) as captioner,
        open_rasters(before, after, captioner.info(), tile=tile, overlap=overlap, bands=names, nodata=nodata) as source,
    ):
        jobs.run(
            source,
            captioner,
            out,
            overwrite=overwrite,
            concurrency=concurrency,
            patience=retry_for,
            metrics_port=metrics_port,
        )
