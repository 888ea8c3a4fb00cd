"""Two rasters of one area. Needs rasterio."""

from tabcap_clients.jobs.land.source import RasterSource, open_rasters

__all__ = ["RasterSource", "open_rasters"]
