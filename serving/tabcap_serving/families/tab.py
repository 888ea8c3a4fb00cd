"""Models with the attention bottleneck: … → bottleneck → (regions → bottleneck) → decoder → result."""

from tabcap_serving.families.patch_regions.stages import RegionDecoder, RegionResult, Regions
from tabcap_serving.families.wiring import Step, attention_steps, second_pass, step
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.decoder import Decoder
from tabcap_serving.stages.result import BottleneckResult


def steps(model: ServedModel) -> list[Step]:
    if model.spec.regions is None:
        return [*attention_steps(model), step(model, "decoder", Decoder), step(model, "result", BottleneckResult)]
    return [
        *attention_steps(model),
        step(model, "regions", Regions),
        second_pass(model),
        step(model, "decoder", RegionDecoder),
        step(model, "result", RegionResult),
    ]
