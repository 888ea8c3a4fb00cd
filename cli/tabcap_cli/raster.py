from typing import Annotated

import typer

from tabcap_cli.jobs import Job, with_job_options

_RASTER = "Anything GDAL opens, a folder with a file for each band, or band files with commas between them."


@with_job_options
def raster(
    job: Job,
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_RASTER)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later date, likewise.")],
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
) -> None:
    """Find the changes between two rasters of one area, as GeoJSON and a report."""
    from tabcap_clients.jobs.land import open_rasters

    names = bands.replace(",", " ").split() if bands else []
    with (
        job.captioner() as captioner,
        open_rasters(before, after, captioner.info(), tile=tile, overlap=overlap, bands=names, nodata=nodata) as source,
    ):
        job.run(source, captioner)
