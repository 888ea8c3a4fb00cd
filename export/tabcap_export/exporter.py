"""A checkpoint in, the next version of a model repository out."""

import shutil
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

import onnx
import onnxruntime
import torch
from pydantic import ValidationError

from tabcap.alignment import Aligning
from tabcap.bundled import BUNDLED_CHECKPOINT, example_pairs
from tabcap.errors import InputError, SetupError, explain
from tabcap.files import file_hash
from tabcap.fingerprints import CHECKPOINT_FILES, checkpoint_hash, fingerprint
from tabcap.images import image_size
from tabcap.ngrams import NGRAMS
from tabcap_export import triton_config
from tabcap_export.engines import EngineBuilder
from tabcap_export.families import family_files
from tabcap_export.parity import ImagePair, MismatchError, verify
from tabcap_export.publishing import drafting, publish
from tabcap_export.target import Target
from tabcap_export.thinning import thinned
from tabcap_export.tuning import tuned_graphs
from tabcap_serving.families import stage_classes
from tabcap_serving.options import Options
from tabcap_serving.pipeline import Ensemble
from tabcap_serving.repository import (
    MODEL_FILE,
    TOKENIZER,
    Backend,
    Device,
    Manifest,
    Precision,
    Repository,
    Runtime,
    ServedModel,
    categories_of,
)
from tabcap_serving.runtimes.gpu import gpu_name
from tabcap_serving.runtimes.onnx import CUDA
from tabcap_training.checkpoint import Checkpoint, load_checkpoint, locate

Progress = Callable[[str], None]
USUAL_BATCH = {"cpu": 16, "cuda": 64}


def export(
    checkpoint: str | Path,
    repository: str | Path,
    *,
    from_version: int | None = None,
    precision: Precision | None = None,
    runtime: Runtime = "onnx",
    device: Device | None = None,
    backend: Backend = "python",
    max_batch: int | None = None,
    verify_pairs: Sequence[ImagePair] | None = None,
    activate: bool = False,
    shortlist: bool | None = None,
    keep_patches: float = 1,
    progress: Progress = lambda message: None,
) -> Manifest:
    """Write, verify and publish a version, or raise `SetupError` and leave the repository as it was.

    `checkpoint` may also be a repository, for the weights of its version `from_version`, or else of its active one.
    `precision` is by default int8 for the bundled model on the CPU, if that passes verification, and otherwise fp32.
    `device` is by default "cuda" for fp16 and for TensorRT. The first version is always activated.
    `shortlist` ranks a large vocabulary in 4 bits; by default only int8 does. With `keep_patches` below 1, TAB4IDC runs
    only that share of the after image's patches, and must still give the whole model's answers on `verify_pairs`.
    """
    folder = _find_checkpoint(checkpoint, from_version)
    device = device or ("cuda" if precision == "fp16" or runtime == "tensorrt" else "cpu")
    try:
        target = Target(
            precision=precision or "fp32",
            runtime=runtime,
            device=device,
            backend=backend,
            max_batch=USUAL_BATCH[device] if max_batch is None else max_batch,
            shortlist=precision == "int8" if shortlist is None else shortlist,
            keep_patches=keep_patches,
        )
    except ValidationError as error:
        raise SetupError(f"cannot export: {explain(error)}") from error
    if keep_patches < 1 and verify_pairs is None:
        raise SetupError("--keep-patches needs --verify-pairs: what may be shared depends on your own images")
    pairs = list(example_pairs().values()) if verify_pairs is None else verify_pairs
    if not pairs:
        raise SetupError("cannot verify the export: there are no pairs to verify it on")
    try:
        for before, after in pairs:  # a wrong path should not cost the minutes that come before the comparison
            image_size(before, "before image")
            image_size(after, "after image")
    except InputError as error:
        raise SetupError(f"cannot verify the export: {error.message}") from error
    source = checkpoint_hash(folder)
    bundled = source == checkpoint_hash(BUNDLED_CHECKPOINT)
    progress(f"loading {'the bundled model' if bundled else checkpoint}")
    loaded = load_checkpoint(folder)

    def add(target: Target) -> Manifest:
        destination = Repository(repository)
        with drafting(destination) as (draft, version):
            _keep_checkpoint(folder, source, draft.checkpoint_folder(version))
            manifest = _write_version(draft, version, loaded, source, target, pairs, progress)
            publish(draft, destination, manifest, activate=activate)
        return manifest

    if precision is None and bundled and (target.device, target.backend) == ("cpu", "python"):
        try:
            return add(target.model_copy(update={"precision": "int8"}))
        except MismatchError as error:
            progress(f"using fp32, since {error.message.partition('; nothing')[0]}")
    return add(target)


def _find_checkpoint(name: str | Path, version: int | None) -> Path:
    if version is not None or Repository(name).versions():
        return Repository(name).checkpoint(version)
    return locate(name)


def _keep_checkpoint(folder: Path, expected_hash: str, copy: Path) -> None:
    copy.mkdir(parents=True)
    for name in (*CHECKPOINT_FILES, NGRAMS):
        if (folder / name).exists():
            shutil.copyfile(folder / name, copy / name)
    if checkpoint_hash(copy) != expected_hash:
        raise SetupError(f"{folder} changed while it was being exported; nothing was published")


def _write_version(
    draft: Repository,
    version: int,
    checkpoint: Checkpoint,
    source: str,
    target: Target,
    pairs: Sequence[ImagePair],
    progress: Progress,
) -> Manifest:
    builder = EngineBuilder(checkpoint.spec, target.max_batch) if target.runtime == "tensorrt" else None
    progress(f"preparing the model for {target.precision}")
    network = thinned(checkpoint.model, target.keep_patches) if target.keep_patches < 1 else checkpoint.model
    signatures = {}
    for name, graph in tuned_graphs(network, target).items():
        progress(f"writing {name}")
        signatures[name] = graph.signature()
        onnx.save(graph.to_onnx(), draft.path / f"{name}.onnx")
        if builder:
            builder.build(draft.path / f"{name}.onnx", graph)
    model = ServedModel(
        version=version,
        fingerprint=fingerprint(source, target.precision, target.keep_patches),
        spec=checkpoint.spec,
        graphs=signatures,
        engines=builder.record if builder else None,
        categories=categories_of(checkpoint.spec, checkpoint.tokenizer),
        aligning=Aligning() if checkpoint.spec.family.outlines else None,
        **target.model_dump(),
    )
    contents = {
        TOKENIZER: checkpoint.tokenizer.to_str().encode(),
        NGRAMS: checkpoint.ngrams.model_dump_json().encode(),
        **family_files(checkpoint.model),
    }
    for name, stage in stage_classes(model).items():
        folder = draft.stage_folder(name, version)
        folder.mkdir(parents=True)
        for graph_name in stage.graphs:
            for file in list(draft.path.glob(f"{graph_name}.*")):
                file.rename(folder / file.name)
        for file_name in stage.files:
            (folder / file_name).write_bytes(contents[file_name])

    progress(f"comparing with PyTorch on {len(pairs)} pairs")
    ensemble, ran_on = _load_draft(draft, model, progress)
    verification = verify(draft, ensemble, network, checkpoint.model, pairs, ran_on)
    for name in stage_classes(model):
        model.write(draft.stage_folder(name, version) / MODEL_FILE)
    served = sorted(path for path in draft.path.glob("*/1/*") if path.is_file())
    files = {path.relative_to(draft.path).as_posix(): file_hash(path) for path in served}
    triton_config.write_version(draft, model)
    return Manifest(
        model=model,
        created=datetime.now(UTC),
        checkpoint_hash=source,
        libraries={
            "tabcap": metadata.version("tabcap"),
            **{library.__name__: library.__version__ for library in (torch, onnx, onnxruntime)},
        },
        verification=verification,
        files=files,
    )


def _load_draft(draft: Repository, model: ServedModel, progress: Progress) -> tuple[Ensemble, str]:
    """On the device that it is for if this machine has one, and otherwise its ONNX graphs on the CPU."""
    given = Options.from_environment()
    options = Options(threads=given.threads, cuda_graphs=given.cuda_graphs)
    if model.device == "cuda":
        gpu = gpu_name()
        if gpu and CUDA in onnxruntime.get_available_providers():
            return Ensemble(draft, model, options), f"{model.runtime}, {gpu}"
        unrun = ", and the engines are built but not run" if model.engines else ""
        progress(f"there is no usable GPU here, so the ONNX graphs are checked on the CPU{unrun}")
    return Ensemble(draft, model, options.model_copy(update={"device": "cpu"})), "onnx, cpu"
