"""The thresholds by which an outliner's maps and logits become changes. A version carries its own."""

from pydantic import PositiveInt

from tabcap.documents import Strict


class SplittingRules(Strict):
    land: float = 0.0
    """The logit above which a pair is taken to be seen from above, if the caller does not say."""
    smallest: PositiveInt = 5
    """Cells: less than this is no instance, and less than twice this is no seed of one."""
    border: float = 0.0
    """The logit above which a cell lies between two instances."""
    painted: float = 0.05
    """Of an override's peak: patches above it are the caller's choice."""
    enclosed: float = 0.5
    """Painted patches mean an instance if they hold this share of it …"""
    pointed_at: float = 0.3
    """… or if it fills this share of them, …"""
    least_filled: float = 0.08
    """… unless all such instances together fill less than this share of them."""
    leading: float = 0.2
    """If no instance is a change by itself, one that has this share of the attention stands for the pair."""
    hidden: float = 0.25
    """A departure with less than this share of it outside the arrivals may only be behind them."""
    replaced: float = 0.4
    """The overlap from which a departure and an arrival are one change, whatever they look like."""
    crowded_move: float = 0.2
    """Among several changes, two look-alikes whose joint box is over this share of the image are two."""
    footprint: float = 0.0
    """The logit above which a cell belongs to a footprint …"""
    core: float = 0.0
    """… and to the core that seeds one."""
    came: float = 0.25
    """The masks' mean chance from which a footprint is a change, if the other date has none there …"""
    rebuilt: float = 0.9
    """… and if it has."""
    least_built: float = 0.2
    """The comparison's chance of a footprint's kind, below which the footprint is not believed."""
    explained: float = 0.25
    """Footprints replace a built instance if they cover this share of it …"""
    widest_gap: PositiveInt = 16
    """… but for the parts between them that are wider than this many cells."""


class CloseupRules(Strict):
    most: PositiveInt = 4
    """For one pair. The changes that they leave out share a view of each whole image."""
    margin: float = 1.25
    """A close-up's side over its change's."""
    smallest: float = 0.14
    """Of the image's longer side: a closer look would show only blur."""
    shared: float = 2.0
    """A change is read from another's close-up if that holds it, and is at most this many times as wide as its own."""


class NamingRules(Strict):
    softer: float = 0.7
    """SigLIP's logits are for whole photographs, and too bold for a blurred close-up."""
    sure: float = 0.6
    """The chance from which a finer noun is said."""
    same_thing: float = 0.3
    """From this chance that both dates show one category, a thing has moved."""
    same_cover: float = 0.05
    """The odds that a change of land leaves the cover as it was."""
    kinship: float = 40
    """How sharply a caller's name is put in the category of the stored nouns that are most like it."""
    category_weight: float = 0.5
    """Of the category's log-probability, in choosing among a caller's names."""
    none_fits: float = 4.0
    """The logits by which a stored noun must beat all of a caller's names."""
    no_kin: float = 1.0
    """The same, where the caller has named nothing of that noun's category."""
    outlined: float = 0.6
    """A change with this share of it in footprints is named without a close-up."""
    followed: float = 0.7
    """So is someone with this share of them where the caller follows someone."""
    in_footprint: float = 5.0
    """The logits that a category gains on a date where its footprints cover the change …"""
    outside_footprint: float = 1.0
    """… and loses where they do not; …"""
    beside_footprints: float = 5.0
    """… or this many, if its footprints cover …"""
    resolved: float = 0.03
    """… this share of the image on either date."""


class ColourRules(Strict):
    sure: float = 0.7
    """The namer's chance from which a colour may be said."""
    neutral_shares: dict[str, float] = {"black": 0.45, "white": 0.12, "grey": 0.25}
    """Of a thing's pixels must have the colour. Glass and shade are black on anything, and dim what is white."""
    hue_share: float = 0.15
    """The same, for any other colour."""
    least_colourful: float = 12
    """Grey levels by which a picture must stray from one tint. Below that it is infrared, and has no colours."""
    darkest: float = 40
    """The least median brightness of a picture, out of 255."""


class WordingRules(Strict):
    least_land_share: float = 0.1
    """Of the land that changed: a caption leaves out a kind with less."""
    together: float = 0.25
    """Two kinds that are nearer than this share of the image are given one place."""
    beside: float = 0.5
    """The widest gap between a thing and what it is beside, over the root of the thing's area."""
