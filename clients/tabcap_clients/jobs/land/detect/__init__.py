"""Finding the changes in each tile, and joining them into polygons with lasting ids."""
