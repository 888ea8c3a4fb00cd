"""Triton's HTTP inference messages as its gRPC ones, so that requests of both protocols take one path."""

import json
from typing import Any

import numpy as np
from pydantic import BaseModel, NonNegativeInt, ValidationError
from tritonclient.grpc import service_pb2

from tabcap.errors import InputError, explain
from tabcap.wire import read_bytes_tensor

HEADER_LENGTH = "Inference-Header-Content-Length"
"""How much of a body is JSON; the binary tensors follow in their order."""


class _Parameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    binary_data_output: bool = False
    classification: int = 0


class _Output(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _Input(_Output):
    datatype: str
    shape: list[int]
    data: list[Any] | None = None


class _Header(BaseModel):
    id: str = ""
    inputs: list[_Input]
    outputs: list[_Output] = []
    parameters: _Parameters = _Parameters()


class Exchange:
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

    def response(self, reply: bytes) -> tuple[bytes, dict[str, str]]:
        """The body and the headers."""
        response = service_pb2.ModelInferResponse.FromString(reply)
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
    if tensor.datatype != "FP32" or tensor.data is None:
        raise InputError(f'"{tensor.name[:80]}" must be sent as binary data; JSON can hold only the FP32 inputs')
    return np.asarray(tensor.data, "<f4").tobytes()
