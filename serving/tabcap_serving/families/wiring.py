"""Connecting stages by the names of their tensors."""

from dataclasses import dataclass

from tabcap.request import SIDES
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.encoder import Bottleneck, Encoder, ImageEncoder, PairEncoder
from tabcap_serving.stages.preprocess import Preprocess

EDITED = {"attention_override": "override", "override_weight": "weight", "patch_mask": "mask", "attention": "maps"}
"""The ensemble's names for the bottleneck's tensors, where it applies the caller's edit."""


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
    return [*encoding_steps(model), step(model, "bottleneck", Bottleneck, **EDITED)]


def second_pass(model: ServedModel) -> Step:
    """The bottleneck again, with `region_maps` and `region_weights` as overrides; it gives `region_vectors`."""
    edits = {"attention_override": "region_maps", "override_weight": "region_weights", "patch_mask": "mask"}
    return step(model, "bottleneck", Bottleneck, **edits, attention=None, vectors="region_vectors")
