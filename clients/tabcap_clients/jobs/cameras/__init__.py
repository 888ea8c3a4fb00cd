"""A fixed camera's footage, recorded or live. A video needs PyAV; a folder of stills does not.

`sources` yield frames. The `engine` has `scene` compare each with the settled picture and `tracking` follow what the
model found, lets the `finder` turn those observations into events, and stores it all. The `publisher` writes the files.
"""
