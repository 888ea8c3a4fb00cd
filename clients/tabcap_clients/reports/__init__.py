"""The writers that `batch`, `raster` and `camera` share."""
