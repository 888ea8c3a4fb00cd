"""A checkpoint is a folder: `spec.json`, `weights.safetensors` and `tokenizer.json`. Nothing in it is a pickle."""

import shutil
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from tokenizers import Tokenizer

from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.errors import SetupError
from tabcap.fingerprints import CHECKPOINT_FILES
from tabcap.ngrams import NGRAMS, Ngrams
from tabcap.spec import ModelSpec
from tabcap_training.models import build_model
from tabcap_training.models.network import Network

SPEC, WEIGHTS, TOKENIZER = FILES = CHECKPOINT_FILES
BUNDLED_NAMES = ("bundled", "compact")


@dataclass(frozen=True)
class Checkpoint:
    model: Network
    tokenizer: Tokenizer
    ngrams: Ngrams = field(default_factory=Ngrams)
    """They only speed up decoding, so their file is optional, and no part of the checkpoint's hash."""

    @property
    def spec(self) -> ModelSpec:
        return self.model.spec

    def text(self, ids: list[int]) -> str:
        return self.spec.decoding.finish(self.tokenizer.decode(ids, skip_special_tokens=False))


def is_bundled(name: str | Path) -> bool:
    return str(name) in BUNDLED_NAMES and not Path(name).exists()


def locate(name: str | Path) -> Path:
    """A checkpoint's folder, given its path or the name "bundled"."""
    folder = BUNDLED_CHECKPOINT if is_bundled(name) else Path(name)
    if folder.is_file():
        raise SetupError(
            f"{folder} is a file, but a checkpoint is a folder; `tabcap import` converts the authors' files"
        )
    if not folder.is_dir():
        raise SetupError(f'the checkpoint {folder} does not exist; give a checkpoint\'s folder, or "bundled"')
    if missing := [file for file in FILES if not (folder / file).is_file()]:
        raise SetupError(f"{folder} is not a checkpoint: it has no {', '.join(missing)}")
    return folder


def load_checkpoint(name: str | Path) -> Checkpoint:
    """The model on the CPU, in float32 and in evaluation mode."""
    folder = locate(name)
    model = build_model(ModelSpec.read(folder / SPEC))
    try:
        weights = load_file(folder / WEIGHTS)
    except SafetensorError as error:
        raise SetupError(f"{folder / WEIGHTS} is damaged: {error}") from error
    expected = {key: value.shape for key, value in model.stored_weights().items()}
    found = {key: value.shape for key, value in weights.items()}
    if wrong := sorted(key for key in expected | found if expected.get(key) != found.get(key)):
        raise SetupError(
            f"{folder / WEIGHTS} does not fit {SPEC}: {len(wrong)} tensors differ, the first is {wrong[0]}"
        )
    model.load_state_dict(weights, strict=False)
    try:
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # tokenizers raises the base class
        raise SetupError(f"{folder / TOKENIZER} is damaged: {error}") from error
    ngrams = Ngrams.read(folder / NGRAMS) if (folder / NGRAMS).exists() else Ngrams()
    if not all(0 <= word < model.spec.architecture.language.vocabulary for word in chain(*ngrams.following.values())):
        raise SetupError(f"{folder / NGRAMS} holds words that the model lacks; remove it")
    return Checkpoint(model.eval(), tokenizer, ngrams)


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    """Write beside `folder` and rename, so that a kill never leaves a mixture of two checkpoints."""
    if folder.exists() and not (folder.is_dir() and {path.name for path in folder.iterdir()} <= {*FILES, NGRAMS}):
        raise SetupError(f"{folder} exists and holds more than a checkpoint; choose another folder")
    if (folder := folder.resolve()) == Path.cwd():
        raise SetupError("a checkpoint cannot replace the working directory; name a folder within it")
    draft, previous = _beside(folder, "partial"), _beside(folder, "previous")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    checkpoint.spec.write(draft / SPEC)
    weights = {key: value.detach().cpu().contiguous() for key, value in checkpoint.model.stored_weights().items()}
    (draft / WEIGHTS).write_bytes(save(weights))
    checkpoint.tokenizer.save(str(draft / TOKENIZER))
    if checkpoint.ngrams.following:
        checkpoint.ngrams.write(draft / NGRAMS)
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
    draft.rename(folder)
    shutil.rmtree(previous, ignore_errors=True)


def recover_checkpoint(folder: Path) -> None:
    """Put back the checkpoint that a save had moved aside when it was killed."""
    folder = folder.resolve()
    if not folder.exists() and (previous := _beside(folder, "previous")).exists():
        previous.rename(folder)


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f".{folder.name}.{suffix}")
