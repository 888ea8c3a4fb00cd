"""What a model is exported for."""

from typing import Self

from pydantic import Field, model_validator

from tabcap.documents import Strict
from tabcap_serving.repository import Backend, Device, Precision, Runtime


class Target(Strict):
    precision: Precision
    runtime: Runtime
    device: Device
    backend: Backend
    max_batch: int = Field(ge=1, le=1024)
    shortlist: bool = False
    keep_patches: float = Field(default=1, gt=0, le=1)

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.runtime == "tensorrt" and self.device == "cpu":
            raise ValueError("TensorRT runs only on a GPU; leave out --device cpu, or use --runtime onnx")
        if self.precision == "int8" and self.device == "cuda":
            raise ValueError("int8 is for ONNX Runtime on the CPU; on a GPU use --precision fp16")
        if self.precision == "int8" and self.backend == "native":
            raise ValueError("int8 needs --backend python, which gives each image of a batch its own scales")
        if self.shortlist and (self.device == "cuda" or self.precision == "fp16"):
            raise ValueError("the shortlist is for the CPU, where reading the whole vocabulary is slow")
        return self
