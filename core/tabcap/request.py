"""What a caller may send. The client, the gateway, preprocess and Triton's configuration all follow from here.

An option travels as optional input tensors. Preprocess checks them and fills in the absent ones, since Triton never
batches requests whose inputs differ.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypedDict, get_args

import numpy as np
from pydantic import Field, StringConstraints, TypeAdapter, ValidationError

from tabcap.categories import Viewpoint
from tabcap.edits import Edit, complete_edit, touched_patches
from tabcap.errors import InputError, explain
from tabcap.results import Box
from tabcap.tensors import TensorRow, TensorSpec, tensor, texts

if TYPE_CHECKING:
    from tabcap.captioner import ModelInfo

SIDES = ("before", "after")
MAX_CLASSES, MAX_CLASS_LENGTH = 256, 64


class RequestOptions(TypedDict, total=False):
    """The keywords of `Captioner.caption`; each has its entry in `OPTIONS`."""

    edit: Edit | None
    classes: Sequence[str] | None
    """The names to choose `object` from. The name of a preset, `cameras` or `land`, stands for all of its nouns."""
    view: Viewpoint | None
    """What the pair shows. Without it the model tells."""
    embeddings: bool | None
    """Give each change its `embedding`."""
    align: bool | None
    """False compares the images as they came, as a model that cannot align always does."""
    followed: Sequence[Box] | None
    """Where in the after image a tracker expects those whom it has named already. They need no close-up."""


class Option(ABC):
    inputs: ClassVar[dict[str, TensorSpec]]
    codes: ClassVar[dict[str, str]]
    """The error code for a fault in each input."""

    @abstractmethod
    def refusal(self, info: ModelInfo) -> InputError | None:
        """Why this model cannot take it."""

    @abstractmethod
    def encode(self, value: Any, info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        """A keyword's value as some of `inputs`, given the after image's width and height."""

    @abstractmethod
    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        """What preprocess passes on for a model that takes it. An ensemble needs new names for them."""

    @abstractmethod
    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        """All of `outputs`, from those of `inputs` that were sent; or raise `InputError`."""


class _Edit(Option):
    # Any length is let in, so that the refusal of a wrong one can say what is needed.
    inputs = {
        "attention_override": tensor("FP32", 2, -1, optional=True),
        "override_weight": tensor("FP32", 2, optional=True),
        "patch_mask": tensor("FP32", 2, -1, optional=True),
    }
    codes = dict.fromkeys(inputs, "invalid_override") | {"patch_mask": "invalid_patch_mask"}

    def refusal(self, info: ModelInfo) -> InputError | None:
        message = f'the model "{info.name}" has no attention bottleneck, so its attention cannot be edited'
        return None if info.editable else InputError(message, "not_editable")

    def encode(self, value: Edit, info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        return value.tensors(info.grid, size)

    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        maps = tensor("FP32", 2, info.grid**2 + 1)
        return {"override": maps, "weight": tensor("FP32", 2), "mask": maps}

    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        edit = complete_edit(given, info.grid**2 + 1)
        return {"override": edit["attention_override"], "weight": edit["override_weight"], "mask": edit["patch_mask"]}


class _Classes(Option):
    inputs = {"classes": tensor("BYTES", 1, optional=True)}
    codes = {"classes": "invalid_classes"}

    _name = StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CLASS_LENGTH)
    _names = TypeAdapter(Annotated[list[Annotated[str, _name]], Field(max_length=MAX_CLASSES, fail_fast=True)])
    _most_bytes = 2**18  # above the longest list within the limits, with every character escaped

    def refusal(self, info: ModelInfo) -> InputError | None:
        message = f'the model "{info.name}" knows only the nouns that it was trained on, so it takes no classes'
        return None if info.names else InputError(message, "no_names")

    def encode(self, value: Sequence[str], info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        if isinstance(value, str):
            raise InputError(f'classes is a list of names, such as ["{value[:MAX_CLASS_LENGTH]}"]', "invalid_classes")
        return {"classes": texts([json.dumps(list(value))])} if value else {}

    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        return {"class_names": tensor("BYTES", 1)}

    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        """A JSON list of distinct names; an empty one leaves the choice to the model."""
        text = bytes(given["classes"][0]) if given else b"[]"
        rule = f"classes must be a JSON list of at most {MAX_CLASSES} names of 1 to {MAX_CLASS_LENGTH} characters"
        if len(text) > self._most_bytes:
            raise InputError(f"{rule}, but it holds {len(text)} bytes", "invalid_classes")
        try:
            names = self._names.validate_json(text)
        except ValidationError as error:
            raise InputError(f"{rule} ({explain(error)})", "invalid_classes") from None
        return {"class_names": texts([json.dumps(list(dict.fromkeys(names)))])}


class _View(Option):
    inputs = {"view": tensor("BYTES", 1, optional=True)}
    codes = {"view": "invalid_view"}

    def refusal(self, info: ModelInfo) -> InputError | None:
        cause = "was exported before there were views; export it again" if info.names else "knows only one view"
        return None if info.views else InputError(f'the model "{info.name}" {cause}', "no_views")

    def encode(self, value: str, info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        return {"view": texts([str(value)])}

    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        return {"view_names": tensor("BYTES", 1)}

    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        """A JSON list, which is empty if the model is to tell."""
        views = [bytes(given["view"][0])[:MAX_CLASS_LENGTH].decode(errors="replace").casefold()] if given else []
        if views and views[0] not in get_args(Viewpoint):
            raise InputError(f'view is "{views[0]}"; it must be {" or ".join(get_args(Viewpoint))}', "invalid_view")
        return {"view_names": texts([json.dumps(views)])}


class _Embeddings(Option):
    inputs = {"embeddings": tensor("BOOL", 1, optional=True)}
    codes = {"embeddings": "invalid_input"}

    def refusal(self, info: ModelInfo) -> InputError | None:
        return None if info.embeds else InputError(f'the model "{info.name}" gives no embeddings', "no_embeddings")

    def encode(self, value: bool, info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        return {"embeddings": np.array([True])} if value else {}

    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        return {"wants_embeddings": tensor("BOOL", 1)}

    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        return {"wants_embeddings": np.array([bool(given and given["embeddings"][0])])}


class _Align(Option):
    inputs = {"align": tensor("BOOL", 1, optional=True)}
    codes = {"align": "invalid_input"}

    def refusal(self, info: ModelInfo) -> InputError | None:
        message = f'the model "{info.name}" compares images as they come, so leave out align'
        return None if info.aligns else InputError(message, "no_alignment")

    def encode(self, value: bool, info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        return {"align": np.array([False])} if info.aligns and not value else {}

    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        return {"may_align": tensor("BOOL", 1)}

    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        return {"may_align": np.array([not given or bool(given["align"][0])])}


class _Followed(Option):
    inputs = {"followed": tensor("BOOL", -1, optional=True)}
    codes = {"followed": "invalid_input"}

    def refusal(self, info: ModelInfo) -> InputError | None:
        message = f'the model "{info.name}" names every change alike, so leave out followed'
        return None if info.follows else InputError(message, "no_following")

    def encode(self, value: Sequence[Box], info: ModelInfo, size: tuple[int, int]) -> TensorRow:
        patches = [touched_patches(box, info.grid, size) for box in value]
        return {"followed": np.append(False, np.any(patches, axis=0))} if patches else {}

    def outputs(self, info: ModelInfo) -> dict[str, TensorSpec]:
        return {"followed_patches": tensor("BOOL", info.grid**2)}

    def prepare(self, given: TensorRow, info: ModelInfo) -> TensorRow:
        needed = 1 + info.grid**2  # as in every map, CLS comes first
        entries = given.get("followed", np.zeros(needed, bool))
        if len(entries) != needed:
            raise InputError(f"followed has {len(entries)} entries; this model needs {needed}", "invalid_input")
        return {"followed_patches": entries[1:]}


OPTIONS: dict[str, Option] = {
    "edit": _Edit(),
    "classes": _Classes(),
    "view": _View(),
    "embeddings": _Embeddings(),
    "align": _Align(),
    "followed": _Followed(),
}

OPTIONAL_INPUTS = {name: spec for option in OPTIONS.values() for name, spec in option.inputs.items()}
INPUT_CODES = {name: code for option in OPTIONS.values() for name, code in option.codes.items()}
INPUTS = {side: tensor("BYTES", 1) for side in SIDES} | OPTIONAL_INPUTS
"""The ensemble's inputs. An image is an encoded file, or packed pixels."""


def encode_options(options: Mapping[str, Any], info: ModelInfo, size: tuple[int, int]) -> TensorRow:
    """`RequestOptions` as one row of the optional inputs, given the after image's width and height."""
    row: TensorRow = {}
    for keyword, value in options.items():
        if keyword not in OPTIONS:
            raise TypeError(f'"{keyword}" is not an option of a request; they are {", ".join(OPTIONS)}')
        if value is not None:
            row |= OPTIONS[keyword].encode(value, info, size)
    return row


def refuse_unsupported(inputs: Collection[str], info: ModelInfo) -> None:
    for option in OPTIONS.values():
        if any(name in inputs for name in option.inputs) and (refusal := option.refusal(info)):
            raise refusal


def option_outputs(info: ModelInfo) -> dict[str, TensorSpec]:
    return {name: spec for option in _supported(info) for name, spec in option.outputs(info).items()}


def prepare_options(given: Mapping[str, np.ndarray], info: ModelInfo) -> TensorRow:
    """Check one row's optional inputs, and give every tensor of `option_outputs`."""
    refuse_unsupported(given, info)
    row: TensorRow = {}
    for option in _supported(info):
        row |= option.prepare({name: given[name] for name in option.inputs if name in given}, info)
    return row


def _supported(info: ModelInfo) -> list[Option]:
    return [option for option in OPTIONS.values() if option.refusal(info) is None]
