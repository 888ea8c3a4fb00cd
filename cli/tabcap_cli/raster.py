from pathlib import Path
from typing import Annotated, Literal

import typer

from tabcap_cli.console import say
from tabcap_cli.jobs import Job, with_job_options

_RASTER = (
    "Anything GDAL opens, a Sentinel-2 or Landsat product as downloaded, a STAC item or a COG as a file or an address, "
    "a folder with a file for each band, or band files with commas between them."
)


@with_job_options
def raster(
    job: Job,
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_RASTER)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The next date, likewise.")],
    later: Annotated[list[str] | None, typer.Argument(metavar="[LATER ...]", help="Further dates, in order.")] = None,
    aoi: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Look only inside the polygons of this vector file.")
    ] = None,
    districts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add up the changes by the polygons of this vector file.")
    ] = None,
    district_field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The field that names each district.  [default: one like name]")
    ] = None,
    min_area: Annotated[
        float | None, typer.Option(min=0, metavar="M2", help="Leave out changes of fewer square metres.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SCORE", help="The least score of a change.  [default: the model's]"),
    ] = None,
    align: Annotated[
        bool | None,
        typer.Option(help="Measure the shift between the dates, and correct it.  [default: on, or as DIR began]"),
    ] = None,
    clouds: Annotated[
        bool, typer.Option(help="Look for clouds where a product has no mask of them. Turn it off for snow.")
    ] = True,
    method: Annotated[
        Literal["model", "spectral"] | None,
        typer.Option(help="What finds the changes.  [default: spectral from 5 m with over three bands, else model]"),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(
            metavar="PIXELS", help="Side of a tile.  [default: 256, more for very fine imagery, or as DIR began]"
        ),
    ] = None,
    bands: Annotated[
        str | None,
        typer.Option(metavar="R,G,B", help="Band numbers from 1, or names such as nir,red,green; one for grey."),
    ] = None,
    nodata: Annotated[
        float | None, typer.Option(metavar="VALUE", help="The value that marks no data, instead of the files' own.")
    ] = None,
    overlap: Annotated[float, typer.Option(min=0.05, max=0.75, metavar="SHARE", help="Least overlap of tiles.")] = 0.25,
) -> None:
    """Map the changes between two or more dates of one area: polygons, areas by category, and a report."""
    from tabcap_clients.jobs.folder import stored_run
    from tabcap_clients.jobs.land import open_rasters

    # The tiles that a folder holds can be kept only if they stay where they are, whatever a new model would prefer.
    earlier = None if job.overwrite else stored_run(job.out)
    if earlier and earlier.command == "raster":
        tile = tile or earlier.settings.get("tile")
        if align is None and not earlier.output_settings.get("align"):
            say(f"{job.out} began without aligning the dates and goes on so. To align them, add --align.")
            align = False
    with (
        job.captioner() as captioner,
        open_rasters(
            before,
            after,
            captioner.info(),
            later=later or (),
            tile=tile,
            overlap=overlap,
            bands=bands.replace(",", " ").split() if bands else (),
            nodata=nodata,
            aoi=aoi,
            districts=districts,
            district_field=district_field,
            align=align is not False,
            clouds=clouds,
            method=method,
            min_area=min_area,
            threshold=threshold,
        ) as source,
    ):
        job.run(source, captioner)
