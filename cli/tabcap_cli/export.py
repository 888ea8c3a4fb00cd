"""`tabcap export`."""

import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.errors import SetupError
from tabcap_cli.console import say


def export(
    checkpoint: Annotated[
        str | None, typer.Argument(help="A checkpoint, or a repository to export again. By default the bundled model.")
    ] = None,
    from_version: Annotated[
        int | None, typer.Option(metavar="N", help="Which version of that repository; by default its active one.")
    ] = None,
    repository: Annotated[Path, typer.Option(metavar="DIR", help="Gets the next version.")] = Path(
        "build/model_repository"
    ),
    precision: Annotated[
        Literal["fp32", "fp16", "int8"] | None,
        typer.Option(case_sensitive=False, help="By default int8 for the bundled model, if it agrees, else fp32."),
    ] = None,
    runtime: Annotated[Literal["onnx", "tensorrt"], typer.Option(case_sensitive=False)] = "onnx",
    device: Annotated[
        Literal["cpu", "cuda"] | None,
        typer.Option(case_sensitive=False, help="Where it will run; by default cuda for fp16 and TensorRT."),
    ] = None,
    backend: Annotated[
        Literal["python", "native"],
        typer.Option(case_sensitive=False, help="native needs the backends of NVIDIA's Triton container."),
    ] = "python",
    max_batch: Annotated[int | None, typer.Option(help="By default 16 on the CPU and 64 on a GPU.")] = None,
    verify_pairs: Annotated[
        Path | None,
        typer.Option(metavar="MANIFEST", help="Pairs on which to compare with PyTorch; by default the examples."),
    ] = None,
    activate: Annotated[bool, typer.Option("--activate", help="Make it the version that is served.")] = False,
    shortlist: Annotated[
        bool | None, typer.Option(help="Rank a large vocabulary in 4 bits, on the CPU. By default only int8 does.")
    ] = None,
    keep_patches: Annotated[
        float, typer.Option(metavar="SHARE", help="Run only the after image's patches that differ most (TAB4IDC).")
    ] = 1,
) -> None:
    """Export a checkpoint, check it against PyTorch, and add it to a model repository."""
    if from_version is not None and checkpoint is None:
        checkpoint = str(repository)
    pairs = None if verify_pairs is None else _read_pairs(verify_pairs)

    import tabcap_export
    from tabcap_serving.repository import Repository

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the draft is cleared away
    manifest = tabcap_export.export(
        BUNDLED_CHECKPOINT if checkpoint is None else checkpoint,
        repository,
        from_version=from_version,
        precision=precision,
        runtime=runtime,
        device=device,
        backend=backend,
        max_batch=max_batch,
        verify_pairs=pairs,
        activate=activate,
        shortlist=shortlist,
        keep_patches=keep_patches,
        progress=say,
    )
    model, checked = manifest.model, manifest.verification
    say(
        f"Checked on {checked.ran_on}: the same caption as PyTorch in {checked.agreement.same_caption:.1%} and the "
        f"same decision in {checked.agreement.same_decision:.1%} of {checked.agreement.cases} cases; "
        f"{checked.agreement.same_changes:.1%} of their {checked.agreement.changes} changes agree."
    )
    if checked.agreement.same_caption < 0.9:
        say("warning: the other captions part where float32 was all but tied; compare the two with `tabcap evaluate`")
    if model.spec.derived_from:
        say(f"These weights were trained from {model.spec.derived_from}.")
    if model.spec.terms:
        say(f"Terms of use: {model.spec.terms}")
    print(
        f"{repository}: version {model.version} ({model.spec.name}, {model.precision}, {model.runtime}, {model.device})"
    )
    if (active := Repository(repository).active_version()) != model.version:
        say(f"Version {active} stays active. To switch a server: tabcap deploy {model.version} --url HOST:PORT")


def _read_pairs(manifest: Path) -> list[tuple[Path, Path]]:
    from tabcap_clients.jobs.pairs.manifest import read_pairs

    pairs = list(read_pairs(manifest))
    for pair in pairs:
        if pair.problem:
            raise SetupError(f"{pair.origin or pair.id}: {pair.problem.message}")
    return [(pair.before, pair.after) for pair in pairs]
