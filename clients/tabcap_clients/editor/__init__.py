"""`tabcap inspect`: a page on which to edit the attention."""
