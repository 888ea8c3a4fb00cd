"""How requests, graphs and stages declare their tensors."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tabcap.documents import Strict

Tensors = dict[str, np.ndarray]
"""Arrays by name, with the batch first."""

TensorRow = dict[str, np.ndarray]
"""The same for one pair, without the batch."""

DataType = Literal["BYTES", "BOOL", "UINT8", "INT64", "FP16", "FP32"]
NUMPY_TYPES: dict[DataType, type] = {
    "BYTES": object,  # a fixed-width bytes array would lose trailing NULs
    "BOOL": np.bool_,
    "UINT8": np.uint8,
    "INT64": np.int64,
    "FP16": np.float16,
    "FP32": np.float32,
}


class TensorSpec(Strict):
    """One row of a tensor, in Triton's terms: the shape leaves out the batch, and -1 is any length."""

    dtype: DataType
    shape: tuple[int, ...]
    optional: bool = False


class Signature(Strict):
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]


def tensor(dtype: DataType, *shape: int, optional: bool = False) -> TensorSpec:
    return TensorSpec(dtype=dtype, shape=shape, optional=optional)


def row_count(batch: Tensors) -> int:
    return len(next(iter(batch.values())))


def join(batches: Sequence[Tensors]) -> Tensors:
    if len(batches) == 1:
        return batches[0]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def rows(batch: Tensors, start: int, stop: int) -> Tensors:
    return {name: values[start:stop] for name, values in batch.items()}


def each_row(batch: Tensors) -> list[TensorRow]:
    return [{name: values[index] for name, values in batch.items()} for index in range(row_count(batch))]


def stack(single_rows: Sequence[TensorRow]) -> Tensors:
    return {name: np.stack([row[name] for row in single_rows]) for name in single_rows[0]}


def split(batch: Tensors, parts: int) -> list[Tensors]:
    """Into parts whose sizes differ by at most one row."""
    count = row_count(batch)
    return [rows(batch, count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def chunks(batch: Tensors, most_rows: int) -> list[Tensors]:
    """Into as few parts as possible."""
    return split(batch, math.ceil(row_count(batch) / most_rows))


def texts(values: Sequence[str], *shape: int) -> np.ndarray:
    """A BYTES tensor with rows of this shape."""
    return np.array([value.encode() for value in values], object).reshape(-1, *shape)
