"""Two or more dates of one area. Needs the `geo` extra."""

from tabcap_clients.jobs.land.source import RasterSource, open_rasters, reopen

__all__ = ["RasterSource", "open_rasters", "reopen"]
