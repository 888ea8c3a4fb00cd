"""Tiny stand-ins for what the papers start from: a CLIP, a ResNet, and MCCFormers on that ResNet."""

import torch

from tabcap.spec import Backbone, LanguageSpec, MccformersSpec, ModelSpec, Preprocessing
from tabcap_training.checkpoint import Checkpoint, save_checkpoint
from tabcap_training.models import build_model
from tabcap_training.vocabulary import word_decoding, word_tokenizer

TOKENIZER = word_tokenizer(["no change cube sphere moved ."])
NO_CHANGE = tuple(tuple(TOKENIZER.encode(text).ids) for text in ("no change.", "no."))
TINY_TAB = """
[model]
name = "tiny"
preprocessing.size = 32
decoding.max_tokens = 20
[model.architecture]
kind = "tab4idc"
patch = 8
width = 16
heads = 2
image_blocks = 1
joint_blocks = 1
language = { width = 16, heads = 2, hidden = 32, layers = 1, positions = 24, dropout = 0 }
"""


def randomised(model):
    """Norms start as the identity, which would hide a mix-up between them."""
    with torch.no_grad():
        for name, value in model.state_dict().items():
            if value.is_floating_point():
                value += torch.rand_like(value) * 0.2 - (0 if "running_var" in name else 0.1)
    return model.eval()


def write_resnet(folder, layer_type="bottleneck"):
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 32, 32], depths=[1, 2, 3, 1], layer_type=layer_type)
    model = randomised(ResNetForImageClassification(config))
    model.save_pretrained(folder)
    return model.resnet


def mccformers_spec(resnet_folder, variant):
    language = LanguageSpec(width=32, heads=4, hidden=64, layers=2, vocabulary=TOKENIZER.get_vocab_size(), positions=16)
    backbone = Backbone(source=str(resnet_folder), blocks=3)
    sizes = MccformersSpec(variant=variant, backbone=backbone, width=16, language=language, no_change=NO_CHANGE)
    return ModelSpec(name="tiny", architecture=sizes, preprocessing=Preprocessing(size=64), decoding=word_decoding(14))


def write_mccformers(resnet_folder, variant, folder):
    """It never ends a paragraph, and its full stops come often."""
    torch.manual_seed(1)
    model = build_model(mccformers_spec(resnet_folder, variant)).eval()
    with torch.no_grad():
        model.language.head.bias[[0, 1, 2, 3]] = -20
        model.language.head.weight[TOKENIZER.token_to_id(".")] = 0
        model.language.head.bias[TOKENIZER.token_to_id(".")] = 1.5
    save_checkpoint(Checkpoint(model, TOKENIZER), folder)
    return folder
