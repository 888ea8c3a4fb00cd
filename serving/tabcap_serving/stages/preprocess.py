"""The first stage, and the only one that refuses anything: it decodes, checks and aligns each request alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from tabcap.alignment import warp_onto
from tabcap.errors import InputError
from tabcap.images import PAIR, ImageSource, is_plain, read_file, read_resized
from tabcap.request import (
    INPUTS,
    OPTIONAL_INPUTS,
    SIDES,
    RequestOptions,
    encode_options,
    option_outputs,
    prepare_options,
)
from tabcap.tensors import Signature, TensorRow, Tensors, join, row_count, tensor, texts
from tabcap.wire import unpack_pixels
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.aligning import Aligner, Lineup, shared_patches
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.cache import Cache, content_key

DECODING_CPU_SECONDS = 30  # the largest pair allowed takes thousands of times longer than the first probe


@dataclass(frozen=True)
class _Sent:
    content: bytes | np.ndarray
    name: str
    original_size: tuple[int, int] | None = None  # of packed pixels, which a client may have shrunk

    @classmethod
    def of(cls, source: ImageSource, name: str) -> Self:
        if isinstance(source, np.ndarray):
            return cls(source, name)
        if not isinstance(source, bytes):
            name, source = f'{name} "{source}"', read_file(source, name)
        pixels, size = unpack_pixels(source, name) or (source, None)
        return cls(pixels, name, size)


class Preprocess(Stage):
    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self._info = model.info()
        self.caches["decoded"] = Cache(options.cache_mb / 8)
        if model.aligning:
            self.caches["alignment"] = Cache(options.cache_mb / 1024)
            self._aligner = Aligner(model.aligning, self.caches["alignment"])
        self.counts.update(overrides_used=0, masks_used=0)

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        info = model.info()
        sides = {"image": info.size} | ({"detail": info.detail_size} if info.names else {})
        return Signature(
            inputs=INPUTS,
            outputs={
                **{f"{side}_{use}": tensor("UINT8", size, size, 3) for use, size in sides.items() for side in SIDES},
                "sizes": tensor("INT64", 2, 2),  # each image's own width and height
                **option_outputs(info),
                **({"lineup": tensor("BYTES", 1)} if info.aligns else {}),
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
                prepared.append(self._prepare(*self._read_pair(before, after), given))
            except InputError as error:
                if count == 1:
                    raise
                raise InputError(f"row {row}: {error.message}", error.code) from error
        return join(prepared)

    def prepare(self, before: ImageSource, after: ImageSource, options: RequestOptions) -> Tensors:
        """One pair of a caller in this process, as a batch of one. Safe to call from several threads."""
        pixels, sizes = self._read_pair(before, after)
        return self._prepare(pixels, sizes, encode_options(options, self._info, sizes[1].tolist()))

    def _prepare(self, pixels: np.ndarray, sizes: np.ndarray, given: TensorRow) -> Tensors:
        row = prepare_options(given, self._info) | {"sizes": sizes}
        if self._info.editable:
            self.counts["overrides_used"] += bool(row["weight"].any())
            self.counts["masks_used"] += not row["mask"].all()
        before, after = pixels
        if self.model.aligning:
            lineup, matrix = self._aligner.line_up(pixels, sizes) if row["may_align"] else (Lineup(), None)
            row["lineup"] = texts([lineup.model_dump_json()])
            if matrix is not None:
                before = warp_onto(before, after, matrix)
                row["mask"] = row["mask"] * shared_patches(matrix, len(after), self._info.grid, self.model.aligning)
        for date, shown in zip(SIDES, (before, after), strict=True):
            if self._info.names:
                row[f"{date}_detail"] = shown
                shown = np.asarray(Image.fromarray(shown).reduce(len(shown) // self._info.size))
            row[f"{date}_image"] = shown
        return {name: values[None] for name, values in row.items()}

    def _read_pair(self, before: ImageSource, after: ImageSource) -> tuple[np.ndarray, np.ndarray]:
        """Both images [2, side, side, 3], and their own widths and heights."""
        pair = list(map(_Sent.of, (before, after), PAIR))
        # A plain image is the same in every pair that it is in. Another's stretch and mask depend on its partner.
        groups = [[image] for image in pair] if all(is_plain(image.content, image.name) for image in pair) else [pair]
        decoded = [self._decode(group) for group in groups]
        pixels, sizes = (np.concatenate([part[name][0] for part in decoded]) for name in ("pixels", "sizes"))
        for side, image in enumerate(pair):
            sizes[side] = image.original_size or sizes[side]
        return pixels, sizes

    def _decode(self, images: list[_Sent]) -> Tensors:
        contents, names = [image.content for image in images], [image.name for image in images]

        def decode(_: list[int]) -> Tensors:
            pixels, sizes = zip(*read_resized(contents, self._info.detail_size, names), strict=True)
            return {"pixels": np.stack(pixels)[None], "sizes": np.array([sizes], np.int64)}

        return self.caches["decoded"].fetch([content_key(*contents)], decode)
