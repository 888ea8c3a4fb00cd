"""Converting a checkpoint in the format of the TAB4IDC authors' code (anguyen8/TAB)."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from tabcap.errors import SetupError
from tabcap.spec import NORMALIZATIONS, LanguageSpec, ModelSpec, Preprocessing, Tab4idcSpec
from tabcap_training.checkpoint import Checkpoint
from tabcap_training.models import build_model
from tabcap_training.models.network import Network
from tabcap_training.vocabulary import clip_tokenizer

HEAD_WIDTH, JOINT_BLOCKS = 64, 2  # the file records neither
_VISUAL, _HEAD = "clip.visual.", "decoder.classifier.cls.predictions."
# The text tower plays no part in captioning, and `linear_layer` is a leftover of early revisions.
_UNUSED = re.compile(r"clip\.(transformer\.|ln_final\.|text_projection|logit_scale)|linear_layer\.")
# Copies of one tensor. Should they differ, the authors' loader keeps the last.
_WORDS = ("clip.token_embedding.weight", "decoder.embeddings.word_embeddings.weight", _HEAD + "decoder.weight")
_POSITIONS = ("clip.positional_embedding", "decoder.embeddings.position_embeddings.weight")

_BLOCK = {
    "attention_norm": "ln_1",
    "out": "attn.out_proj",
    "mlp_norm": "ln_2",
    "mlp.up": "mlp.c_fc",
    "mlp.down": "mlp.c_proj",
}
_ATTENTION = {
    "query": "att.query",
    "key": "att.key",
    "value": "att.value",
    "out": "output.dense",
    "norm": "output.LayerNorm",
}
_FFN = {"mlp.up": "intermediate.dense", "mlp.down": "output.dense", "norm": "output.LayerNorm"}


def import_checkpoint(file: Path, merges: Path, normalization: str) -> Checkpoint:
    tokenizer = clip_tokenizer(merges)
    tensors = _read(file)
    try:
        model = convert(tensors, normalization)
    except SetupError as error:
        raise SetupError(f"{file} {error.message}") from error
    if (rows := model.spec.architecture.language.vocabulary) != tokenizer.get_vocab_size():
        raise SetupError(f"{file} has {rows} words, but CLIP's vocabulary has {tokenizer.get_vocab_size()}")
    return Checkpoint(model, tokenizer)


def convert(tensors: Mapping[str, Tensor], normalization: str) -> Network:
    """The model that the authors' tensors describe, in float32. Sizes are read from their shapes."""
    if _VISUAL + "conv1.weight" not in tensors:
        raise SetupError(
            f"is not a TAB4IDC checkpoint: it has no {_VISUAL}conv1.weight, and starts with {next(iter(tensors))}"
        )
    if not any(key.startswith("decoder.") for key in tensors):
        raise SetupError("has no language model: it is a stage 1 checkpoint, and captioning needs stage 2")
    source = dict(tensors)
    try:
        model = build_model(_spec(source, normalization))
        weights = _rename(source, model.spec)
    except KeyError as error:
        raise SetupError(f"is not a whole TAB4IDC checkpoint: it has no {error.args[0]}") from error
    except (ValueError, IndexError, RuntimeError) as error:
        raise SetupError(f"has tensors of shapes that fit no TAB4IDC: {error}") from error
    if unknown := sorted(key for key in source if not _UNUSED.match(key)):
        raise SetupError(f"has {len(unknown)} tensors that TAB4IDC does not, such as {unknown[0]}")
    for key, expected in model.state_dict().items():
        if weights[key][1].shape != expected.shape:
            raise SetupError(
                f"has {weights[key][0]} of shape {list(weights[key][1].shape)}, where {list(expected.shape)} fits"
            )
        if not weights[key][1].isfinite().all():
            raise SetupError(f"has values that are not finite in {weights[key][0]}")
    model.load_state_dict({key: value for key, (_, value) in weights.items()})
    return model.eval()


def _read(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise SetupError(f"{file} is not a file; give the authors' pytorch_model.bin.<epoch>")
    try:
        loaded = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise SetupError(f"{file} is not a PyTorch file of plain weights; pickled objects are never run") from error
    except Exception as error:  # torch raises many types on damaged files
        cause = str(error).partition(". ")[0] or "it ends too soon"
        raise SetupError(f"{file} is cut short, damaged or not a PyTorch file of plain weights: {cause}") from error
    if not isinstance(loaded, dict) or not loaded:
        raise SetupError(f"{file} holds no table of named tensors")
    if not all(isinstance(key, str) and isinstance(value, Tensor) for key, value in loaded.items()):
        entries = ", ".join(map(str, list(loaded)[:4]))
        raise SetupError(f"{file} holds {entries}, not a flat table of named tensors (is it the optimiser's file?)")
    return loaded


def _spec(tensors: Mapping[str, Tensor], normalization: str) -> ModelSpec:
    def count(prefix: str) -> int:
        return len({key.removeprefix(prefix).partition(".")[0] for key in tensors if key.startswith(prefix)})

    width, _, _, patch = tensors[_VISUAL + "conv1.weight"].shape
    words, language_width = tensors[_WORDS[0]].shape
    language = LanguageSpec(
        width=language_width,
        heads=max(1, language_width // HEAD_WIDTH),
        hidden=len(tensors["decoder.decoder.layer.0.intermediate.dense.weight"]),
        layers=count("decoder.decoder.layer."),
        vocabulary=words,
        positions=len(tensors[_POSITIONS[0]]),
    )
    sizes = Tab4idcSpec(
        patch=patch,
        width=width,
        heads=max(1, width // HEAD_WIDTH),
        image_blocks=count(_VISUAL + "transformer.resblocks.") - JOINT_BLOCKS - 1,
        joint_blocks=JOINT_BLOCKS,
        language=language,
    )
    size = patch * round((len(tensors[_VISUAL + "positional_embedding"]) - 1) ** 0.5)
    preprocessing = Preprocessing(size=size, **NORMALIZATIONS[normalization])
    return ModelSpec(name=f"tab4idc-b{patch}", architecture=sizes, preprocessing=preprocessing)


def _rename(source: dict[str, Tensor], spec: ModelSpec) -> dict[str, tuple[str, Tensor]]:
    """Our name → their name and the tensor. What is used is taken out of `source`."""
    sizes = spec.architecture
    assert isinstance(sizes, Tab4idcSpec)
    tensors = {
        "image_encoder.patches.weight": _VISUAL + "conv1.weight",
        "image_encoder.cls": _VISUAL + "class_embedding",
        "image_encoder.positions": _VISUAL + "positional_embedding",
        "pair_encoder.before": _VISUAL + "bef_embedding",
        "pair_encoder.after": _VISUAL + "aft_embedding",
        "pair_encoder.positions": _VISUAL + "joint_positional_embedding",
        "language.word_bias": _HEAD + "bias",
    }
    modules = {
        "image_encoder.norm": _VISUAL + "ln_pre",
        "pair_encoder.norm": _VISUAL + "ln_mid",
        "bottleneck.final_norm": _VISUAL + "ln_post",
        "language.input_norm": "decoder.embeddings.LayerNorm",
        "language.head": _HEAD + "transform.dense",
        "language.head_norm": _HEAD + "transform.LayerNorm",
    }

    def add(ours: str, theirs: str, table: dict[str, str]) -> None:
        modules.update({f"{ours}.{our}": f"{theirs}.{their}" for our, their in table.items()})

    blocks = [f"image_encoder.blocks.{i}" for i in range(sizes.image_blocks)]
    blocks += [f"pair_encoder.blocks.{i}" for i in range(sizes.joint_blocks)]
    for index, ours in enumerate(blocks):
        add(ours, theirs := f"{_VISUAL}transformer.resblocks.{index}", _BLOCK)
        tensors |= {f"{ours}.qkv.{kind}": f"{theirs}.attn.in_proj_{kind}" for kind in ("weight", "bias")}
    add("bottleneck", last := f"{_VISUAL}transformer.resblocks.{len(blocks)}", _BLOCK)
    modules["bottleneck.norm"] = modules.pop("bottleneck.attention_norm")
    for index in range(sizes.language.layers):
        ours, encoder, decoder = (
            f"language.layers.{index}",
            f"decoder.encoder.layer.{index}",
            f"decoder.decoder.layer.{index}",
        )
        add(f"{ours}.encoder_attention", f"{encoder}.slf_attn", _ATTENTION)
        add(f"{ours}.encoder_ffn", encoder, _FFN)
        add(f"{ours}.self_attention", f"{decoder}.slf_attn", _ATTENTION)
        add(f"{ours}.cross_attention", f"{decoder}.enc_attn", _ATTENTION)
        add(f"{ours}.ffn", decoder, _FFN)
    tensors |= {f"{our}.{kind}": f"{their}.{kind}" for our, their in modules.items() for kind in ("weight", "bias")}

    weights = {ours: (theirs, source.pop(theirs)) for ours, theirs in tensors.items()}
    weights["bottleneck.projection.weight"] = (_VISUAL + "proj", source.pop(_VISUAL + "proj").T)
    for kind in ("weight", "bias"):
        name = f"{last}.attn.in_proj_{kind}"
        for part, third in zip(("query", "key", "value"), source.pop(name).chunk(3), strict=True):
            weights[f"bottleneck.{part}.{kind}"] = (name, third)
    del weights["bottleneck.key.bias"]
    for ours, copies in (("language.words.weight", _WORDS), ("language.positions.weight", _POSITIONS)):
        weights[ours] = [(name, source.pop(name)) for name in copies if name in source][-1]
    return weights
