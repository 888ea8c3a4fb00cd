"""A tiny random SigLIP, and a tiny outliner around it."""

import string

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors

from tabcap.spec import Backbone, Category, LanguageSpec, ModelSpec, OutlinerSpec, Preprocessing, Regions

CATEGORIES = (
    Category(name="person", view="cameras"),
    Category(name="item", view="cameras", nouns=("bag", "box")),
    Category(name="building", view="land"),
    Category(name="field", view="land"),
)


def write_namer(folder):
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = SiglipConfig(
        vision_config=sizes | {"image_size": 32, "patch_size": 8},
        text_config=sizes | {"vocab_size": 32, "max_position_embeddings": 48, "projection_size": 32},
    )
    model = SiglipModel(config)
    model.logit_scale.data.fill_(3)
    model.save_pretrained(folder)
    letters = ["<unk>", "</s>", *string.ascii_lowercase]
    tokenizer = Tokenizer(models.WordLevel({letter: id for id, letter in enumerate(letters)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def outliner_spec(backbone_folder, namer_folder):
    sizes = OutlinerSpec(
        backbone=Backbone(source=str(backbone_folder), blocks=2),
        taps=(1, 2),
        width=32,
        blocks=1,
        appearance_width=8,
        namer=Backbone(source=str(namer_folder), blocks=2),
        closeup=32,
        categories=CATEGORIES,
        language=LanguageSpec(width=32, heads=2, hidden=64, layers=1, positions=16, dropout=0),
    )
    return ModelSpec(
        name="tiny-outliner", architecture=sizes, preprocessing=Preprocessing(size=84), regions=Regions(limit=6)
    )
