"""Connecting stages by the names of their tensors."""

from dataclasses import dataclass

from tabcap.request import SIDES
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.bottleneck import Bottleneck
from tabcap_serving.stages.encoder import AttendingEncoder, Encoder, ImageEncoder, PairEncoder
from tabcap_serving.stages.preprocess import Preprocess


@dataclass(frozen=True)
class Step:
    """`inputs` and `outputs` map the stage's names to the ensemble's, as Triton's `input_map` and `output_map` do."""

    name: str
    stage: type[Stage]
    inputs: dict[str, str]
    outputs: dict[str, str]


def step(model: ServedModel, name: str, stage: type[Stage], **renamed: str | None) -> Step:
    """Tensors keep their names in the ensemble unless renamed; None leaves an output unused."""
    signature = stage.signature(model)
    inputs, outputs = (
        {own: shared for own in tensors if (shared := renamed.get(own, own))}
        for tensors in (signature.inputs, signature.outputs)
    )
    return Step(name, stage, inputs, outputs)


def encoding_steps(model: ServedModel) -> list[Step]:
    """From the request to the pair's tokens, which is the same in every family."""
    preprocess = step(model, "preprocess", Preprocess, may_align=None)
    if model.backend == "python":
        return [preprocess, step(model, "encoder", Encoder)]
    images = [
        step(model, "image_encoder", ImageEncoder, pixels=f"{side}_image", features=f"{side}_features")
        for side in SIDES
    ]
    return [preprocess, *images, step(model, "pair_encoder", PairEncoder)]


def attention_steps(model: ServedModel) -> list[Step]:
    """From the request to `maps`, as the caller edited them, and the `vectors` that were read through them."""
    edits = {"attention_override": "override", "override_weight": "weight", "patch_mask": "mask"}
    # Whatever else reads the encoder's outputs, such as a second pass, needs them as the ensemble's tensors.
    alone = model.spec.regions is None and model.graphs["pair_encoder"].outputs.keys() == {"tokens"}
    if alone and (model.device, model.backend) == ("cuda", "python") and model.format_version > 1:
        attending = step(model, "encoder", AttendingEncoder, **edits, attention="maps")
        return [step(model, "preprocess", Preprocess), attending]
    return [*encoding_steps(model), step(model, "bottleneck", Bottleneck, **edits, attention="maps")]


def second_pass(model: ServedModel) -> Step:
    """The bottleneck again, with `region_maps` and `region_weights` as overrides; it gives `region_vectors`."""
    edits = {"attention_override": "region_maps", "override_weight": "region_weights", "patch_mask": "mask"}
    return step(model, "bottleneck", Bottleneck, **edits, attention=None, vectors="region_vectors")
