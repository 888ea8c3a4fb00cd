import shutil

import pytest
import torch

import tiny
from tabcap import SetupError
from tabcap.files import file_hash
from tabcap.spec import Backbone
from tabcap_training.checkpoint import load_checkpoint, save_checkpoint
from tabcap_training.models.dinov2 import Dinov2


@pytest.fixture(params=["tiny_checkpoint", "tiny_outliner_checkpoint"])
def model(request):
    return load_checkpoint(request.getfixturevalue(request.param)).model.requires_grad_(False)


def features(model, seed, count=3):
    size = model.spec.preprocessing.size
    pixels = torch.randint(
        256, (count, size, size, 3), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8
    )
    return model.encode_image(pixels)


def attend(model, before, after, override=None, mask=None):
    shape = (len(before), 2, model.spec.tokens)
    weight = torch.full(shape[:2], float(override is not None))
    override, mask = torch.zeros(shape) if override is None else override, torch.ones(shape) if mask is None else mask
    return model.bottleneck(
        model.encode_pair(before, after)["tokens"], override.expand(shape), weight, mask.expand(shape)
    )


def test_zeroed_attention_lets_nothing_of_the_images_through(model):
    _, vectors = attend(model, features(model, 0), features(model, 1), override=torch.eye(model.spec.tokens)[0])
    assert torch.equal(vectors, vectors[:1, :1].expand_as(vectors))


def test_a_mask_hides_patches_but_never_cls(model):
    attention, _ = attend(model, features(model, 0), features(model, 1), mask=torch.eye(model.spec.tokens)[3])
    assert attention.sum((0, 1)).nonzero().flatten().tolist() == [0, 3]
    torch.testing.assert_close(attention.sum(-1), torch.ones(3, 2))


def test_swapping_the_images_swaps_the_outliners_maps(tiny_outliner_checkpoint):
    model = load_checkpoint(tiny_outliner_checkpoint).model
    first, second = features(model, 0), features(model, 1)
    torch.testing.assert_close(attend(model, first, second)[0], attend(model, second, first)[0].flip(1))


def test_the_backbone_computes_what_transformers_does(tmp_path):
    from transformers import Dinov2Model

    theirs = Dinov2Model.from_pretrained(tiny.write_backbone(tmp_path)).requires_grad_(False)
    for weight in theirs.parameters():
        weight += 0.2 * torch.randn_like(weight)
    theirs.save_pretrained(tmp_path / "drawn")
    images = torch.randn(2, 3, 84, 84)
    expected = theirs(images, output_hidden_states=True).hidden_states[1][:, 1:]
    ours = Dinov2(Backbone(source=str(tmp_path / "drawn"), blocks=1), 14, 6)(images)
    torch.testing.assert_close(ours, torch.nn.functional.layer_norm(expected, (32,)), atol=1e-4, rtol=0)


def test_another_backbone_than_the_one_trained_on_is_refused(tiny_backbone):
    Dinov2(Backbone(source=str(tiny_backbone), blocks=1, sha256=file_hash(tiny_backbone / "model.safetensors")), 14, 6)
    with pytest.raises(SetupError, match="trained on 000000"):
        Dinov2(Backbone(source=str(tiny_backbone), blocks=1, sha256="0" * 64), 14, 6)


@pytest.mark.parametrize("name", ["spec.json", "weights.safetensors", "tokenizer.json"])
def test_a_damaged_checkpoint_names_its_file(tiny_checkpoint, tmp_path, name):
    folder = shutil.copytree(tiny_checkpoint, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:40])
    with pytest.raises(SetupError, match=f"{name} is damaged"):
        load_checkpoint(folder)


def test_saving_never_replaces_a_folder_of_other_files(tiny_checkpoint, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(SetupError, match="more than a checkpoint"):
        save_checkpoint(load_checkpoint(tiny_checkpoint), tmp_path)
    assert (tmp_path / "thesis.txt").read_text() == "mine"
