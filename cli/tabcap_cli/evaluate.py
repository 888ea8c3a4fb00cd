import json
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from tabcap.categories import Viewpoint
from tabcap.classes import Only, classes_for, read_classes
from tabcap.errors import SetupError
from tabcap.request import RequestOptions
from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import say
from tabcap_cli.jobs import ClassesOption

if TYPE_CHECKING:
    from tabcap import Captioner, ModelInfo
    from tabcap_training.evaluation.cases import Case


class Split(StrEnum):
    train = "train"
    val = "val"
    test = "test"


class Correction(StrEnum):
    region = "region"
    patch = "patch"


def evaluate(
    pairs: Annotated[
        Path | None,
        typer.Argument(help="A training set, or a manifest with event or changed, and optionally category, mask, box."),
    ] = None,
    checkpoint: Annotated[str | None, typer.Option(help="Export this checkpoint and score the export.")] = None,
    repository: RepositoryOption = None,
    url: Url = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="OLD",
            help='Compare with this repository, checkpoint or "bundled". Status 1 means clearly worse than it.',
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write evaluation.json and evaluation.html here.")] = None,
    split: Annotated[Split, typer.Option(help="The part of a training set to score.")] = Split.test,
    validation: Annotated[
        Path | None, typer.Option(help="Pairs to choose PG+'s threshold on. Default: the training set's val split.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Score at most this many pairs, drawn with a fixed seed.")
    ] = None,
    domain: Annotated[str | None, typer.Option(help="Score only the pairs of this domain.")] = None,
    classes: ClassesOption = None,
    view: Annotated[
        Viewpoint | None, typer.Option(case_sensitive=False, help="What the images show; by default the model tells.")
    ] = None,
    align: Annotated[bool, typer.Option(help="Bring each before image into line with its after image.")] = True,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CATEGORY_OR_OBJECT", help="Count only such changes, found or labelled. May be repeated."),
    ] = None,
    edits: Annotated[
        bool, typer.Option(help="Also ask with the attention zeroed, corrected and moved, which takes longer.")
    ] = True,
    feature_baseline: Annotated[
        bool, typer.Option("--feature-baseline", help="Also score the distance of untrained DINOv2 features.")
    ] = False,
    correction: Annotated[
        Correction, typer.Option(help="Corrected attention covers the change, or one patch as in the paper.")
    ] = Correction.region,
    predictions: Annotated[Path | None, typer.Option(help="COCO-format captions, to score without a model.")] = None,
    references: Annotated[Path | None, typer.Option(help="COCO-format references for --predictions.")] = None,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", help="Add a slow caption metric: spice or bertscore.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
) -> None:
    """Score a model on labelled pairs, or captions against references."""
    from tabcap_training.evaluation import caption_metrics

    chosen = (*caption_metrics.DEFAULT_METRICS, *(metrics or ()))
    if predictions and references and not (pairs or against):
        scored = caption_metrics.score_captions(*caption_metrics.read_coco(predictions, references), chosen)
        for note in scored.notes:
            say(note)
        lines = (f"{name:20}{value:7.1f}" for name, value in scored.scores.items() if value is not None)
        print(json.dumps(scored.scores) if as_json else "\n".join(lines))
        return
    if not pairs or predictions or references:
        raise SetupError("give either labelled PAIRS, or both --predictions and --references")

    from tabcap_clients.reports.overlay import draw_overlay
    from tabcap_training.evaluation.baseline import feature_distance
    from tabcap_training.evaluation.comparison import compare
    from tabcap_training.evaluation.page import write_page
    from tabcap_training.evaluation.summary import choose_threshold, summarise
    from tabcap_training.evaluation.tables import as_text
    from tabcap_training.evaluation.trials import run_trials

    wanted, names = Only.read(only or ()), None if classes is None else read_classes(classes)
    cases = [case.narrowed(wanted) for case in _cases(pairs, split, limit, domain)]
    if not cases:
        raise SetupError(f"{pairs} has no {split.value} pairs; choose another --split")
    held_out = validation or (pairs if pairs.is_dir() and split != Split.val else None)
    tuning = _cases(held_out, Split.val, limit or 300) if held_out else []
    if out:
        out.mkdir(parents=True, exist_ok=True)

    def options_for(model: "ModelInfo") -> RequestOptions:
        wanted.check(model)
        return RequestOptions(classes=classes_for(model, names), view=view, align=align)

    if against:
        with _old_captioner(against) as old:
            old_model = old.info()
            old_trials = run_trials(old, cases, None, wanted, **options_for(old_model))
    with _captioner(checkpoint, url, repository) as captioner:
        model = captioner.info()
        options = options_for(model)
        threshold = choose_threshold(run_trials(captioner, tuning, None, **options)) if tuning else None
        trials = run_trials(captioner, cases, correction.value if edits else None, wanted, **options)
    summary = summarise(trials, model, threshold, chosen, feature_distance() if feature_baseline else None)
    if against:
        summary = summary.model_copy(update={"against": compare(trials, old_trials, model, old_model)})
        if old_model.fingerprint == model.fingerprint:
            say("warning: both models are the same weights; a repository answers with its active version")
    for note in summary.notes:
        say(note)
    if out:
        summary.write(out / "evaluation.json")
        write_page(summary, trials, out / "evaluation.html", draw_overlay)
        say(f"Open {out / 'evaluation.html'}")
    print(summary.model_dump_json() if as_json else as_text(summary))
    if summary.against and summary.against.clearly_worse:
        raise typer.Exit(1)


def _cases(path: Path, split: Split, limit: int | None, domain: str | None = None) -> "list[Case]":
    from tabcap_clients.jobs.pairs import manifest
    from tabcap_training.data.pairs import read_pairs
    from tabcap_training.evaluation.cases import Case, from_row

    if path.is_dir():
        cases = [Case(pair) for pair in read_pairs(path, split.value)]
    else:
        cases = []
        for row in manifest.read_pairs(path):
            if row.problem:
                raise row.problem
            cases.append(from_row(row.id, Path(str(row.before)), Path(str(row.after)), row.columns, path.parent))
    if domain and cases:
        domains = sorted({case.pair.domain for case in cases} - {""})
        if not (cases := [case for case in cases if case.pair.domain.lower() == domain.lower()]):
            raise SetupError(f'{path} has no pair of the domain "{domain}"; it has {", ".join(domains) or "none"}')
    return cases if limit is None or limit >= len(cases) else random.Random(0).sample(cases, limit)


def _old_captioner(name: str) -> "AbstractContextManager[Captioner]":
    from tabcap_training.checkpoint import SPEC, is_bundled

    if is_bundled(name):
        return _captioner(None, None, None)
    if (Path(name) / SPEC).is_file():
        return _captioner(name, None, None)
    return _captioner(None, None, Path(name))


@contextmanager
def _captioner(checkpoint: str | None, url: str | None, repository: Path | None) -> "Iterator[Captioner]":
    with TemporaryDirectory(prefix="tabcap-") as scratch:
        if checkpoint:
            if url or repository:
                raise SetupError("give one of --checkpoint, --repository and --url")
            from tabcap_export import export

            say(f"Exporting {checkpoint}, so that what is scored is what would be served")
            export(checkpoint, repository := Path(scratch) / "repository")
        with open_captioner(url, repository) as captioner:
            yield captioner
