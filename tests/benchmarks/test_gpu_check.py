import json
import sys

import pytest
import torch
from benchmarks.resampling import resampled

import exported_once
import needs
from benchmarks import gpu_check
from tabcap_serving.triton import has_triton
from tabcap_training.checkpoint import load_checkpoint


def test_a_rehearsal_records_every_check_and_goes_on_after_one_that_fails(tiny_checkpoint, tmp_path, monkeypatch):
    if not has_triton():
        needs.lacking("Triton is not installed")
    monkeypatch.setattr(gpu_check, "WAYS", [("fp16", "onnx")])
    monkeypatch.setattr(gpu_check, "_set_variables", exported_once.install)
    monkeypatch.setattr("benchmarks.subjects.SHIFTS", 2)
    checkpoints = [f"--checkpoint={tmp_path / 'absent'}", f"--checkpoint={tiny_checkpoint}"]
    monkeypatch.setattr(sys, "argv", ["", "--rehearse", "--seconds=0", f"--out={tmp_path / 'out.json'}", *checkpoints])
    with pytest.raises(SystemExit, match="1"):
        gpu_check.main()
    report = json.loads((tmp_path / "out.json").read_text())
    failed, *others = report["checks"].values()
    assert report["ran_on"] == "cpu" and "absent does not exist" in failed["error"]
    assert [found.get("error") for found in others] == [None] * 6
    assert others[-1]["captions"] == others[-2]["captions"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.json"]


def test_a_model_with_doubled_patches_sees_a_doubled_image_as_it_saw_the_original(tiny_checkpoint, monkeypatch):
    monkeypatch.setattr("benchmarks.resampling.SIZE", 128)
    checkpoint, pixels = load_checkpoint(tiny_checkpoint), torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    doubled = pixels.repeat_interleave(2, 1).repeat_interleave(2, 2)
    tokens = [
        model.encode_pair(*model.encode_image(images).chunk(2))["tokens"]
        for model, images in ((checkpoint.model, pixels), (resampled(checkpoint, 32).model, doubled))
    ]
    torch.testing.assert_close(*tokens, atol=1e-4, rtol=0)
