"""Jobs over many pairs, on any captioner: listed pairs, land and cameras."""
