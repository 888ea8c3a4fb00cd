"""`tabcap batch`: the pairs of a manifest or a folder."""
