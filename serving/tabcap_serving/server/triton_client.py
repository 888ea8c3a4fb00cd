"""Calls to one Triton process: inference, and loading, probing and unloading versions."""

import asyncio
import compileall
import itertools
import logging
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import psutil
from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.request import INPUT_CODES, SIDES
from tabcap.wire import ENSEMBLE, bytes_tensor, pack_pixels, parse_error, read_results
from tabcap_serving.families import stage_classes
from tabcap_serving.repository import Repository, ServedModel, model_name
from tabcap_serving.server.watchdog import Fault, Watchdog
from tabcap_serving.triton.process import TritonProcess
from tabcap_serving.triton.stage_metrics import cpu_limit, holds_batch

log = logging.getLogger(__name__)

SERVICE = "inference.GRPCInferenceService"
LOAD_SECONDS = 300
EXTENSIONS = ("binary_tensor_data", "model_configuration", "statistics")
"""Those of Triton's extensions to KServe that the public ports pass on whole."""

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
_GAVE_UP = re.compile(r"Stub process .*is not healthy|Failed to obtain the health mutex")
_LOST = "a stage of the server failed during this request: try again shortly"


class TritonClient:
    def __init__(self, server: TritonProcess, repository: Repository) -> None:
        self.server = server
        self.channel = grpc.aio.insecure_channel(server.grpc_target, _OPTIONS)
        self.max_rows = 0
        self.fault: Fault | None = None
        """Set once Triton has given up on a stub. If the stub went on, its late answer would go to the next batch."""
        self._infer = self.channel.unary_unary(f"/{SERVICE}/ModelInfer")
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self.channel)
        self._repository = repository
        self._numbers = itertools.count()
        self._in_flight: set[str] = set()

    async def connect(self) -> None:
        connected, ended = map(asyncio.ensure_future, (self.channel.channel_ready(), self.server.process.wait()))
        try:
            await asyncio.wait((connected, ended), timeout=LOAD_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if not connected.done():
                raise SetupError(f"Triton did not start: {' '.join(self.server.last_words)}")
        finally:
            connected.cancel()
            ended.cancel()

    async def server_metadata(self) -> Any:
        try:
            own = await self._stub.ServerMetadata(service_pb2.ServerMetadataRequest(), timeout=30)
        except grpc.aio.AioRpcError:
            raise ServiceError("Triton does not answer: try again shortly") from None
        return service_pb2.ServerMetadataResponse(name=own.name, version=own.version, extensions=EXTENSIONS)

    def new_request_id(self) -> str:
        """Callers' own ids may be empty or repeat, so Triton is given these."""
        self._in_flight.add(request_id := str(next(self._numbers)))
        return request_id

    async def infer(self, message: bytes, request_id: str) -> bytes:
        """`message` must hold that id."""
        try:
            reply = await self._infer(message)
        except grpc.aio.AioRpcError as error:
            if error.code() is grpc.StatusCode.INTERNAL and (gave_up := _GAVE_UP.search(error.details() or "")):
                self.fault = Fault("hung", f"a stage has stopped answering ({gave_up[0]})")
            raise _translate(error) from None
        finally:
            self._in_flight.remove(request_id)
            (self.server.abandoned / request_id).unlink(missing_ok=True)
        if self.fault:
            raise ServiceError(_LOST)
        return reply

    def abandon(self, request_id: str) -> None:
        """Have the stages that the request has yet to reach pass over it."""
        if request_id in self._in_flight:
            with suppress(OSError):  # Triton is being restarted
                (self.server.abandoned / request_id).touch()

    async def prepare(self, model: ServedModel) -> None:
        """Load a version's stages beside any others, and have them caption a pair, which also warms them."""
        candidate = model_name(ENSEMBLE, model.version)
        # A stub that wrote this cache itself would change its folder, and Triton would load it again after the probe.
        for source in self._python_models(model).values():
            compileall.compile_file(source, quiet=2)
        self.server.link_models(self._repository.path)
        try:
            await self._load(candidate)  # its stages come with it, and stay when it is unloaded
            response = await self._stub.ModelInfer(_probe(candidate), timeout=LOAD_SECONDS)
        except grpc.aio.AioRpcError as error:
            raise self._refusal(model, _cause(error)) from None
        finally:
            await self._unload(candidate)
        (result,) = read_results(response.raw_output_contents[0])
        if result.model.version != model.version:
            raise self._refusal(model, f"its ensemble answers as version {result.model.version}")

    async def switch_to(self, model: ServedModel) -> None:
        """Replace the ensemble in one step. A request that has begun keeps the steps that it began with."""
        config = text_format.Parse(
            self._repository.ensemble_file(model.version).read_bytes(), model_config_pb2.ModelConfig(name=ENSEMBLE)
        )
        config.parameters["info"].string_value = model.info().model_dump_json()  # an older export says less
        as_json = json_format.MessageToJson(config, preserving_proto_field_name=True)
        try:
            await self._load(ENSEMBLE, config=service_pb2.ModelRepositoryParameter(string_param=as_json))
        except grpc.aio.AioRpcError as error:
            raise self._refusal(model, _cause(error)) from None
        self.max_rows = config.max_batch_size

    async def retire(self, model: ServedModel) -> None:
        await asyncio.gather(*map(self._unload, _stage_models(model)))

    def watchdog(self, model: ServedModel) -> Watchdog:
        """Over Triton and this version's stubs. One that is gone already is reported at the first tick."""
        stubs = self._python_models(model)
        watched: dict[str, psutil.Process | None] = dict.fromkeys(["Triton", *stubs])
        with suppress(psutil.NoSuchProcess):
            watched["Triton"] = parent = psutil.Process(self.server.process.pid)
            for child in sorted(parent.children(), key=psutil.Process.create_time):  # an old stub may linger
                with suppress(psutil.NoSuchProcess):
                    command = " ".join(child.cmdline())
                    watched |= {name: child for name in stubs if f"/{name}/1/model.py" in command}
        return Watchdog(watched, partial(cpu_limit, self.server.stage_metrics))

    def stage_at_work(self) -> bool:
        return holds_batch(self.server.stage_metrics)

    def _python_models(self, model: ServedModel) -> dict[str, Path]:
        """The model.py of each stage that runs in a stub; those on native backends have none."""
        sources = {name: self._repository.path / name / "1" / "model.py" for name in _stage_models(model)}
        return {name: source for name, source in sources.items() if source.exists()}

    async def _load(self, name: str, **parameters: Any) -> None:
        request = service_pb2.RepositoryModelLoadRequest(model_name=name, parameters=parameters)
        await self._stub.RepositoryModelLoad(request, timeout=LOAD_SECONDS)

    async def _unload(self, name: str) -> None:
        with suppress(grpc.aio.AioRpcError):  # if Triton has gone, so has the model
            await self._stub.RepositoryModelUnload(
                service_pb2.RepositoryModelUnloadRequest(model_name=name), timeout=30
            )

    def _refusal(self, model: ServedModel, cause: str) -> SetupError:
        cause = cause.replace(str(self.server.models), str(self._repository.path))
        return SetupError(f"version {model.version} of {self._repository.path} is damaged or cannot run here: {cause}")


def _stage_models(model: ServedModel) -> list[str]:
    return [model_name(stage, model.version) for stage in stage_classes(model)]


def _probe(ensemble: str) -> Any:
    request = service_pb2.ModelInferRequest(model_name=ensemble)
    request.outputs.add(name="result")
    for name, pixels in zip(SIDES, np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3)), strict=True):
        request.inputs.add(name=name, datatype="BYTES", shape=[1, 1])
        request.raw_input_contents.append(bytes_tensor(pack_pixels(pixels.astype(np.uint8), (8, 8))))
    return request


def _translate(error: grpc.aio.AioRpcError) -> TabcapError:
    code, message = parse_error(error.details() or "")
    if error.code() is grpc.StatusCode.INVALID_ARGUMENT:
        message = re.sub(r"\[request id: .*?\] | NOTE: .*", "", message)[:1000]  # the note is on writing configurations
        named = next((code for name, code in INPUT_CODES.items() if name in message), None)
        return InputError(message, code or named)
    if code:
        return TabcapError(message, code)
    if error.code() is grpc.StatusCode.NOT_FOUND:
        return SetupError(message[:1000], "not_found")
    # What no stage has worded is Triton's report that a stub, its shared memory or Triton itself has failed.
    log.warning("a request was lost: %s", message[:300])
    return ServiceError(_LOST)


def _cause(error: grpc.aio.AioRpcError) -> str:
    """Triton wraps a stage's own words in its own, and adds a traceback."""
    if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"its stages did not load and answer within {LOAD_SECONDS} s"
    if error.code() is grpc.StatusCode.UNAVAILABLE and "Socket closed" in (error.details() or ""):
        return "Triton ended while it was loading, for lack of memory or through another stage's fault"
    line = (error.details() or "").partition("\n")[0]
    return parse_error(re.sub(r".*(?=\[setup\] )", "", line))[1]
