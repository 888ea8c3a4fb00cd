"""Where pairs come from: manifests, folders, rasters and cameras."""
