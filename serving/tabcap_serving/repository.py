"""A model repository on disk: Triton's layout, with the records of which versions exist and which is active.

    active.json             the version that is served
    manifest_v2.json        written last by export: a version exists once this file does
    encoder_v2/             one immutable Triton model for each stage
        config.pbtxt
        1/                  model.json, and the stage's graphs, tokenizer and model.py
    tabcap_v2/
        config.pbtxt        that version's ensemble
        1/checkpoint/       the trained weights, from which it can be exported again
    tabcap/config.pbtxt     a copy of the active version's

The records are files at the top because Triton takes every folder there for a model.
"""

import re
import shutil
from datetime import datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, Literal

from pydantic import PositiveInt
from tokenizers import Tokenizer

from tabcap.alignment import Aligning
from tabcap.captioner import ModelInfo
from tabcap.categories import DRIVING, LIVING
from tabcap.documents import Document, Strict
from tabcap.errors import SetupError
from tabcap.files import file_hash, replacing
from tabcap.fingerprints import CHECKPOINT_FILES, checkpoint_hash
from tabcap.spec import ModelSpec
from tabcap.tensors import Signature
from tabcap.wire import ENSEMBLE

ACTIVE_FILE = "active.json"
MODEL_FILE = "model.json"
TOKENIZER = "tokenizer.json"

Precision = Literal["fp32", "fp16", "int8"]
Runtime = Literal["onnx", "tensorrt"]
Device = Literal["cpu", "cuda"]
Backend = Literal["python", "native"]


class EngineBuild(Strict):
    """What TensorRT engines are tied to."""

    package: str
    version: str
    gpu: str | None


class ServedModel(Document):
    """What a stage needs to know about its version. Each stage's folder holds a copy."""

    NEWEST: ClassVar[int] = 3
    format_version: int = 3
    """In 1, the decoder's cache grows at each step, and the bottleneck is always a stage of its own.
    Before 3, the view travels among the classes, and there are no embeddings."""
    version: PositiveInt
    fingerprint: str
    spec: ModelSpec
    precision: Precision = "fp32"
    runtime: Runtime = "onnx"
    device: Device = "cpu"
    backend: Backend = "python"
    """With "native", the encoder's graphs and the bottleneck are models for Triton's own backends."""
    max_batch: PositiveInt = 16
    shortlist: bool = False
    """A large vocabulary is ranked in 4 bits before its best words are scored. Format 1 did so without saying."""
    keep_patches: float = 1
    """The share of the after image's patches that have tokens of their own in the per-image blocks."""
    graphs: dict[str, Signature]
    engines: EngineBuild | None = None
    categories: tuple[str, ...] = ()
    aligning: Aligning | None = None
    """None if it compares images as they come: the papers' models are trained to follow a moving viewpoint."""

    def info(self) -> ModelInfo:
        family, kinds = self.spec.family, self.spec.kinds
        return ModelInfo(
            name=self.spec.name,
            version=self.version,
            fingerprint=self.fingerprint,
            size=self.spec.preprocessing.size,
            grid=self.spec.grid,
            threshold=self.spec.threshold,
            editable=family.editable,
            regions=family.editable and self.spec.regions is not None,
            categories=self.categories,
            names=family.names,
            outlines=family.outlines,
            views=family.names and self.format_version >= 3,
            embeds=family.names and self.format_version >= 3,
            follows=family.names and self.format_version >= 3,
            aligns=self.aligning is not None,
            living=tuple(kind.name for kind in kinds if kind.lives) if kinds else LIVING,
            driving=tuple(kind.name for kind in kinds if kind.drives) if kinds else DRIVING,
            ground_resolution=self.spec.ground_resolution,
            terms=self.spec.terms,
            derived_from=self.spec.derived_from,
        )

    def graph_file(self, graph: str) -> str:
        return f"{graph}.plan" if self.runtime == "tensorrt" else f"{graph}.onnx"


def categories_of(spec: ModelSpec, tokenizer: Tokenizer) -> tuple[str, ...]:
    return tuple(resolve_name(spec.family.categories)(spec, tokenizer)) if spec.family.categories else ()


class Agreement(Strict):
    """How the exported pipeline's answers compare with PyTorch's in float32."""

    pairs: int
    cases: int
    """The first pairs are also run with edits."""
    same_decision: float
    same_caption: float
    same_or_tied: float
    """Both are the same, or differ only where float32 itself was all but undecided. Export requires this one."""
    score_difference: float
    """The mean absolute difference."""
    changes: int = 0
    same_changes: float | None = None
    """The share of them with the same place and fields, or tied. Export requires it. Format 1 lacks it."""


class Verification(Strict):
    ran_on: str
    differences: dict[str, float]
    """For each stage and output, the largest relative error against PyTorch on the same inputs."""
    agreement: Agreement


class Manifest(Document):
    NEWEST: ClassVar[int] = ServedModel.NEWEST
    format_version: int = NEWEST
    model: ServedModel
    created: datetime
    checkpoint_hash: str
    libraries: dict[str, str]
    verification: Verification
    files: dict[str, str]
    """The SHA-256 of each graph, tokenizer and record. Triton's configurations are left for operators to tune."""


class _Active(Document):
    version: PositiveInt


def model_name(stage: str, version: int) -> str:
    return f"{stage}_v{version}"


def add_version_folder(ensemble: Path) -> None:
    """An ensemble has nothing to put there, but Triton wants the folder, and git and object stores drop empty ones."""
    (ensemble / "1").mkdir(parents=True, exist_ok=True)
    if not (note := ensemble / "1" / "README.txt").exists():
        note.write_text("Triton needs this folder, and this file keeps it from being dropped as empty.\n")


class Repository:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def stage_folder(self, stage: str, version: int) -> Path:
        """Where a stage's files lie; its config.pbtxt is one level up."""
        return self.path / model_name(stage, version) / "1"

    def manifest_file(self, version: int) -> Path:
        return self.path / f"manifest_v{version}.json"

    def ensemble_file(self, version: int) -> Path:
        return self.path / model_name(ENSEMBLE, version) / "config.pbtxt"

    def checkpoint_folder(self, version: int) -> Path:
        return self.stage_folder(ENSEMBLE, version) / "checkpoint"

    def versions(self) -> list[int]:
        names = (re.fullmatch(r"manifest_v([1-9]\d*)\.json", path.name) for path in self.path.glob("manifest_v*"))
        return sorted(int(match[1]) for match in names if match)

    def active_version(self) -> int:
        """The recorded version, or the first if nothing has been recorded."""
        versions = self._some_versions()
        record = self.path / ACTIVE_FILE
        return _Active.read(record).version if record.exists() else versions[0]

    def manifest(self, version: int | None = None) -> Manifest:
        """A version's manifest; by default the active one's."""
        version = self.active_version() if version is None else version
        if version not in (versions := self._some_versions()):
            raise SetupError(f"{self.path} has no version {version}; it has {', '.join(map(str, versions))}")
        return Manifest.read(self.manifest_file(version))

    def check(self, version: int | None = None) -> Manifest:
        """The manifest, once the version's files are known to be the ones that export verified."""
        manifest = self.manifest(version)
        for name, expected in manifest.files.items():
            path = self.path / name
            if not path.is_file() or file_hash(path) != expected:
                raise SetupError(
                    f"version {manifest.model.version} of {self.path} is damaged: {name} "
                    f"{'has changed since export' if path.is_file() else 'is missing'}; restore it, or export again"
                )
        model = manifest.model
        if "categories" not in model.model_fields_set:  # format 1
            tokenizer = Tokenizer.from_file(str(self.stage_folder("decoder", model.version) / TOKENIZER))
            model = model.model_copy(update={"categories": categories_of(model.spec, tokenizer)})
        return manifest.model_copy(update={"model": model})

    def checkpoint(self, version: int | None = None) -> Path:
        """The trained weights that a version was exported from; by default the active one's."""
        manifest = self.manifest(version)
        folder, name = self.checkpoint_folder(manifest.model.version), f"version {manifest.model.version}"
        if not all((folder / file).is_file() for file in CHECKPOINT_FILES):
            raise SetupError(f"{name} of {self.path} holds no trained weights; give the checkpoint that it came from")
        if checkpoint_hash(folder) != manifest.checkpoint_hash:
            raise SetupError(f"{name} of {self.path} is damaged: {folder} has changed since export")
        return folder

    def activate(self, version: int) -> None:
        """Make this the version that `serve`, a restart and `--repository` use. A running server is not told."""
        self.manifest(version)
        ensemble = self.path / ENSEMBLE
        add_version_folder(ensemble)
        with replacing(ensemble / "config.pbtxt") as draft:
            shutil.copyfile(self.ensemble_file(version), draft)
        _Active(version=version).write(self.path / ACTIVE_FILE)

    def _some_versions(self) -> list[int]:
        if versions := self.versions():
            return versions
        cause = "holds no exported model" if self.path.exists() else "does not exist"
        raise SetupError(f"the repository {self.path} {cause}; run `tabcap export --repository {self.path}`")
