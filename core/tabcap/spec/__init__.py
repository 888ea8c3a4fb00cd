"""What a checkpoint says about itself: architecture, preprocessing, decoding and how scores are read."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from tabcap.documents import Document, Strict
from tabcap.family import BOTTLENECK_GRAPHS, CAPTIONER_GRAPHS, Family
from tabcap.spec.earlier import CompactSpec as CompactSpec
from tabcap.spec.outliner import Category as Category
from tabcap.spec.outliner import OutlinerSpec as OutlinerSpec
from tabcap.spec.parts import Backbone as Backbone
from tabcap.spec.parts import LanguageSpec as LanguageSpec
from tabcap.spec.parts import Regions as Regions

NORMALIZATIONS = {
    "clip": {"mean": (0.48145466, 0.4578275, 0.40821073), "std": (0.26862954, 0.26130258, 0.27577711)},
    # The authors' last figure really is 0.224, where ImageNet's is 0.225.
    "imagenet": {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.224)},
}


class Preprocessing(Strict):
    size: PositiveInt = 224
    mean: tuple[float, float, float] = NORMALIZATIONS["clip"]["mean"]
    std: tuple[float, float, float] = NORMALIZATIONS["clip"]["std"]


class Decoding(Strict):
    """Greedy decoding. The defaults are CLIP's tokens."""

    start_id: int = 49406
    end_id: int = 49407
    pad_id: int = 0
    max_tokens: PositiveInt = 32
    cut_at: str | None = "!"  # how CLIP's padding id is spelt

    def finish(self, text: str) -> str:
        """The caption, given the text of the tokens before the end token."""
        return (text.partition(self.cut_at)[0] if self.cut_at else text).strip()


class Tab4idcSpec(Strict):
    """The paper's model. The defaults are B/16; B/32 differs in `patch` alone."""

    family: ClassVar[Family] = Family(
        network="tabcap_training.models.tab4idc:build",
        graphs="tabcap_export.families.tab:graphs",
        traits=BOTTLENECK_GRAPHS,
        float32=("bottleneck",),
        steps="tabcap_serving.families.tab:steps",
        editable=True,
    )

    kind: Literal["tab4idc"] = "tab4idc"
    tower: Literal["clip", "siglip"] = "clip"
    """Whose blocks these are. SigLIP's have another activation, and no CLS token before the joint blocks."""
    patch: PositiveInt = 16
    width: PositiveInt = 768
    heads: PositiveInt = 12
    image_blocks: PositiveInt = 9
    joint_blocks: PositiveInt = 2
    language: LanguageSpec = LanguageSpec()


class MccformersSpec(Strict):
    """MCCFormers-D or -S. The defaults are the paper's, with D's dropout; the authors' S encoder uses 0.1."""

    family: ClassVar[Family] = Family(
        network="tabcap_training.models.mccformers:MccNetwork",
        graphs="tabcap_export.families.mccformers:graphs",
        traits=CAPTIONER_GRAPHS,
        steps="tabcap_serving.families.mccformers:steps",
    )

    kind: Literal["mccformers"] = "mccformers"
    variant: Literal["D", "S"] = "D"
    backbone: Backbone = Backbone(source="microsoft/resnet-101", blocks=3)  # a ResNet's blocks are its stages
    width: PositiveInt = 512
    heads: PositiveInt = 4
    layers: PositiveInt = 2
    dropout: float = 0.5
    language: LanguageSpec = LanguageSpec(width=1024, heads=4, hidden=4096, layers=2, positions=80, dropout=0.5)
    no_change: tuple[tuple[int, ...], ...] = ()  # the ids of the no-change captions; filled in when training starts

    @property
    def patch(self) -> int:
        return 2 ** (self.backbone.blocks + 1)

    @model_validator(mode="after")
    def _widths_agree(self) -> Self:
        if self.language.width != 2 * self.width or self.width % 2:
            raise ValueError("width must be even, and language.width twice that: the decoder reads both images")
        return self


class ModelSpec(Document):
    name: str = Field(pattern=r"^[\w][\w .+-]{0,63}$")
    architecture: Annotated[Tab4idcSpec | CompactSpec | OutlinerSpec | MccformersSpec, Field(discriminator="kind")]
    """Every family there is."""
    preprocessing: Preprocessing = Preprocessing()
    decoding: Decoding = Decoding()
    threshold: float = Field(default=0.5, gt=0, lt=1)
    temperature: PositiveFloat = 1.0
    regions: Regions | None = None
    min_similarity: float | None = None  # pairs that are less alike than this carry a warning
    ground_resolution: tuple[float, float] | None = None  # metres per input pixel seen in training
    terms: str | None = None
    """The weights' terms of use, in a sentence."""
    derived_from: str | None = None
    """The checkpoint that the weights started from."""

    @property
    def family(self) -> Family:
        return self.architecture.family

    @property
    def kinds(self) -> tuple[Category, ...]:
        """The categories that the spec describes; a family that learns its nouns has none."""
        return self.architecture.categories if isinstance(self.architecture, OutlinerSpec) else ()

    @property
    def grid(self) -> int:
        """Patches along one side."""
        return self.preprocessing.size // self.architecture.patch

    @property
    def tokens(self) -> int:
        """N: the CLS entry and the patches."""
        return self.grid**2 + 1

    def score(self, mass: np.ndarray) -> np.ndarray:
        """Calibrate patch mass by dividing its log-odds by the temperature; 0, 0.5 and 1 stay where they are."""
        mass = np.clip(np.asarray(mass, np.float64), 0, 1)
        odds_for, odds_against = mass ** (1 / self.temperature), (1 - mass) ** (1 / self.temperature)
        return odds_for / (odds_for + odds_against)
