"""`tabcap review`: verdicts on a job's findings, what was missed, and a raster's accuracy sample."""
