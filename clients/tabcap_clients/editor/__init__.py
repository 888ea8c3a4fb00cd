"""`tabcap inspect`: pages on which to edit a pair's attention, and to draw zones on a camera's frame."""
