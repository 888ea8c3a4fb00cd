import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import tiny
from tabcap import SetupError
from tabcap.tensors import join
from tabcap_export import export
from tabcap_export.graphs import Graph
from tabcap_export.int8_activations import Int8Linear, TokenInt8Linear
from tabcap_export.words import WordChoice
from tabcap_serving import Options, Pipeline
from tabcap_serving.pipeline import Ensemble
from tabcap_serving.repository import Repository
from tabcap_training.checkpoint import load_checkpoint, save_checkpoint


def operators(repository, graph):
    return {node.op_type for node in onnx.load(next(repository.glob(f"*/1/{graph}.onnx"))).graph.node}


@pytest.fixture(scope="module")
def wide_checkpoint(tmp_path_factory):
    """A decoder wide enough to be quantised, with a vocabulary large enough for a shortlist."""
    spec = tiny.tab4idc_spec()
    language = tiny.LANGUAGE.model_copy(update={"width": 256, "layers": 1, "vocabulary": 4096})
    spec = spec.model_copy(update={"architecture": spec.architecture.model_copy(update={"language": language})})
    folder = tiny.write_checkpoint(spec, tmp_path_factory.mktemp("wide") / "checkpoint")
    checkpoint = load_checkpoint(folder)
    checkpoint.tokenizer.add_tokens([f"w{index}" for index in range(4096)])
    save_checkpoint(checkpoint, folder)
    return folder


def test_float32_scores_every_word_in_float32(wide_checkpoint, tmp_path, noise_pairs):
    verification = export(wide_checkpoint, tmp_path, verify_pairs=noise_pairs[:1]).verification
    assert not operators(tmp_path, "decoder_step") & {"TopK", "MatMulNBits"}
    assert verification.differences["decoder_step.log_probability"] < 1e-5


def test_a_float32_shortlist_gives_the_captions_of_the_whole_vocabulary(wide_checkpoint, tmp_path, noise_pairs):
    agreement = export(wide_checkpoint, tmp_path, verify_pairs=noise_pairs, shortlist=True).verification.agreement
    assert "TopK" in operators(tmp_path, "decoder_step")
    assert agreement.same_caption == 1


def test_the_shortlist_finds_the_best_word_when_all_words_share_a_large_part():
    torch.manual_seed(0)
    table, bias, hidden = torch.randn(8192, 128) + 30 * torch.randn(128), torch.randn(8192), torch.randn(200, 128)
    choose = WordChoice(table, bias)
    choose.use_shortlist()
    expected = (hidden.double() @ table.double().T + bias).log_softmax(-1).max(-1)
    words, logs = choose(hidden)
    assert torch.equal(words, expected.indices)
    assert torch.allclose(logs.double(), expected.values, atol=1e-3)


def test_an_int8_answer_does_not_depend_on_what_shares_its_batch(wide_checkpoint, tmp_path, noise_pairs):
    model = export(wide_checkpoint, tmp_path, precision="int8", verify_pairs=noise_pairs[:1]).model
    assert "DynamicQuantizeMatMul" in operators(tmp_path, "image_encoder")
    assert "MatMulNBits" in operators(tmp_path, "decoder_start") and "TopK" in operators(tmp_path, "decoder_step")
    ensemble = Ensemble(Repository(tmp_path), model, Options(cache_mb=0, threads=2))
    glaring = np.full((64, 64, 3), 255, np.uint8)
    rows = [ensemble.preprocess.prepare(*pair, {}) for pair in (*noise_pairs, (glaring, 255 - glaring))]
    together = ensemble.run(join(rows))
    for index, row in enumerate(rows):
        alone = ensemble.run(row)
        assert np.array_equal(alone["tokens"][0], together["tokens"][index])
        assert alone["caption"][0] == together["caption"][index]
    with pytest.raises(SetupError, match="int8, which is for the CPU"):
        Pipeline(tmp_path, options=Options(device="cuda"))


def test_int8_survives_a_channel_that_dwarfs_the_others(tiny_checkpoint, tmp_path, noise_pairs):
    checkpoint = load_checkpoint(tiny_checkpoint)
    for block in checkpoint.model.image_encoder.blocks:
        block.mlp_norm.weight.data[3] *= 1000
        block.mlp.up.weight.data[:, 3] /= 1000
    save_checkpoint(checkpoint, tmp_path / "outlier")
    manifest = export(tmp_path / "outlier", tmp_path / "repository", precision="int8", verify_pairs=noise_pairs[:1])
    assert manifest.verification.differences["image_encoder.features"] < 0.02


def test_one_huge_token_does_not_take_the_others_bits():
    torch.manual_seed(0)
    linear, x = nn.Linear(64, 16), torch.randn(2, 5, 64)
    x[0, 0] *= 1000
    x[1, 1] = 0
    layer = TokenInt8Linear(linear, torch.zeros(64))
    layer.register_forward_hook(lambda _, inputs, y: (y,))
    graph = Graph(layer, {"x": x}, ("y",)).to_onnx()
    (found,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"x": x.numpy()})
    expected = linear(x).detach().numpy()
    assert (np.linalg.norm(found - expected, axis=-1) < 0.03 * np.linalg.norm(expected, axis=-1)).all()


@given(st.integers(0, 1000), st.integers(2, 33))
def test_neighbouring_int8_products_never_overflow_16_bits(seed, width):
    torch.manual_seed(seed)
    levels = Int8Linear(nn.Linear(width, 8), torch.zeros(width)).levels.int()
    for sign in (1, -1):
        worst = 255 * (sign * levels).clamp_min(0)
        assert (worst[:-1:2] + worst[1::2]).max() < 2**15


def test_float16_is_fused_halved_checked_and_never_falls_back_unasked(
    tiny_outliner_checkpoint, tiny_outliner_repository, tmp_path, noise_pairs
):
    manifest = export(tiny_outliner_checkpoint, tmp_path, precision="fp16", verify_pairs=noise_pairs[:1])
    assert manifest.model.device == "cuda"
    assert manifest.model.graphs["decoder_step"].inputs["past_0"].dtype == "FP16"
    assert "MultiHeadAttention" in operators(tmp_path, "image_encoder")
    on_cpu = Pipeline(tmp_path, options=Options(device="cpu")).caption(*noise_pairs[0])
    assert on_cpu.score == pytest.approx(Pipeline(tiny_outliner_repository).caption(*noise_pairs[0]).score, abs=5e-3)
    if manifest.verification.ran_on == "onnx, cpu":
        with pytest.raises(SetupError, match="needs a GPU"):
            Pipeline(tmp_path)
        with pytest.raises(SetupError, match="needs a GPU"):
            Pipeline(tiny_outliner_repository, options=Options(device="cuda"))


def test_a_model_that_overflows_float16_is_refused(tiny_checkpoint, tmp_path, noise_pairs):
    checkpoint = load_checkpoint(tiny_checkpoint)
    mlp = checkpoint.model.image_encoder.blocks[0].mlp
    mlp.up.weight.data *= 1e5
    mlp.down.weight.data /= 1e3
    save_checkpoint(checkpoint, tmp_path / "large")
    with pytest.raises(SetupError, match=r"blocks\.0\.mlp\.up reaches .* overflow float16"):
        export(tmp_path / "large", tmp_path / "repository", precision="fp16", verify_pairs=noise_pairs[:1])
