"""Checking a draft against PyTorch in float32: each graph on the inputs that it really got, then whole answers."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch

from tabcap.edits import Edit
from tabcap.errors import InputError, SetupError
from tabcap.images import ImageSource
from tabcap.results import Result
from tabcap_export.families import FAMILIES
from tabcap_export.families.family import Answer
from tabcap_export.graphs import Graph
from tabcap_serving.pipeline import Ensemble
from tabcap_serving.repository import Agreement, Precision, Verification
from tabcap_serving.runtimes import Session
from tabcap_serving.tensors import Tensors, join, split
from tabcap_training.checkpoint import Checkpoint

Pair = tuple[ImageSource, ImageSource]

TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 5e-2, "int8": 0.25}
"""The largest relative error of any graph's output."""
CONFIDENCE_TOLERANCES: dict[Precision, float] = {"fp32": 5e-2, "fp16": 5e-2, "int8": 0.5}
"""The same for a word's log-probability, in which the words off the shortlist count only roughly."""
LEAST_AGREEMENT: dict[Precision, float] = {"fp32": 1.0, "fp16": 0.99, "int8": 0.98}
TIES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 0.1, "int8": 0.5}
"""Where float32's own choices lie closer than this in log-odds, either one counts as agreeing."""
DETAILED_PAIRS = 3  # these are also run with edits, and compared graph by graph


class MismatchError(SetupError):
    default_code = "export_mismatch"


class _Compared(Session):
    """Runs a graph, and PyTorch beside it."""

    def __init__(self, name: str, session: Session, graph: Graph, differences: dict[str, float]) -> None:
        self.name, self.session, self.graph, self.differences = name, session, graph, differences
        self.rows_per_call = session.rows_per_call

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        outputs = self.session.run_on_device(inputs)
        for name, expected in self.graph.run(_to_torch(inputs)).items():
            if expected.is_floating_point():  # a chosen word may differ in a tie; whole captions are compared later
                key = f"{self.name}.{name}"
                error = _relative_error(outputs[name], expected.numpy())
                self.differences[key] = max(self.differences.get(key, 0), error)
        return outputs


@torch.no_grad()
def verify(ensemble: Ensemble, checkpoint: Checkpoint, pairs: Sequence[Pair], ran_on: str) -> Verification:
    """Measure, and raise `MismatchError` if the draft is not fit to publish."""
    precision, model = ensemble.model.precision, checkpoint.model
    family = FAMILIES[checkpoint.spec.architecture.kind]
    with _within_float16(model) if precision == "fp16" else nullcontext():
        differences = _compare_graphs(ensemble, family.graphs(model), pairs[:DETAILED_PAIRS])
    for name, difference in differences.items():
        tolerance = (CONFIDENCE_TOLERANCES if name.endswith("log_probability") else TOLERANCES)[precision]
        if difference > tolerance:
            raise MismatchError(
                f"{name} differs from PyTorch by {difference:.2g} of its size, where {precision} may differ by "
                f"{tolerance:g}; nothing was published{_way_out(precision)}"
            )

    cases, disagreements = [], []
    for number, pair in enumerate(pairs, 1):
        rows = list(_cases(ensemble, pair, edited=number <= DETAILED_PAIRS))
        images = _to_torch(rows[0])
        encoded = model.encode_pair(*(model.encode_image(images[f"{side}_image"]) for side in ("before", "after")))
        batches = split(join(rows), math.ceil(len(rows) / ensemble.model.max_batch))  # an engine takes no more
        for row, text in zip(rows, join([ensemble.run(batch) for batch in batches])["result"][:, 0], strict=True):
            result, expected = Result.model_validate_json(text), family.answer(model, encoded["tokens"], _to_torch(row))
            caption, changed = checkpoint.text(expected.ids), expected.score >= checkpoint.spec.threshold
            cases.append((result.changed == changed, result.caption == caption, abs(result.score - expected.score)))
            if not _agrees(result, expected, checkpoint, TIES[precision]):
                disagreements.append(
                    f'pair {number} gave "{result.caption}" (score {result.score:.3f}) '
                    f'for "{caption}" ({expected.score:.3f})'
                )
    same_decision, same_caption, score_difference = np.mean(cases, axis=0).tolist()
    agreement = Agreement(
        pairs=len(pairs),
        cases=len(cases),
        same_decision=same_decision,
        same_caption=same_caption,
        same_or_tied=1 - len(disagreements) / len(cases),
        score_difference=score_difference,
    )
    if agreement.same_or_tied < LEAST_AGREEMENT[precision]:
        raise MismatchError(
            f"{precision} disagrees with PyTorch in {len(disagreements)} of {len(cases)} cases: {disagreements[0]}; "
            f"nothing was published{_way_out(precision)}"
        )
    return Verification(ran_on=ran_on, differences=differences, agreement=agreement)


@contextmanager
def _within_float16(model: torch.nn.Module) -> Iterator[None]:
    """On the CPU, ONNX Runtime computes most of a float16 graph in float32, and so would hide an overflow."""
    limit = torch.finfo(torch.float16).max / 2  # room for other images, and for what `FusedBlock` scales up

    def check(name: str, _: object, inputs: object, output: object) -> None:
        if isinstance(output, torch.Tensor) and (largest := output.abs().max()) > limit:
            raise MismatchError(
                f"{name} reaches {largest:.3g}, which could overflow float16; nothing was published{_way_out('fp16')}"
            )

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(check, name)))
        yield


def _compare_graphs(ensemble: Ensemble, graphs: dict[str, Graph], pairs: Sequence[Pair]) -> dict[str, float]:
    differences: dict[str, float] = {}
    originals = [(stage, stage.sessions) for stage in ensemble.stages.values()]
    for stage, sessions in originals:
        stage.sessions = {name: _Compared(name, sessions[name], graphs[name], differences) for name in sessions}
    ensemble.run(
        join([row for pair in pairs for row in _cases(ensemble, pair, edited=True)][: ensemble.model.max_batch])
    )
    for stage, sessions in originals:
        stage.sessions = sessions
    return differences


def _cases(ensemble: Ensemble, pair: Pair, *, edited: bool) -> Iterator[Tensors]:
    """The pair as it is; and zeroed, with one patch forced, and with half of it hidden."""
    grid = ensemble.model.spec.grid
    edits = [Edit()]
    if edited and ensemble.model.editable:
        forced = np.zeros((grid, grid))
        forced[grid // 2, grid // 2] = 1
        edits += [Edit(zero=True), Edit(after=forced.tolist()), Edit(ignore=((0, 0, grid / 2, grid),))]
    for edit in edits:
        try:
            yield ensemble.preprocess.prepare(*pair, edit.tensors(grid, (grid, grid)))
        except InputError as error:
            raise SetupError(f"cannot verify the export: {error.message}") from error


def _agrees(result: Result, expected: Answer, checkpoint: Checkpoint, tie: float) -> bool:
    spec = checkpoint.spec
    margin = torch.tensor([expected.score, spec.threshold]).logit().diff().abs().item()
    if result.changed != (expected.score >= spec.threshold) and margin > tie:
        return False
    if result.caption == checkpoint.text(expected.ids):
        return True
    # After a tie the two captions continue from different words, so only the way up to it can be compared.
    for step, logits in enumerate(expected.logits):
        before, chosen = expected.ids[:step], [*expected.ids, spec.decoding.end_id][step]
        for word in (logits >= logits[chosen] - tie).nonzero()[:, 0].tolist():
            if word == spec.decoding.end_id:
                if result.caption == checkpoint.text(before):
                    return True
            elif word != chosen and result.caption.startswith(checkpoint.text([*before, word])):
                return True
    return False


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The length of the difference over that of the expected values, or over 1 if they are smaller."""
    error = np.linalg.norm(found.astype(np.float64) - expected) / max(1, float(np.linalg.norm(expected)))
    return float(error) if np.isfinite(error) else np.inf


def _to_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(values) for name, values in tensors.items()}


def _way_out(precision: Precision) -> str:
    return "" if precision == "fp32" else "; export with --precision fp32"
