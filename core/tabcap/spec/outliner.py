"""What an outliner's checkpoint says about itself."""

from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveInt, model_validator

from tabcap.categories import DRIVING, LIVING, Viewpoint
from tabcap.documents import Strict
from tabcap.family import BOTTLENECK_GRAPHS, Family, GraphTraits
from tabcap.spec.parts import Backbone, LanguageSpec
from tabcap.spec.rules import CloseupRules, NamingRules, SplittingRules


class Category(Strict):
    name: str
    view: Viewpoint
    nouns: tuple[str, ...] = ()
    """Finer names than its own. With those of the other categories of its view, they are that view's preset."""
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
    language: LanguageSpec = LanguageSpec(width=96, heads=4, hidden=192, layers=1, positions=16, dropout=0.0)
    splitting: SplittingRules = SplittingRules()
    closeups: CloseupRules = CloseupRules()
    naming: NamingRules = NamingRules()

    @property
    def nouns(self) -> list[tuple[str, int]]:
        """Every noun whose text embedding the checkpoint stores, with its category's index."""
        return [(noun, index) for index, kind in enumerate(self.categories) for noun in (kind.name, *kind.nouns)]
