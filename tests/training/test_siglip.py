"""The namer against `transformers`, on the same tiny random weights."""

import pytest
import torch
from transformers import SiglipModel

import tiny_outliner
from tabcap.files import file_hash
from tabcap.spec import Backbone
from tabcap_training.models.siglip import Siglip


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tiny_outliner.write_namer(tmp_path_factory.mktemp("namer"))
    backbone = Backbone(source=str(folder), blocks=2, sha256=file_hash(folder / "model.safetensors"))
    return Siglip(backbone, 32).eval(), SiglipModel.from_pretrained(folder).eval().requires_grad_(False)


def unit(embeddings):
    return torch.nn.functional.normalize(embeddings, dim=-1)


def test_a_map_pools_as_if_its_patches_were_the_whole_image(models):
    ours, theirs = models
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    expected = theirs.vision_model(pixels.permute(0, 3, 1, 2) / 127.5 - 1)
    maps = torch.stack([torch.ones(16), (torch.arange(16) < 5).float()]).expand(2, 2, 16)
    whole, part = ours.pooling(ours.image(pixels), maps).unbind(1)
    torch.testing.assert_close(whole, unit(expected.pooler_output), atol=1e-4, rtol=0)
    alone = theirs.vision_model.head(expected.last_hidden_state[:, :5])
    torch.testing.assert_close(part, unit(alone), atol=1e-4, rtol=0)
    assert not torch.allclose(whole, part, atol=1e-2)


def test_a_name_has_the_same_embedding(models):
    ours, theirs = models
    ids = torch.tensor([each.ids for each in ours.tokenizer().encode_batch(["forklift", "a photo of a pallet"])])
    torch.testing.assert_close(ours.text(ids), unit(theirs.text_model(ids).pooler_output), atol=1e-4, rtol=0)
