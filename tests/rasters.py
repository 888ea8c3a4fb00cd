"""Running `raster` on arrays with the pixel-difference captioner, and reading what it writes."""

import json

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio import warp

from difference import CATEGORIES, DifferenceCaptioner, ground, with_block
from jobs import NORTH, UTM, WEST, write_raster
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.job import run_job
from tabcap_clients.jobs.land import open_rasters
from tabcap_clients.jobs.publishing import publisher_for
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.jobs.verdicts import Verdict, Verdicts

LAND = ground(448, 640)
HOUSE = (208, 208, 240, 240)  # where four tiles overlap
BUILT = with_block(LAND, HOUSE)


class TileSized(DifferenceCaptioner):
    """It takes a tile as it is, so that its outlines are exact. It heeds no mask, as an encoder does not."""

    def __init__(self, **options):
        super().__init__(heedless=True, **options)

    def info(self):
        return super().info().model_copy(update={"size": 256, "ground_resolution": (0.375, 0.75)})


def compare(folder, *dates, captioner=None, only=None, out="out", overwrite=False, **options):
    """Arrays are written on the usual grid, as before.tif, after.tif and later.tif."""
    before, after, *later = (
        str(write_raster(folder / name, given) if isinstance(given, np.ndarray) else given)
        for name, given in zip(("before.tif", "after.tif", "later.tif"), dates, strict=False)
    )
    captioner = captioner or TileSized()
    with open_rasters(before, after, captioner.info(), later=later, **options) as source:
        return run_job(source, captioner, folder / out, only=only, overwrite=overwrite, concurrency=2)


def write_stack(path, values, names, metres):
    """Whole numbers, in bands with these names."""
    with rasterio.open(write_raster(path, np.rint(values).clip(1).astype(np.uint16), metres), "r+") as raster:
        raster.descriptions = names
    return path


def write_area(path, geometries, crs="EPSG:4326", **fields):
    """From pixels of the usual grid."""
    moved = shapely.transform(
        np.atleast_1d(geometries),
        lambda at: np.column_stack(warp.transform(UTM, crs, *(at * (0.5, -0.5) + (WEST, NORTH)).T)),
    )
    columns = [np.array(values, int if isinstance(values[0], int) else object) for values in fields.values()]
    pyogrio.raw.write(path, shapely.to_wkb(moved), columns, list(fields), geometry_type=moved[0].geom_type, crs=crs)
    return path


def publish(folder):
    with open_folder(folder / "out", write=True) as store:
        return publisher_for(store).publish()


def decide(folder, id, decision, noun=None):
    """As `review` does."""
    with open_folder(folder / "out", write=True) as store:
        finding = Findings(store).get(id)
        name = Name.read(noun, finding.change, CATEGORIES, "land") if noun else Name.of(finding.change)
        Verdicts(store).put(Verdict(decision=decision, finding=finding, name=name, view="land"))
    publish(folder)


def features(folder, out="out"):
    collection = json.loads((folder / out / "changes.geojson").read_text())
    assert collection["type"] == "FeatureCollection"
    return collection["features"]


def properties(folder, *names):
    """Of each change, from left to right."""
    found = sorted((feature["properties"] for feature in features(folder)), key=lambda one: one["box"])
    return [one[names[0]] if len(names) == 1 else tuple(one[name] for name in names) for one in found]


def polygons(folder, resolution=0.5):
    """From the GeoJSON's longitudes and latitudes back to pixels of the usual grid."""

    def to_pixels(points):
        xs, ys = warp.transform("EPSG:4326", UTM, *points.T)
        return np.column_stack([np.subtract(xs, WEST), np.subtract(NORTH, ys)]) / resolution

    return [shapely.transform(shapely.geometry.shape(one["geometry"]), to_pixels) for one in features(folder)]


def summary_of(folder):
    return json.loads((folder / "out/summary.json").read_text())


def codes(folder, band=1):
    with rasterio.open(folder / "out/changes.tif") as raster:
        return raster.read(band)
