"""A fixed camera's footage, recorded or live. A video needs PyAV; a folder of stills does not.

A frame goes from `reader` (or `live.stream`) to `observer`, which compares it with the `background`, asks the model
through `detector`, and lets `tracker` follow what it found. `events` turns those observations into events.
"""
