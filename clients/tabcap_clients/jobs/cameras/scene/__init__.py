"""The settled picture, what differs from it, and changes of the whole scene."""
