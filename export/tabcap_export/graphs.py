"""A graph declares its inputs, outputs and dynamic axes once; ONNX, Triton and TensorRT all get them from here."""

import inspect
import logging
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from tabcap.bundled import example_pairs
from tabcap.images import read_image, resize
from tabcap.tensors import DataType, Signature, TensorSpec
from tabcap_training.models.network import Network

OPSET = 20
EXAMPLE_ROWS = 2  # the exporter would take an axis of length 1 for a constant

_TYPES: dict[torch.dtype, DataType] = {
    torch.uint8: "UINT8",
    torch.int64: "INT64",
    torch.float16: "FP16",
    torch.float32: "FP32",
}


@dataclass(frozen=True)
class Graph:
    """`module` takes the values of `example` in order, and returns a tuple that `outputs` names."""

    module: nn.Module
    example: dict[str, Tensor]
    outputs: tuple[str, ...]
    axes: dict[str, dict[int, str]] = field(default_factory=dict)
    """The dynamic axes of the tensors that have other than just the batch first."""
    calibration: Callable[[], dict[str, Tensor]] | None = None
    """Inputs like the real ones, for a graph whose activations are quantised."""
    rewrite: Callable[[], nn.Module] | None = None
    """Makes the same function in a faster form, which is exported in place of `module` and checked against it."""

    def axes_of(self, name: str) -> dict[int, str]:
        return self.axes.get(name, {0: "batch"})

    @torch.no_grad()
    def run(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """In PyTorch, with the inputs cast to this graph's precision."""
        values = self.module(*(inputs[name].to(example.dtype) for name, example in self.example.items()))
        return dict(zip(self.outputs, values, strict=True))

    def watch(
        self, inputs: dict[str, Tensor], layers: Iterable[nn.Module], note: Callable[..., Any]
    ) -> dict[str, Tensor]:
        """Run it, and show `note` each of these layers with its arguments."""
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(layer.register_forward_pre_hook(note))
            return self.run(inputs)

    def signature(self) -> Signature:
        return Signature(inputs=self._specs(self.example), outputs=self._specs(self.run(self.example)))

    @torch.no_grad()
    def to_onnx(self) -> onnx.ModelProto:
        axes = inspect.signature(self.module.forward).bind(*map(self.axes_of, self.example)).arguments
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # or it warns that torchvision is not installed
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                self.module.eval(),
                tuple(self.example.values()),
                input_names=list(self.example),
                output_names=list(self.outputs),
                dynamic_shapes=dict(axes),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        ClearMetadataAndDocStringPass()(program.model)  # it holds stack traces, with the exporting machine's paths
        model = program.model_proto
        for output in model.graph.output:  # the exporter names these axes by formulas, such as 2*(maps//2)
            for axis, name in self.axes_of(output.name).items():
                output.type.tensor_type.shape.dim[axis].dim_param = name
        return model

    def _specs(self, tensors: dict[str, Tensor]) -> dict[str, TensorSpec]:
        return {
            name: TensorSpec(
                dtype=_TYPES[value.dtype],
                shape=tuple(-1 if axis in self.axes_of(name) else value.shape[axis] for axis in range(1, value.ndim)),
            )
            for name, value in tensors.items()
        }


class _ImageEncoder(nn.Module):
    def __init__(self, model: Network) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.model.encode_image(pixels),)


class _PairEncoder(nn.Module):
    def __init__(self, model: Network) -> None:
        super().__init__()
        self.encoder = model.pair_encoder

    def forward(self, before: Tensor, after: Tensor) -> tuple[Tensor, ...]:
        # Only the tokens are large enough to be worth passing on in float16.
        return tuple(
            value if name == "tokens" else value.float() for name, value in self.encoder(before, after).items()
        )


@torch.no_grad()
def encoder_graphs(model: Network) -> tuple[dict[str, Graph], Tensor]:
    """The per-image and per-pair graphs, which every family has, and an example of their `tokens`."""
    size = model.spec.preprocessing.size
    pixels = torch.zeros(EXAMPLE_ROWS, size, size, 3, dtype=torch.uint8)
    features = model.encode_image(pixels)
    encoded = model.encode_pair(features, features)
    pair = {"before_features": features, "after_features": features.clone()}

    def real_pixels() -> dict[str, Tensor]:
        return {"pixels": calibration_images(size)}

    def real_pair() -> dict[str, Tensor]:
        return dict(zip(pair, model.encode_image(calibration_images(size)).chunk(2), strict=True))

    graphs = {
        "image_encoder": Graph(_ImageEncoder(model), {"pixels": pixels}, ("features",), calibration=real_pixels),
        "pair_encoder": Graph(_PairEncoder(model), pair, tuple(encoded), calibration=real_pair),
    }
    return graphs, encoded["tokens"]


def calibration_images(size: int) -> Tensor:
    """uint8 [n, size, size, 3]: the example photographs, cropped and turned. Generated images calibrate worse."""
    random, views = np.random.default_rng(0), []
    for image in (read_image(path) for pair in example_pairs().values() for path in pair):
        side = int(min(image.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(length - side) for length in image.shape[:2])
        views.append(np.rot90(resize(image[top : top + side, left : left + side], size), random.integers(4)))
    return torch.from_numpy(np.stack(views))


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{index}" for index in range(count))
