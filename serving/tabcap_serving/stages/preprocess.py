"""The first stage, and the only one that refuses anything: it decodes, resizes and checks each request alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tabcap.edits import Edit, complete_edit
from tabcap.errors import InputError
from tabcap.images import ImageSource, read_file, read_image, resize
from tabcap.wire import unpack_pixels
from tabcap_serving.cache import Cache, content_key
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.tensors import Signature, Tensors, join, row_count, tensor

SIDES = ("before", "after")
EDITS = {"attention_override": "override", "override_weight": "weight", "patch_mask": "mask"}
"""Each optional input, and its name once it has been checked and filled in."""


class Preprocess(Stage):
    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self.caches["decoded"] = Cache(options.cache_mb / 8)
        self.counts.update(overrides_used=0, masks_used=0)

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        size, maps = model.spec.preprocessing.size, tensor("FP32", 2, model.spec.tokens)
        return Signature(
            inputs={
                **{side: tensor("BYTES", 1) for side in SIDES},  # an encoded file, or packed pixels
                # Any length is let in, so that the refusal of a wrong one can say what is needed.
                "attention_override": tensor("FP32", 2, -1, optional=True),
                "override_weight": tensor("FP32", 2, optional=True),
                "patch_mask": tensor("FP32", 2, -1, optional=True),
            },
            outputs={
                **{f"{side}_image": tensor("UINT8", size, size, 3) for side in SIDES},
                "sizes": tensor("INT64", 2, 2),  # each image's own width and height
                **({"override": maps, "weight": tensor("FP32", 2), "mask": maps} if model.editable else {}),
            },
        )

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
            edit = {name: batch[name][row] for name in EDITS if name in batch}
            try:
                prepared.append(self.prepare(before, after, edit))
            except InputError as error:
                if count == 1:
                    raise
                raise InputError(f"row {row}: {error.message}", error.code) from error
        return join(prepared)

    def prepare(self, before: ImageSource, after: ImageSource, edit: Edit | dict[str, np.ndarray]) -> Tensors:
        """One pair as a batch of one. Safe to call from several threads."""
        first, second = self._read(before, "before image"), self._read(after, "after image")
        sizes = np.stack([first["size"], second["size"]], axis=1)
        row = self._check_edit(edit.tensors(self.spec.grid, sizes[0, 1].tolist()) if isinstance(edit, Edit) else edit)
        return row | {"before_image": first["pixels"], "after_image": second["pixels"], "sizes": sizes}

    def _check_edit(self, edit: dict[str, np.ndarray]) -> Tensors:
        if not self.model.editable:
            if edit:
                raise InputError(
                    f'the model "{self.spec.name}" has no attention bottleneck, so its attention cannot be edited',
                    "not_editable",
                )
            return {}
        complete = complete_edit(edit, self.spec.tokens)
        self.counts["overrides_used"] += bool(complete["override_weight"].any())
        self.counts["masks_used"] += not complete["patch_mask"].all()
        return {EDITS[name]: values[None] for name, values in complete.items()}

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
