"""The kinds of thing and of land cover that a change can be, and which of two covers a change is named after."""

from typing import Literal

from tabcap.results import Transition

Viewpoint = Literal["cameras", "land"]
"""What a pair shows: things before a fixed camera, or ground from above. Each is also the name of a preset of nouns."""

LIVING, DRIVING = ("person", "animal"), ("vehicle",)
"""The categories that live and that drive, unless a model's spec says otherwise."""

OTHER = "other"
CLOUD = "cloud"
"""A cover to the model, and the category `other` to a caller."""

COVERS = (CLOUD, "building", "vehicle", "road", "water", "vegetation", "bare ground", "field")
"""Each leads those after it: a house on a meadow is a building that appeared, not a field that disappeared."""

COLOURS = ("black", "white", "grey", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")
"""The order is that of the embeddings in a checkpoint."""


def lead(before: str, after: str) -> tuple[str, Transition]:
    """The cover that a change of land is named after, and its event. A user's class leads; an unknown one trails."""
    first, second = (
        COVERS.index(cover) if cover in COVERS else -1 if cover else len(COVERS) for cover in (before, after)
    )
    if first == second:
        return after, "changed"
    return (after, "appeared") if second < first else (before, "disappeared")
