import math

import pytest
import torch
from torch import nn

import papers
from tabcap.errors import SetupError
from tabcap.spec import Backbone
from tabcap_training.models import build_model
from tabcap_training.models.resnet import ResNet


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def network(resnet, variant):
    torch.manual_seed(0)
    return papers.randomised(build_model(papers.mccformers_spec(resnet, variant)))


def copy_attention(ours, theirs, norm):
    theirs.in_proj_weight.copy_(torch.cat([ours.query.weight, ours.key.weight, ours.value.weight]))
    theirs.in_proj_bias.copy_(torch.cat([ours.query.bias, ours.key.bias, ours.value.bias]))
    theirs.out_proj.load_state_dict(ours.out.state_dict())
    norm.load_state_dict(ours.norm.state_dict())


def copy_feed_forward(ours, theirs, norm):
    for source, target in ((ours.up, theirs.linear1), (ours.down, theirs.linear2), (ours.norm, norm)):
        target.load_state_dict(source.state_dict())


@pytest.mark.parametrize("layer_type", ["basic", "bottleneck"])
def test_resnet_features_are_the_third_stage_of_transformers_resnet(layer_type, tmp_path):
    theirs, images = papers.write_resnet(tmp_path, layer_type), torch.randn(2, 3, 64, 64)
    expected = theirs(images, output_hidden_states=True).hidden_states[3].flatten(2).transpose(1, 2)
    torch.testing.assert_close(ResNet(Backbone(source=str(tmp_path), blocks=3))(images), expected, atol=1e-4, rtol=1e-4)


def test_a_backbone_that_is_no_resnet_is_refused(tiny_backbone):
    with pytest.raises(SetupError, match="not a plain ResNet"):
        ResNet(Backbone(source=str(tiny_backbone), blocks=3))


@pytest.mark.parametrize("variant", "DS")
def test_the_encoder_is_what_torchs_own_layers_compute(tiny_resnet, variant):
    encoder, features = network(tiny_resnet, variant).pair_encoder, torch.randn(2, 3, 16, 32)
    places = torch.stack([torch.cat([encoder.columns[x], encoder.rows[y]]) for y in range(4) for x in range(4)])
    x = encoder.project(features) + places + (encoder.images[:, None, None] if variant == "S" else 0)
    for ours in encoder.layers:
        layer = nn.TransformerEncoderLayer(16, 4, 64, batch_first=True).eval()
        copy_attention(ours.attention, layer.self_attn, layer.norm1)
        copy_feed_forward(ours.ffn, layer, layer.norm2)
        own_image = torch.block_diag(*torch.ones(2, 16, 16)).bool()  # D sees the other image alone
        x = layer(torch.cat(list(x), dim=1), own_image if variant == "D" else None).chunk(2, dim=1)
    torch.testing.assert_close(encoder(*features)["tokens"], torch.cat(x, dim=-1))


def test_the_decoder_is_what_torchs_own_layers_compute_with_and_without_the_cache(tiny_resnet):
    decoder, tokens, ids = network(tiny_resnet, "D").language, torch.randn(2, 16, 32), torch.randint(9, (2, 5))
    waves = [[wave(t * 10000 ** (-i / 16)) for i in range(16) for wave in (math.sin, math.cos)] for t in range(5)]
    y, asked = decoder.words(ids) + torch.tensor(waves), []
    for ours in decoder.layers:
        layer = nn.TransformerDecoderLayer(32, 4, 64, batch_first=True).eval()
        copy_attention(ours.self_attention, layer.self_attn, layer.norm1)
        copy_attention(ours.cross_attention, layer.multihead_attn, layer.norm2)
        copy_feed_forward(ours.ffn, layer, layer.norm3)
        layer.norm1.register_forward_hook(lambda _, __, output: asked.append(output))
        y = layer(y, tokens, nn.Transformer.generate_square_subsequent_mask(5))
    torch.testing.assert_close(decoder(tokens, ids), decoder.head(y))

    attention, memory = layer.multihead_attn(asked[-1], tokens, tokens)[1], decoder.remember(tokens)
    past = [each[:, :, :, :0] for each in memory]
    for position in range(5):
        logits, looked, past = decoder.step(ids[:, position], torch.tensor([position]), past, memory)
        torch.testing.assert_close((logits, looked), (decoder.head(y)[:, position], attention[:, position]))


def test_the_chance_of_no_change_adds_up_its_wordings(tiny_resnet):
    model, tokens = network(tiny_resnet, "S"), torch.randn(3, 16, 32)
    expected = 0
    for words in papers.NO_CHANGE:
        chances = model.language(tokens, torch.tensor([[1, *words]] * 3)).softmax(-1)
        expected += math.prod(chances[:, position, word] for position, word in enumerate([*words, 2]))
    torch.testing.assert_close(model.unchanged(model.language.remember(tokens)), expected, rtol=1e-4, atol=0)
