"""Triton's HTTP inference messages as its gRPC ones, so that requests of both protocols take one path."""

import base64
import json
from typing import Any

import numpy as np
from pydantic import BaseModel, NonNegativeInt, ValidationError, model_validator
from tritonclient.grpc import service_pb2

from tabcap.errors import InputError, explain
from tabcap.request import SIDES
from tabcap.wire import bytes_tensor, read_bytes_tensor

HEADER_LENGTH = "Inference-Header-Content-Length"
"""How much of a body is JSON; the binary tensors follow in their order."""


class _Part(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        """Generated clients write null for what they leave out."""
        return (
            {key: value for key, value in fields.items() if value is not None} if isinstance(fields, dict) else fields
        )


class _Parameters(_Part):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = 0


class _Output(_Part):
    name: str
    parameters: _Parameters = _Parameters()


class _Input(_Output):
    datatype: str
    shape: list[int]
    data: list[Any] | None = None


class _Header(_Part):
    id: str = ""
    inputs: list[_Input]
    outputs: list[_Output] = []
    parameters: _Parameters = _Parameters()


class HttpTranslator:
    """One request, which also says in which form it wants each output."""

    def __init__(self, model: str, version: str) -> None:
        self._model, self._version = model, version

    def request(self, body: bytes, header_length: str | None) -> bytes:
        try:
            start = int(header_length or len(body))
            self._header = header = _Header.model_validate_json(body[:start])
            request = service_pb2.ModelInferRequest(model_name=self._model, model_version=self._version, id=header.id)
            for tensor in header.inputs:
                request.inputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
                size = tensor.parameters.binary_data_size
                request.raw_input_contents.append(_from_json(tensor) if size is None else body[start : start + size])
                start += size or 0
        except (ValueError, TypeError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else str(error)
            raise InputError(f"the body is not an inference request: {cause[:500]}") from None
        for output in header.outputs:
            asked = request.outputs.add(name=output.name)
            if output.parameters.classification:
                asked.parameters.get_or_create("classification")
        return request.SerializeToString()

    def response(self, response: Any) -> tuple[bytes, dict[str, str]]:
        """The body and the headers for a ModelInferResponse."""
        asked = {output.name: output.parameters.binary_data for output in self._header.outputs}
        outputs, binary = [], []
        for output, raw in zip(response.outputs, response.raw_output_contents, strict=True):
            entry = {"name": output.name, "datatype": output.datatype, "shape": list(output.shape)}
            if self._header.parameters.binary_data_output if asked.get(output.name) is None else asked[output.name]:
                entry["parameters"] = {"binary_data_size": len(raw)}
                binary.append(raw)
            elif output.datatype == "BYTES":
                entry["data"] = [text.decode() for text in read_bytes_tensor(raw)]
            else:
                entry["data"] = np.frombuffer(raw, "<f4").tolist()
            outputs.append(entry)
        about = {"id": response.id, "model_name": response.model_name, "model_version": response.model_version}
        header = json.dumps(about | {"outputs": outputs}).encode()
        if not binary:
            return header, {"Content-Type": "application/json"}
        return b"".join([header, *binary]), {HEADER_LENGTH: str(len(header))}


def _from_json(tensor: _Input) -> bytes:
    if tensor.data is None or tensor.datatype not in ("BOOL", "BYTES", "FP32"):
        raise InputError(f'"{tensor.name[:80]}" needs "data", and the datatype BOOL, BYTES or FP32')
    if tensor.datatype == "BOOL":
        flags = np.asarray(tensor.data)
        if flags.dtype != bool:  # the string "false" would count as true
            raise InputError(f'the data of "{tensor.name[:80]}" must be true or false')
        return flags.tobytes()
    if tensor.datatype == "FP32":
        return np.asarray(tensor.data, "<f4").tobytes()
    return b"".join(bytes_tensor(_element(tensor.name, text)) for text in np.array(tensor.data, object).ravel())


def _element(name: str, text: object) -> bytes:
    """JSON cannot hold an image file's bytes, so those come as base64. Other inputs are text as they stand."""
    if not isinstance(text, str):
        raise InputError(f'the data of "{name[:80]}" must be strings')
    if name not in SIDES:
        return text.encode()
    try:
        return base64.b64decode("".join(text.split()), validate=True)  # `base64` breaks its output into lines
    except ValueError:
        raise InputError(
            f'"{name}" is not base64: send the image file\'s contents in base64, not its path or a URL',
            "unreadable_image",
        ) from None
