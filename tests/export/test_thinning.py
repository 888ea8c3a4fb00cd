import numpy as np
import pytest
import torch

import tiny
from tabcap import Edit, SetupError
from tabcap_export import export
from tabcap_export.thinning import thinned
from tabcap_serving import Pipeline
from tabcap_serving.repository import Repository
from tabcap_training.models import build_model


def model_of(tower):
    torch.manual_seed(0)
    spec = tiny.tab4idc_spec()
    return build_model(spec.model_copy(update={"architecture": spec.architecture.model_copy(update={"tower": tower})}))


@torch.no_grad()
def tokens(model, pixels):
    return model.encode_pair(*model.encode_image(pixels).chunk(2))["tokens"]


@pytest.mark.parametrize("tower", ["clip", "siglip"])
def test_with_every_patch_kept_the_tokens_are_the_models_own(tower):
    model, pixels = model_of(tower), torch.randint(256, (4, 64, 64, 3), dtype=torch.uint8)
    torch.testing.assert_close(tokens(thinned(model, 1), pixels), tokens(model, pixels), atol=1e-4, rtol=0)


@pytest.mark.parametrize("tower", ["clip", "siglip"])
def test_a_shared_token_is_the_before_images_at_every_block(tower):
    model, pixels = model_of(tower), torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8).repeat(4, 1, 1, 1)
    pixels[2, 16:32, 48:] = pixels[3, 48:, :16] = 255
    thin, own = thinned(model, 1 / 16), torch.zeros(2, 17, 1, dtype=torch.bool)
    own[:, 0] = own[0, 1 + 7] = own[1, 1 + 12] = True
    own = own if tower == "clip" else own[:, 1:]
    before, after = thin.encode_image(pixels).chunk(2)
    for block in model.image_encoder.blocks:
        before, after = block(before), block(torch.where(own, after, before))
    expected = model.encode_pair(before, torch.where(own, after, before))["tokens"]
    torch.testing.assert_close(tokens(thin, pixels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_thinned_export_takes_edits_on_the_whole_grid_and_is_another_model(
    precision, tiny_checkpoint, tiny_repository, noise_pairs, tmp_path, monkeypatch
):
    for name in ("LEAST_AGREEMENT", "LEAST_SAME_CHANGES"):  # a random model has no patch to spare
        monkeypatch.setattr(f"tabcap_export.parity.{name}", {"int8": 0})
    model = export(tiny_checkpoint, tmp_path, precision=precision, keep_patches=0.5, verify_pairs=noise_pairs).model
    assert model.fingerprint != Repository(tiny_repository).manifest().model.fingerprint
    even = np.full((4, 4), 1 / 16).tolist()
    assert Pipeline(tmp_path).caption(*noise_pairs[0], edit=Edit(after=even)).attention.after == even


def test_thinning_that_changes_the_answers_is_not_published(tiny_checkpoint, noise_pairs, tmp_path):
    with pytest.raises(SetupError, match=r"fp32 on 20% of the patches disagrees .* raise --keep-patches"):
        export(tiny_checkpoint, tmp_path, keep_patches=0.2, verify_pairs=noise_pairs)
    assert Repository(tmp_path).versions() == []


def test_thinning_needs_the_users_pairs_and_tab4idc(tiny_checkpoint, tiny_outliner_checkpoint, noise_pairs, tmp_path):
    with pytest.raises(SetupError, match="needs --verify-pairs"):
        export(tiny_checkpoint, tmp_path, keep_patches=0.5)
    with pytest.raises(SetupError, match="is for TAB4IDC"):
        export(tiny_outliner_checkpoint, tmp_path, keep_patches=0.5, verify_pairs=noise_pairs)


def test_patches_that_agree_exactly_are_kept_in_the_same_order_by_every_runtime(tiny_checkpoint, tmp_path, monkeypatch):
    for name in ("LEAST_AGREEMENT", "LEAST_SAME_CHANGES"):
        monkeypatch.setattr(f"tabcap_export.parity.{name}", {"int8": 0})
    before = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    after = before.copy()
    after[16:32, 48:] = 255
    manifest = export(tiny_checkpoint, tmp_path, keep_patches=0.5, verify_pairs=[(before, after)])
    assert manifest.verification.differences["pair_encoder.tokens"] < 1e-4
