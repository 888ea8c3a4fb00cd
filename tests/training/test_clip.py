import gzip
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers import CLIPConfig, CLIPModel

import needs
import papers
import tiny
from tabcap.errors import SetupError
from tabcap.spec import Decoding, LanguageSpec, ModelSpec, Preprocessing, Tab4idcSpec
from tabcap_training.checkpoint import load_checkpoint
from tabcap_training.config import read_config
from tabcap_training.loop import train
from tabcap_training.models import build_model
from tabcap_training.models.clip import Clip

LANGUAGE = LanguageSpec(width=16, heads=2, hidden=32, layers=1, positions=24)
SIZES = Tab4idcSpec(patch=8, width=24, heads=1, image_blocks=2, joint_blocks=1, language=LANGUAGE)
SPEC = ModelSpec(
    name="tiny", architecture=SIZES, preprocessing=Preprocessing(size=32), decoding=Decoding(max_tokens=20)
)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    """With one head, CLIP's last block can be compared with the bottleneck."""
    torch.manual_seed(0)
    text = {"hidden_size": 16, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    vision = {"hidden_size": 24, "intermediate_size": 96, "num_hidden_layers": 4, "num_attention_heads": 1}
    config = CLIPConfig(
        text_config=text | {"max_position_embeddings": 24},
        vision_config=vision | {"image_size": 32, "patch_size": 8},
        projection_dim=16,
    )
    model = papers.randomised(CLIPModel(config)).requires_grad_(False)
    model.save_pretrained(folder := tmp_path_factory.mktemp("clip"))
    return folder, model


def test_the_text_tower_gives_transformers_vectors(clip):
    folder, theirs = clip
    ids = torch.tensor([[49406, 997, 533, 871, 49407], [49406, 1799, 49407, 0, 0]])
    tower = Clip.load(str(folder)).text_tower()
    torch.testing.assert_close(tower(ids, torch.tensor([4, 2])), theirs.text_projection(theirs.text_model(ids)[1]))
    assert tower.logit_scale == theirs.logit_scale


def test_the_encoders_and_the_bottleneck_compute_what_clips_blocks_do(clip):
    folder, theirs = clip
    torch.manual_seed(0)
    Clip.load(str(folder)).initialise(model := build_model(SPEC))
    images, vision = torch.randn(1, 3, 32, 32), theirs.vision_model
    states = vision(images, output_hidden_states=True).hidden_states
    torch.testing.assert_close(model.image_encoder(images), states[2])
    torch.testing.assert_close(model.pair_encoder.blocks(states[2]), states[3])

    last, bottleneck = vision.encoder.layers[3], model.bottleneck
    normed = bottleneck.norm(torch.stack([states[3]] * 2, dim=1))
    attention = bottleneck.scores(normed).softmax(-1)
    gate, bias = 1 - attention[0, 0, 0], last.self_attn.out_proj.bias
    hidden = gate * (last.self_attn(last.layer_norm1(states[3]))[0][:, 0] - bias) + bias
    expected = theirs.visual_projection(vision.post_layernorm(hidden + last.mlp(last.layer_norm2(hidden))))
    torch.testing.assert_close(bottleneck.read(normed, attention.unsqueeze(2))[:, 0, 0], expected)
    assert torch.equal(model.language.words.weight, theirs.text_model.embeddings.token_embedding.weight)
    assert torch.equal(model.language.positions.weight, theirs.text_model.embeddings.position_embedding.weight)


def test_a_clip_with_another_patch_size_is_refused(clip):
    model = build_model(SPEC.model_copy(update={"architecture": SIZES.model_copy(update={"patch": 16})}))
    with pytest.raises(SetupError, match="check the patch size"):
        Clip.load(str(clip[0])).initialise(model)
    with pytest.raises(SetupError, match="has 4 blocks of 1 heads"):
        Clip.load(str(clip[0])).initialise(build_model(tiny.tab4idc_spec()))


def test_the_bundled_stages_run_from_a_clip_in_openais_files_and_leave_frozen_weights_alone(
    clip, tiny_scenes, tmp_path
):
    folder, theirs = shutil.copytree(clip[0], tmp_path / "clip"), clip[1]
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    (folder / "merges.txt").write_bytes(
        gzip.decompress(needs.shared("reference/bpe_simple_vocab_16e6.txt.gz").read_bytes())
    )
    small = [f"data=['{tiny_scenes / 'single'}']", "steps=2", "batch=4", "validate_on=2", "precision=no"]
    sizes = [f"model.architecture.{key}={value}" for key, value in SIZES if key != "language"]
    sizes += [f"model.architecture.language.{key}={value}" for key, value in LANGUAGE]
    sizes += ["model.preprocessing.size=32", "model.decoding.max_tokens=20", f"objective.clip={folder}"]
    first = train(read_config("clevr-change:b32-stage1", [*small, *sizes, f"out={tmp_path / '1'}"]), print)
    second = train(
        read_config("clevr-change:b32-stage2", [*small, f"start_from={first}", f"out={tmp_path / '2'}"]), print
    )

    trained = load_checkpoint(second)
    assert trained.tokenizer.encode("there is no change").ids == [997, 533, 871, 1799]
    assert torch.equal(
        trained.model.image_encoder.patches.weight, theirs.vision_model.embeddings.patch_embedding.weight
    )
    assert torch.equal(trained.model.language.words.weight, theirs.text_model.embeddings.token_embedding.weight)
    moved = (trained.model.bottleneck.projection.weight - theirs.visual_projection.weight).abs().max()
    assert 0 < moved < 1e-3
