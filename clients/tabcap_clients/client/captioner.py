"""The gRPC client."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self, Unpack

import numpy as np
from tritonclient.grpc import service_pb2

from tabcap import InputError, ModelInfo, Result
from tabcap.images import PAIR, ImageSource, image_size, is_plain, read_file, read_image, read_pair
from tabcap.request import INPUTS, SIDES, RequestOptions, encode_options
from tabcap.wire import API_KEY_VARIABLE, ENSEMBLE, raw_contents, read_results, unpack_pixels
from tabcap_clients.client.channel import Channel
from tabcap_clients.client.packing import pack_for
from tabcap_clients.jobs.pairs.pair import ListedPair
from tabcap_clients.jobs.runner import CONCURRENCY, Failure, caption_pairs

_INFO_SECONDS = 20


class Client:
    """A `Captioner` that calls `tabcap serve`. Share one between threads: the server batches their calls.

    `url` is `HOST:PORT`, a DNS name of several replicas, or a comma-separated list. `timeout` is each call's
    deadline in seconds. `api_key` defaults to $TABCAP_API_KEY. TLS is used with `tls_ca` (default $TABCAP_TLS_CA),
    a PEM file of the authority that signed the server's certificate, or with `grpcs://HOST:PORT` for a public one.
    """

    def __init__(
        self,
        url: str,
        *,
        timeout: float = 120,
        api_key: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self._channel = Channel(url, api_key or os.environ.get(API_KEY_VARIABLE), tls_ca)
        self._timeout = timeout
        self._info: ModelInfo | None = None

    def info(self) -> ModelInfo:
        """The model that is being served now."""
        request = service_pb2.ModelConfigRequest(name=ENSEMBLE)
        config = self._channel.call("ModelConfig", request, min(self._timeout, _INFO_SECONDS)).config
        self._info = ModelInfo.model_validate_json(config.parameters["info"].string_value)
        return self._info

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        """Describe one pair. `InputError` blames the pair; after a `ServiceError` the same call may succeed."""
        pair = _ready_to_send(before, after)
        given = {keyword: value for keyword, value in options.items() if value is not None}
        if not given and all(isinstance(image.content, bytes) for image in pair):
            return self._infer(pair, given, None, id)
        # Options and pixels are fitted to the model, which a deployment may have changed since the last call.
        info = self._info or self.info()
        try:
            result = self._infer(pair, given, info, id)
            if result.model.version == info.version or not self._needs_changed(info):
                return result
        except InputError:
            if not given or not self._needs_changed(info):
                raise
        return self._infer(pair, given, self._info, id)

    def batch(
        self, pairs: Iterable[ListedPair | tuple[ImageSource, ImageSource]], concurrency: int = CONCURRENCY
    ) -> Iterator[Result | Failure]:
        """One answer for each pair, in order, with retries. `read_pairs` gives the pairs of a manifest or folder."""
        return caption_pairs(self, pairs, concurrency)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _needs_changed(self, known: ModelInfo) -> bool:
        current = self.info()
        return any(getattr(current, need) != getattr(known, need) for need in ("detail_size", "grid", "aligns"))

    def _infer(
        self, pair: tuple["_Image", "_Image"], options: dict[str, Any], info: ModelInfo | None, id: str
    ) -> Result:
        row = {side: np.array([image.payload(info)], object) for side, image in zip(SIDES, pair, strict=True)}
        if options and info:
            row |= encode_options(options, info, pair[1].size())
        request = service_pb2.ModelInferRequest(model_name=ENSEMBLE)
        request.outputs.add(name="result")
        for name, values in row.items():
            request.inputs.add(name=name, datatype=INPUTS[name].dtype, shape=[1, *values.shape])
            request.raw_input_contents.append(raw_contents(values))
        try:
            response = self._channel.call("ModelInfer", request, self._timeout)
        except InputError as error:  # the server knows no file names
            message = error.message.replace("before image", pair[0].name, 1).replace("after image", pair[1].name, 1)
            raise InputError(message, error.code) from None
        (result,) = read_results(response.raw_output_contents[0])
        result.id = id
        return result


@dataclass(frozen=True)
class _Image:
    content: bytes | np.ndarray
    name: str

    @classmethod
    def of(cls, source: ImageSource, name: str) -> Self:
        if isinstance(source, bytes | np.ndarray):
            return cls(source, name)
        return cls(read_file(source, name), f'{name} "{source}"')

    def payload(self, info: ModelInfo | None) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        return pack_for(info, self.content)

    def size(self) -> tuple[int, int]:
        packed = isinstance(self.content, bytes) and unpack_pixels(self.content, self.name)
        return packed[1] if packed else image_size(self.content, self.name)


def _ready_to_send(before: ImageSource, after: ImageSource) -> tuple[_Image, _Image]:
    """Files travel as they are. Arrays travel as 8-bit RGB, so a deep or transparent pair with one is read here."""
    pair = list(map(_Image.of, (before, after), PAIR))
    contents, names = [image.content for image in pair], [image.name for image in pair]
    if any(isinstance(content, np.ndarray) for content in contents) and not all(map(is_plain, contents, names)):
        contents = [*read_pair(contents[0], contents[1], names)]
    first, second = (
        _Image(content if isinstance(content, bytes) else read_image(content, name), name)
        for content, name in zip(contents, names, strict=True)
    )
    return first, second
