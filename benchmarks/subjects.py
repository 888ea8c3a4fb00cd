"""The models and pairs that are measured. Checkpoints and exports are made once, and kept between runs."""

import hashlib
import shutil
from dataclasses import astuple, dataclass
from itertools import product
from pathlib import Path

import onnx
import torch
from PIL import Image
from tokenizers import Tokenizer, models

import tabcap
import tabcap_export
import tabcap_serving
from benchmarks.resampling import resampled
from tabcap.bundled import BUNDLED_CHECKPOINT, example_pairs
from tabcap.fingerprints import checkpoint_hash
from tabcap.spec import Decoding, ModelSpec, Tab4idcSpec
from tabcap_export.triton_config import TEMPLATES
from tabcap_serving.repository import Device, Precision, Repository, Runtime
from tabcap_training import models as networks
from tabcap_training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from tabcap_training.models import build_model
from tabcap_training.models.network import TabNetwork

PATCHES = {"b16": 16, "b32": 32}
MODELS = (*PATCHES, "bundled")
CAPTION_TOKENS = 16
TRAINED = Path("build/papers/tab4idc/checkpoint")  # where `benchmarks.papers` leaves it
SHIFTS = 12  # 432 pairs: more than any cache holds by default, so going round them never hits one


@dataclass(frozen=True)
class Variant:
    model: str
    precision: Precision | None
    """None is export's default."""
    runtime: Runtime = "onnx"
    device: Device = "cpu"
    keep_patches: float = 1


def checkpoint_for(model: str, folder: Path, trained: Path | None) -> Path:
    """The bundled model, or a full-size TAB4IDC: the trained one, or random weights that never end a caption early."""
    if model not in PATCHES:
        return BUNDLED_CHECKPOINT
    if trained:
        path = folder / "checkpoints" / f"{model}-{checkpoint_hash(trained)[:12]}"
        if not path.exists():
            save_checkpoint(resampled(load_checkpoint(trained), PATCHES[model]), path)
        return path
    path = folder / "checkpoints" / model
    if not path.exists():
        torch.manual_seed(0)
        decoding, sizes = Decoding(max_tokens=CAPTION_TOKENS, cut_at=None), Tab4idcSpec(patch=PATCHES[model])
        network = build_model(ModelSpec(name=model, architecture=sizes, decoding=decoding))
        assert isinstance(network, TabNetwork)
        network.language.word_bias.data[decoding.end_id] = -1e4
        words = models.WordLevel({f"w{index}": index for index in range(sizes.language.vocabulary)}, "w0")
        save_checkpoint(Checkpoint(network, Tokenizer(words)), path)
    return path


def repository_for(variant: Variant, checkpoint: Path, folder: Path) -> Path:
    """Exported again whenever the checkpoint, a library or any code that goes into an export has changed."""
    digest = hashlib.sha256(f"{checkpoint_hash(checkpoint)} {torch.__version__} {onnx.__version__}".encode())
    packages = (Path(package.__path__[0]) for package in (tabcap, tabcap_export, tabcap_serving, networks))
    for root in (*packages, TEMPLATES):
        for source in sorted([*root.rglob("*.py"), *root.rglob("*.pbtxt")]):
            digest.update(source.read_bytes())
    home = folder / "repositories" / "-".join(map(str, astuple(variant)))
    path = home / digest.hexdigest()[:12]
    if not Repository(path).versions():
        shutil.rmtree(home, ignore_errors=True)
        pairs = list(example_pairs().values())
        if variant.model in PATCHES and variant.keep_patches == 1:
            # These weights have never seen a photograph. Their maps of its changes are guesses, which rounding moves.
            pairs = [(before, before) for before, _ in pairs]
        tabcap_export.export(
            checkpoint,
            path,
            precision=variant.precision,
            runtime=variant.runtime,
            device=variant.device,
            keep_patches=variant.keep_patches,
            verify_pairs=pairs,
        )
    return path


def write_pairs(folder: Path) -> list[tuple[Path, Path]]:
    """Real photographs, no two alike: the examples, each cropped at many offsets, as JPEG files."""
    pairs = []
    for y, x, (name, images) in product(range(SHIFTS), range(SHIFTS), example_pairs().items()):
        before, after = (folder / "pairs" / side / f"{y:02}-{x:02}-{name}.jpg" for side in ("before", "after"))
        for source, path in zip(images, (before, after), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            with Image.open(source) as image:
                image.crop((x, y, image.width - SHIFTS + x, image.height - SHIFTS + y)).save(path, quality=90)
        pairs.append((before, after))
    return pairs
