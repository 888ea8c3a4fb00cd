"""The steps of the ensemble. Triton's adapter and the in-process pipeline run these same classes."""
