"""Opening what the user gave: rasters, satellite products and areas."""
