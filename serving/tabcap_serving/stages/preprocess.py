"""The first stage, and the only one that refuses anything: it decodes, resizes and checks each request alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tabcap.errors import InputError
from tabcap.images import ImageSource, read_file, read_image, resize
from tabcap.request import (
    INPUTS,
    OPTIONAL_INPUTS,
    SIDES,
    RequestOptions,
    encode_options,
    option_outputs,
    prepare_options,
)
from tabcap.tensors import Row, Signature, Tensors, join, row_count, tensor
from tabcap.wire import unpack_pixels
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.cache import Cache, content_key

DECODING_CPU_SECONDS = 30  # the largest pair allowed takes thousands of times longer than the first probe


class Preprocess(Stage):
    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self._info = model.info()
        self.caches["decoded"] = Cache(options.cache_mb / 8)
        self.counts.update(overrides_used=0, masks_used=0)

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        size = model.spec.preprocessing.size
        return Signature(
            inputs=INPUTS,
            outputs={
                **{f"{side}_image": tensor("UINT8", size, size, 3) for side in SIDES},
                "sizes": tensor("INT64", 2, 2),  # each image's own width and height
                **option_outputs(model.info()),
            },
        )

    def cpu_allowance(self, requests: Sequence[Tensors]) -> float:
        return DECODING_CPU_SECONDS * sum(map(row_count, requests))

    def run(self, requests: Sequence[Tensors]) -> list[Tensors | InputError]:
        answers: list[Tensors | InputError] = []
        for request in requests:
            try:
                answers.append(self(request))
            except InputError as error:
                answers.append(error)
        return answers

    def __call__(self, batch: Tensors) -> Tensors:
        for side in SIDES:
            if side not in batch:
                raise InputError(f'the request has no "{side}" image', "missing_image")
        prepared, count = [], row_count(batch)
        for row in range(count):
            before, after = (bytes(batch[side][row, 0]) for side in SIDES)  # never a string, which would be a path
            given = {name: batch[name][row] for name in OPTIONAL_INPUTS if name in batch}
            try:
                prepared.append(self._read_pair(before, after) | self._check(given))
            except InputError as error:
                if count == 1:
                    raise
                raise InputError(f"row {row}: {error.message}", error.code) from error
        return join(prepared)

    def prepare(self, before: ImageSource, after: ImageSource, options: RequestOptions) -> Tensors:
        """One pair of a caller in this process, as a batch of one. Safe to call from several threads."""
        pair = self._read_pair(before, after)
        return pair | self._check(encode_options(options, self._info, pair["sizes"][0, 1].tolist()))

    def _check(self, given: Row) -> Tensors:
        row = prepare_options(given, self._info)
        if self._info.editable:
            self.counts["overrides_used"] += bool(row["weight"].any())
            self.counts["masks_used"] += not row["mask"].all()
        return {name: values[None] for name, values in row.items()}

    def _read_pair(self, before: ImageSource, after: ImageSource) -> Tensors:
        first, second = self._read(before, "before image"), self._read(after, "after image")
        sizes = np.stack([first["size"], second["size"]], axis=1)
        return {"before_image": first["pixels"], "after_image": second["pixels"], "sizes": sizes}

    def _read(self, source: ImageSource, name: str) -> Tensors:
        if not isinstance(source, bytes | np.ndarray):
            path = source
            source, name = read_file(path, name), f'{name} "{path}"'

        def decode(_: list[int]) -> Tensors:
            packed = unpack_pixels(source, name) if isinstance(source, bytes) else None
            pixels = read_image(packed[0] if packed else source, name)
            size = np.array([packed[1] if packed else pixels.shape[1::-1]], np.int64)
            return {"pixels": resize(pixels, self.spec.preprocessing.size)[None], "size": size}

        return self.caches["decoded"].fetch([content_key(source)], decode)
