"""A family that can no longer be trained. Its checkpoints still export and answer: see `tabcap_serving.earlier`."""

from typing import ClassVar, Literal

from pydantic import PositiveInt

from tabcap.documents import Strict
from tabcap.family import BOTTLENECK_GRAPHS, Family
from tabcap.spec.parts import Backbone, LanguageSpec


class CompactSpec(Strict):
    """A frozen DINOv2 and a position-by-position comparison, before the paper's bottleneck and decoder."""

    family: ClassVar[Family] = Family(
        network="tabcap_training.stored.compact:build",
        graphs="tabcap_export.families.tab:graphs",
        traits=BOTTLENECK_GRAPHS,
        float32=("bottleneck",),
        steps="tabcap_serving.families.tab:steps",
        editable=True,
        categories="tabcap_serving.earlier.nouns:categories",
    )

    kind: Literal["compact"] = "compact"
    backbone: Backbone = Backbone()
    patch: PositiveInt = 14
    width: PositiveInt = 96
    blocks: PositiveInt = 2  # before the grouping; one more follows it
    appearance_width: PositiveInt = 32
    dropout: float = 0.1  # of the backbone's features
    language: LanguageSpec = LanguageSpec(width=96, heads=4, hidden=256, layers=2, positions=16, dropout=0.0)
