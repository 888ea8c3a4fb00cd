"""The paper's model: … → bottleneck → decoder → result."""

from tabcap_serving.earlier.regions import region_steps
from tabcap_serving.families.wiring import Step, attention_steps, step
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.decoder import Decoder
from tabcap_serving.stages.result import BottleneckResult


def steps(model: ServedModel) -> list[Step]:
    if model.spec.regions is not None:
        return region_steps(model)
    return [*attention_steps(model), step(model, "decoder", Decoder), step(model, "result", BottleneckResult)]
