"""Every limit by which things are followed. Times are in seconds, and distances in lengths of the thing."""

from dataclasses import dataclass, field

from tabcap_clients.jobs.cameras.categories import Categories


@dataclass(frozen=True)
class Parameters:
    categories: Categories = field(default_factory=Categories)

    # Matching a track with what is seen
    far_apart: float = 10
    """Between two sightings, from which only a thing that has stayed in place can be recognised."""
    other_colour: float = 60
    """The distance in RGB from which two sightings hardly look alike."""
    most_cost: float = 3
    """Of a match. Beyond it, what is seen starts a track of its own."""
    fast: float = 0.75
    """The distance in a second from which a thing is looked at more often."""

    # A track's life
    patience: float = 3
    """For which a track outlives its last sighting in the open."""
    covered_patience: float = 10
    """The same, while something else is in its place."""
    lying_patience: float = 60
    """The same for a thing that was lying still, whose owner may be bending over it."""
    travel: float = 0.75
    """From where it was first seen, at which it has been seen to come."""
    crowd_sightings: int = 4
    """Which a person who appears among others needs, to be more than a piece of one of them."""
    sure: float = 0.65
    very_sure: float = 0.9
    """The certainties from which a name counts against a thing's behaviour."""
    smallest_item: float = 0.08
    """Of a walker's height, which makes it about 14 cm."""
    thinnest: float = 0.02
    """Of the picture's longer side, by which a thing must reach into it."""
    row: float = 1.4
    """Times the area of the vehicles around it, from which one may be several."""
    row_crop: int = 224
    """The least side in pixels of a closer look at a vehicle, so that it shows the neighbours too."""
    largest_item: float = 0.45
    """Of a walker's height. Someone who crouches is larger, and so is a bicycle."""
    standing_height: float = 0.75
    """Of a walker's height, from which an upright thing is a person."""

    # Resting
    settle: float = 2
    """Of stillness, after which a thing becomes a part of the settled picture."""
    settle_as_ground: float = 30
    """For which something that was taken in as ground must last, to count as a thing when it goes."""
    most_doubt: float = 0.5
    """The share of its time for which something that was never seen to come may have been out of sight."""
    sparse: float = 5
    """Between samples, from which one sample must be enough to go by."""
    faint_outline: float = 0.8
    """An outline gain below it is of something that went, whatever the model says."""
    spill: float = 0.4
    """The share of an item's surroundings that differs too, from which it is a piece of a larger change."""
    bare: float = 0.75
    """The share of the ground under a resting thing that must show again, for it to be gone."""

    # Cost
    closer_looks: int = 4
    """In one sample."""
    renaming: float = 4
    """The factor by which someone's sightings grow from one naming to the next."""
    inspections: int = 2
    """Closer looks at one still patch, each at another scale, before it is left alone."""
    most_resting: int = 256
    most_walkers: int = 200
