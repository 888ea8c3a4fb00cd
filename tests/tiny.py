"""Tiny random models, whose captions are nonsense but depend on the images and on the attention."""

import torch

import tiny_outliner
from tabcap.findings import SLOTS
from tabcap.spec import LanguageSpec, ModelSpec, Preprocessing, Tab4idcSpec
from tabcap_training.checkpoint import Checkpoint, save_checkpoint
from tabcap_training.models import build_model
from tabcap_training.vocabulary import word_decoding, word_tokenizer

TOKENIZER = word_tokenizer(["there is no change a person vehicle building has appeared disappeared moved left right"])
LANGUAGE = LanguageSpec(width=32, heads=2, hidden=64, layers=2, vocabulary=TOKENIZER.get_vocab_size(), positions=16)


def tab4idc_spec(patch=16):
    sizes = Tab4idcSpec(patch=patch, width=32, heads=2, image_blocks=2, joint_blocks=1, language=LANGUAGE)
    return ModelSpec(name="tiny", architecture=sizes, preprocessing=Preprocessing(size=64), decoding=word_decoding(8))


def write_backbone(folder):
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56, patch_size=14)
    Dinov2Model(config).save_pretrained(folder)
    return folder


def write_outliner(backbone_folder, folder):
    spec = tiny_outliner.outliner_spec(backbone_folder, tiny_outliner.write_namer(folder / "namer"))
    tokenizer = word_tokenizer([" ".join(SLOTS)], TOKENIZER)
    language = spec.architecture.language.model_copy(update={"vocabulary": tokenizer.get_vocab_size()})
    sizes = spec.architecture.model_copy(update={"language": language})
    spec = spec.model_copy(update={"architecture": sizes, "decoding": word_decoding(8)})
    return write_checkpoint(spec, folder / "checkpoint", tokenizer=tokenizer)


def write_checkpoint(spec, folder, seed=0, tokenizer=TOKENIZER):
    torch.manual_seed(seed)
    model = build_model(spec).eval()
    with torch.no_grad():
        model.bottleneck.query.weight *= 8  # peaked maps
        if model.bottleneck.cls_bias is not None:
            model.bottleneck.cls_bias.fill_(-5)  # that lie on the patches
        model.language.word_bias[[0, 1, 3]] = -20  # never padding, start or unknown
        for layer in model.language.layers:
            layer.cross_attention.out.weight *= 8  # the images outweigh the previous word
        if spec.family.names:
            model.naming.nouns.copy_(torch.nn.functional.normalize(torch.randn_like(model.naming.nouns)))
    save_checkpoint(Checkpoint(model, tokenizer), folder)
    return folder
