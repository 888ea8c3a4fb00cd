"""The paper's model: … → bottleneck → decoder → result."""

from tabcap_serving.earlier.attending import AttendingEncoder
from tabcap_serving.earlier.regions import region_steps
from tabcap_serving.families.wiring import EDITED, Step, attention_steps, step
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.decoder import Decoder
from tabcap_serving.stages.on_device import OnDevice
from tabcap_serving.stages.preprocess import Preprocess
from tabcap_serving.stages.result import BottleneckResult


def steps(model: ServedModel) -> list[Step]:
    if model.spec.regions is not None:
        return region_steps(model)
    decoder, result = step(model, "decoder", Decoder), step(model, "result", BottleneckResult)
    only_tokens = model.graphs["pair_encoder"].outputs.keys() == {"tokens"}
    if (model.device, model.backend) != ("cuda", "python") or not only_tokens or model.format_version == 1:
        return [*attention_steps(model), decoder, result]
    preprocess = step(model, "preprocess", Preprocess)
    if model.format_version == 2:
        return [preprocess, step(model, "encoder", AttendingEncoder, **EDITED), decoder, result]
    return [preprocess, step(model, "captioner", OnDevice, **EDITED), result]
