"""Making the dates comparable: the same bands, one grid, no shift, one stretch, and clouds hidden."""
