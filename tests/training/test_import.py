import json
import zipfile

import numpy as np
import pytest
import torch

import needs
from oracle import COPIES, FOLDER
from tabcap import SetupError
from tabcap_training.authors import import_checkpoint
from tabcap_training.checkpoint import load_checkpoint, save_checkpoint

SMALLER = {768: 16, 2304: 48, 3072: 64, 512: 8, 1536: 24, 2048: 32}


@pytest.fixture(scope="module")
def merges():
    return needs.shared("reference/bpe_simple_vocab_16e6.txt.gz")


@pytest.fixture
def tensors():
    """All 443 keys of a B/32 file, narrow."""
    torch.manual_seed(0)
    shapes = json.loads((FOLDER / "shapes.json").read_bytes())
    drawn = {key: torch.randn([SMALLER.get(n, n) for n in shape["b32"]]).half() for key, shape in shapes.items()}
    return drawn | {copy: drawn[original] for copy, original in COPIES.items()}


def test_an_early_revisions_file_becomes_a_checkpoint_with_its_statistics(tensors, merges, tmp_path):
    torch.save(
        tensors | {"linear_layer.weight": torch.zeros(1, 16), "linear_layer.bias": torch.zeros(1)}, tmp_path / "f"
    )
    save_checkpoint(import_checkpoint(tmp_path / "f", merges, "imagenet"), tmp_path / "out")
    checkpoint = load_checkpoint(tmp_path / "out")
    assert (checkpoint.spec.grid, checkpoint.spec.preprocessing.std) == (7, (0.229, 0.224, 0.224))
    assert checkpoint.text([997, 533, 871, 1799, 0, 997]) == "there is no change"
    assert torch.equal(checkpoint.model.bottleneck.projection.weight, tensors["clip.visual.proj"].T.float())

    pixels = np.full((1, 224, 224, 3), 51, np.uint8)
    normalised = torch.tensor([(0.2 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, (0.2 - 0.406) / 0.224]).view(1, 3, 1, 1)
    expected = checkpoint.model.image_encoder(normalised.expand(1, 3, 224, 224))
    torch.testing.assert_close(checkpoint.model.encode_image(torch.from_numpy(pixels)), expected, atol=0.05, rtol=0.01)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t: {k: v for k, v in t.items() if k.startswith("clip.")}, "stage 1"),
        (lambda t: {k: v for k, v in t.items() if k != "clip.visual.ln_mid.bias"}, "no clip.visual.ln_mid.bias"),
        (lambda t: t | {"clip.visual.ln_pre.bias": torch.zeros(5)}, r"ln_pre.bias of shape \[5\]"),
        (lambda t: t | {"clip.visual.ln_pre.bias": torch.full([16], torch.nan)}, "not finite"),
        (lambda t: t | {"adapter.weight": torch.zeros(1)}, "adapter.weight"),
        (lambda t: {"epoch": 3, "optimizer_state_dict": {}}, "epoch, optimizer_state_dict"),
        (lambda t: {"fc.weight": torch.zeros(1)}, "not a TAB4IDC checkpoint"),
        (lambda t: torch.nn.Linear(1, 1), "never run"),
    ],
)
def test_any_other_file_is_told_what_is_wrong(tensors, merges, tmp_path, spoil, cause):
    torch.save(spoil(tensors), tmp_path / "file.bin")
    with pytest.raises(SetupError, match=f"file.bin.*{cause}"):
        import_checkpoint(tmp_path / "file.bin", merges, "clip")


def test_a_file_that_is_not_pytorchs_is_refused(merges, tmp_path):
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        archive.writestr("a.txt", "a")
    with pytest.raises(SetupError, match="not a PyTorch file"):
        import_checkpoint(tmp_path / "photos.zip", merges, "clip")


def test_another_models_merges_are_refused(tmp_path):
    (tmp_path / "merges.txt").write_text("#version: 0.2\n" + "t h\n" * 50000)
    with pytest.raises(SetupError, match="not CLIP's table"):
        import_checkpoint(tmp_path / "file.bin", tmp_path / "merges.txt", "clip")
