"""The outliner: … → bottleneck → regions → bottleneck → naming → decoder → result."""

from tabcap_serving.families.outliner.naming import Naming
from tabcap_serving.families.outliner.regions import InstanceRegions
from tabcap_serving.families.outliner.result import OutlinedResult
from tabcap_serving.families.outliner.sentences import SlotDecoder
from tabcap_serving.families.wiring import Step, attention_steps, second_pass, step
from tabcap_serving.repository import ServedModel


def steps(model: ServedModel) -> list[Step]:
    return [
        *attention_steps(model),
        step(model, "regions", InstanceRegions),
        second_pass(model),
        step(model, "naming", Naming),
        step(model, "decoder", SlotDecoder),
        step(model, "result", OutlinedResult),
    ]
