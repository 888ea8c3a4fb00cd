"""Models with the attention bottleneck: … → bottleneck → (regions → bottleneck) → decoder → result."""

from tabcap_serving.families.wiring import Step, encoding_steps, step
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.bottleneck import Bottleneck
from tabcap_serving.stages.decoder import Decoder
from tabcap_serving.stages.preprocess import EDITS
from tabcap_serving.stages.regions import Regions
from tabcap_serving.stages.result import BottleneckResult

_SECOND_PASS: dict[str, str | None] = {
    "attention_override": "region_maps",
    "override_weight": "region_weights",
    "patch_mask": "mask",
    "attention": None,
    "vectors": "region_vectors",
}


def steps(model: ServedModel) -> list[Step]:
    chain = [*encoding_steps(model), step(model, "bottleneck", Bottleneck, **EDITS, attention="maps")]
    if model.spec.regions:
        chain += [step(model, "regions", Regions), step(model, "bottleneck", Bottleneck, **_SECOND_PASS)]
    return [*chain, step(model, "decoder", Decoder), step(model, "result", BottleneckResult)]
