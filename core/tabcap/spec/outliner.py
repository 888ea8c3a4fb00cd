"""What an outliner's checkpoint says about itself."""

from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt, model_validator

from tabcap.categories import COLOURS, DRIVING, LIVING, Viewpoint
from tabcap.documents import Strict
from tabcap.family import BOTTLENECK_GRAPHS, Family, GraphTraits
from tabcap.spec.parts import Backbone, LanguageSpec
from tabcap.spec.rules import CloseupRules, ColourRules, NamingRules, SplittingRules, WordingRules


class Category(Strict):
    name: str
    view: Viewpoint
    nouns: tuple[str, ...] = ()
    """Finer names than its own. With those of the other categories of its view, they are that view's preset."""
    looks: tuple[str, ...] = ()
    """Other ways that it may look, such as "a person sitting". They count for the category, and are never said."""
    coloured: str | None = Field(default=None, pattern=r"^[^{}]*\{\}[^{}]*$")
    """How the namer is asked for its colour, such as "a {} car". Without this it is given none."""
    nothing_margin: float | None = None
    """The logits by which `nothing` must beat every noun for such a change to be dropped. Without this none is."""
    lives: bool = False
    """On a camera such a thing stays for a while, and is never left or parked."""
    drives: bool = False
    """It parks and departs."""

    @model_validator(mode="before")
    @classmethod
    def _usual_abilities(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        name = fields.get("name")
        return {"lives": name in LIVING, "drives": name in DRIVING} | fields


class OutlinerSpec(Strict):
    """A frozen DINOv2 and a comparison that draws masks; a frozen SigLIP names each change through its map."""

    family: ClassVar[Family] = Family(
        network="tabcap_training.models.outliner:Outliner",
        graphs="tabcap_export.families.outliner:graphs",
        traits=BOTTLENECK_GRAPHS
        | {
            "closeup_encoder": GraphTraits("activations"),
            "closeup_pooling": GraphTraits(),
            "naming": GraphTraits(per_region=True),
            "text_encoder": GraphTraits("weights"),
        },
        float32=("bottleneck", "naming", "namer.pooling"),
        files="tabcap_export.families.outliner:files",
        steps="tabcap_serving.families.outliner:steps",
        editable=True,
        categories="tabcap_serving.families.outliner.vocabulary:categories",
        names=True,
        outlines=True,
    )

    kind: Literal["outliner"] = "outliner"
    backbone: Backbone = Backbone()
    taps: tuple[PositiveInt, ...] = (3, 6, 9)  # the blocks whose features are compared
    patch: PositiveInt = 14
    cells: PositiveInt = 4  # of the masks, along a patch's side
    footprints: tuple[str, ...] = ()
    """The categories of land whose things are outlined on each date by itself, at twice the masks' resolution."""
    width: PositiveInt = 96
    blocks: PositiveInt = 5
    appearance_width: PositiveInt = 32
    dropout: float = 0.1  # of the backbone's features
    namer: Backbone = Backbone(source="google/siglip-base-patch16-224", blocks=12)
    closeup: PositiveInt = 160  # pixels a side of what the namer is shown
    categories: tuple[Category, ...] = Field(min_length=1)
    nothing: tuple[str, ...] = ()
    """What a camera may show that is no change, such as "a shadow on the ground"."""
    detailed: bool = False
    """Captions count things, and the decoder has learnt to tell of two kinds in a sentence."""
    language: LanguageSpec = LanguageSpec(width=96, heads=4, hidden=192, layers=1, positions=16, dropout=0.0)
    splitting: SplittingRules = SplittingRules()
    closeups: CloseupRules = CloseupRules()
    naming: NamingRules = NamingRules()
    colours: ColourRules = ColourRules()
    wording: WordingRules = WordingRules()

    @property
    def nouns(self) -> list[tuple[str, int]]:
        """Every noun whose text embedding the checkpoint stores, with its category's index."""
        return [(noun, index) for index, kind in enumerate(self.categories) for noun in (kind.name, *kind.nouns)]

    @property
    def looks(self) -> list[tuple[str, int]]:
        """Each with its category's index."""
        return [(look, index) for index, kind in enumerate(self.categories) for look in kind.looks]

    @property
    def phrases(self) -> list[str]:
        """The other texts whose embeddings it stores: the looks, what is nothing, and each category's colours."""
        colours = [kind.coloured.format(colour) for kind in self.categories if kind.coloured for colour in COLOURS]
        return [*(look for look, _ in self.looks), *self.nothing, *colours]
