"""Checking a draft against PyTorch in float32: each graph on the inputs that it really got, then whole answers.

The answers come from the draft's own stages with PyTorch's graphs in place of its own, so this holds for any family.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from tabcap.edits import Edit
from tabcap.errors import InputError, SetupError
from tabcap.images import ImageSource
from tabcap.request import RequestOptions
from tabcap.results import Result
from tabcap.tensors import Tensors, chunks, join
from tabcap_export.agreement import Answer, Leeway, compare
from tabcap_export.families import family_graphs
from tabcap_export.graphs import Graph
from tabcap_export.words import BestWord
from tabcap_serving.options import Options
from tabcap_serving.pipeline import Ensemble
from tabcap_serving.repository import Agreement, Precision, Repository, Verification
from tabcap_serving.runtimes import Session
from tabcap_serving.stages.decoder import GreedyDecoder
from tabcap_serving.stages.preparing import when_ready
from tabcap_training.models.network import Network

ImagePair = tuple[ImageSource, ImageSource]

TOLERANCES: dict[Precision, float] = {"fp32": 1e-3, "fp16": 5e-2, "int8": 0.25}
"""The largest relative error of any graph's output."""
SHORTLIST_TOLERANCES: dict[Precision, float] = {"fp32": 5e-2, "int8": 0.5}
"""The same for a word's log-probability with a shortlist, where the words that are off it count only roughly."""
LEAST_AGREEMENT: dict[Precision, float] = {"fp32": 1.0, "fp16": 0.99, "int8": 0.98}
LEAST_SAME_CHANGES: dict[Precision, float] = {"fp32": 1.0, "fp16": 0.95, "int8": 0.9}
LEEWAYS: dict[Precision, Leeway] = {
    "fp32": Leeway(tie=1e-3, overlap=0.9, unsure=0),
    "fp16": Leeway(tie=0.1, overlap=0.7, unsure=0.53),  # the probability whose log-odds are `tie`
    "int8": Leeway(tie=0.5, overlap=0.5, unsure=0.63),
}
CLASSES = ("person", "delivery van", "suitcase", "tree")  # for a model with names
DETAILED_PAIRS = 3  # these are also run with each option, and compared graph by graph


class MismatchError(SetupError):
    default_code = "export_mismatch"


class _TorchSession(Session):
    """A graph in PyTorch. A decoder's step also gives the `logits` that it chose from."""

    rows_per_call = 2  # bounds the memory that the activations take

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._choices = [module for module in graph.module.modules() if isinstance(module, BestWord)]

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        seen: dict[str, torch.Tensor] = {}
        outputs = self._graph.watch(_to_torch(inputs), self._choices, lambda _, given: seen.update(logits=given[0]))
        return {name: values.numpy() for name, values in (outputs | seen).items()}


class _ComparedSession(Session):
    """Runs a graph, and PyTorch beside it."""

    def __init__(self, name: str, session: Session, graph: Graph, differences: dict[str, float]) -> None:
        self.name, self.session, self.graph, self.differences = name, session, graph, differences

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return self._compare(inputs, self.session.run_on_device(inputs))

    def run(self, batch: Tensors) -> Tensors:
        return self._compare(batch, self.session.run(batch))

    def _compare(self, inputs: Mapping[str, Any], outputs: Tensors) -> Tensors:
        for name, expected in self.graph.run(_to_torch(inputs)).items():
            if expected.is_floating_point():  # a chosen word may differ in a tie; whole captions are compared later
                key = f"{self.name}.{name}"
                error = _relative_error(outputs[name], expected.numpy())
                self.differences[key] = max(self.differences.get(key, 0), error)
        return outputs


@torch.no_grad()
def verify(
    draft: Repository, ensemble: Ensemble, network: Network, whole: Network, pairs: Sequence[ImagePair], ran_on: str
) -> Verification:
    """Measure, and raise `MismatchError` if the draft is not fit to publish.

    `network` is what was exported, and `whole` the model whose answers it must give. They differ if it was thinned.
    """
    model, precision = ensemble.model, ensemble.model.precision
    with _within_float16(network) if precision == "fp16" else nullcontext():
        graphs = family_graphs(network)
        differences = _compare_graphs(ensemble, graphs, pairs[:DETAILED_PAIRS])
    for name, difference in differences.items():
        rough = model.shortlist and name.endswith("log_probability")
        tolerance = (SHORTLIST_TOLERANCES if rough else TOLERANCES)[precision]
        if difference > tolerance:
            raise MismatchError(
                f"{name} differs from PyTorch by {difference:.2g} of its size, where {precision} may differ by "
                f"{tolerance:g}; nothing was published{_way_out(precision)}"
            )
    graphs = graphs if whole is network else family_graphs(whole)
    # The decoder's buffers follow these signatures, and PyTorch's must stay in float32.
    exact = model.graphs | {name: graphs[name].signature() for name in GreedyDecoder.graphs}
    reference = Ensemble(
        draft, model.model_copy(update={"graphs": exact}), Options(), lambda _, name, *__: _TorchSession(graphs[name])
    )
    return Verification(ran_on=ran_on, differences=differences, agreement=_compare_answers(ensemble, reference, pairs))


def _compare_answers(ensemble: Ensemble, reference: Ensemble, pairs: Sequence[ImagePair]) -> Agreement:
    model = ensemble.model
    # Sharing patches is an approximation, as int8 is, and is held to the same standard.
    precision: Precision = model.precision if model.keep_patches == 1 else "int8"
    what, way_out = str(model.precision), _way_out(model.precision)
    if model.keep_patches < 1:
        what, way_out = f"{what} on {model.keep_patches:.0%} of the patches", "; raise --keep-patches"
    cases = [
        (number, compare(_answer(ensemble, row), _answer(reference, row), model.spec.threshold, LEEWAYS[precision]))
        for number, pair in enumerate(pairs, 1)
        for row in _cases(ensemble, pair, detailed=number <= DETAILED_PAIRS)
    ]
    captions = [f"pair {number} {case.disagreement}" for number, case in cases if case.disagreement]
    changes = [f"pair {number} {problem}" for number, case in cases for problem in case.change_disagreements]
    change_count = sum(case.changes for _, case in cases)
    for problems, count, unit, least in (
        (captions, len(cases), "cases", LEAST_AGREEMENT[precision]),
        (changes, change_count, "changes", LEAST_SAME_CHANGES[precision]),
    ):
        if problems and 1 - len(problems) / count < least:
            raise MismatchError(
                f"{what} disagrees with PyTorch in {len(problems)} of {count} {unit}: {problems[0]}; "
                f"nothing was published{way_out}"
            )
    return Agreement(
        pairs=len(pairs),
        cases=len(cases),
        same_decision=fmean(case.same_decision for _, case in cases),
        same_caption=fmean(case.same_caption for _, case in cases),
        same_or_tied=1 - len(captions) / len(cases),
        score_difference=fmean(case.score_difference for _, case in cases),
        changes=change_count,
        same_changes=1 - len(changes) / max(1, change_count),
    )


def _answer(ensemble: Ensemble, row: Tensors) -> Answer:
    (decoder,) = (stage for stage in ensemble.stages.values() if isinstance(stage, GreedyDecoder))
    decoder.transcript = []
    result = Result.model_validate_json(when_ready(partial(ensemble.run, row))["result"][0, 0])
    return Answer(result, decoder.transcript, decoder.spec.decoding.end_id)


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


def _compare_graphs(ensemble: Ensemble, graphs: dict[str, Graph], pairs: Sequence[ImagePair]) -> dict[str, float]:
    differences: dict[str, float] = {}
    originals = [(stage, stage.sessions) for stage in ensemble.stages.values()]
    for stage, sessions in originals:
        stage.sessions = {name: _ComparedSession(name, sessions[name], graphs[name], differences) for name in sessions}
    rows = [row for pair in pairs for row in _cases(ensemble, pair, detailed=True)]
    for batch in chunks(join(rows), ensemble.model.max_batch):  # an engine takes no more
        when_ready(partial(ensemble.run, batch))
    for stage, sessions in originals:
        stage.sessions = sessions
    return differences


def _cases(ensemble: Ensemble, pair: ImagePair, *, detailed: bool) -> Iterator[Tensors]:
    """The pair as it is; and zeroed, with one patch forced, with half of it hidden, and with classes."""
    info = ensemble.model.info()
    requests: list[RequestOptions] = [{}]
    if detailed and info.editable:
        forced = np.zeros((info.grid, info.grid))
        forced[info.grid // 2, info.grid // 2] = 1
        right_half = np.indices(forced.shape)[1] >= info.grid / 2
        edits = Edit(zero=True), Edit(after=forced.tolist()), Edit(visible=right_half.tolist())
        requests += [{"edit": edit} for edit in edits]
    if detailed and info.names:
        requests.append({"classes": CLASSES})
    for options in requests:
        try:
            yield ensemble.preprocess.prepare(*pair, options)
        except InputError as error:
            raise SetupError(f"cannot verify the export: {error.message}") from error


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    """The length of the difference over that of the expected values, or over 1 if they are smaller."""
    error = np.linalg.norm(found.astype(np.float64) - expected) / max(1, float(np.linalg.norm(expected)))
    return float(error) if np.isfinite(error) else np.inf


def _to_torch(tensors: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(values) for name, values in tensors.items()}


def _way_out(precision: Precision) -> str:
    return "" if precision == "fp32" else "; export with --precision fp32"
