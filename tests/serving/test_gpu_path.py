"""What a GPU runs, with the CPU as the device."""

import numpy as np
import onnxruntime
import pytest

from tabcap import Edit
from tabcap.tensors import join
from tabcap_export import export
from tabcap_serving import Options, Pipeline
from tabcap_serving.runtimes import onnx as runtime


def test_only_the_maps_leave_the_device_and_the_answers_are_the_same(
    tiny_checkpoint, tiny_repository, noise_pairs, tmp_path, monkeypatch
):
    export(tiny_checkpoint, tmp_path, device="cuda", verify_pairs=noise_pairs[:1])
    edits = None, Edit(zero=True), Edit(ignore=((0, 0, 30, 30),))
    expected = [Pipeline(tiny_repository).caption(*noise_pairs[1], edit=edit) for edit in edits]
    pipeline, crossed = Pipeline(tmp_path, options=Options(device="cpu")), set()
    pipeline.caption(*noise_pairs[0])  # the decoder sets up its buffers

    def bound(session, inputs, keep=(), into=None):
        outputs = runtime.run_bound(session._session, inputs, keep, "cpu", into=into)
        crossed.update(name for name, value in (inputs | outputs).items() if isinstance(value, np.ndarray))
        assert all(isinstance(outputs[name], onnxruntime.OrtValue) for name in keep)
        return outputs

    monkeypatch.setattr(runtime.CpuSession, "run_on_device", bound)
    monkeypatch.setattr(runtime.CpuSession, "run_into", lambda session, inputs, into: bound(session, inputs, (), into))
    for edit, usual in zip(edits, expected, strict=True):
        found = pipeline.caption(*noise_pairs[1], edit=edit)
        assert (found.caption, found.score) == (usual.caption, pytest.approx(usual.score, abs=1e-5))
    assert crossed == {"pixels", "attention_override", "override_weight", "patch_mask", "attention"}
    three = join([pipeline._ensemble.preprocess.prepare(*noise_pairs[1], {"edit": edit}) for edit in edits])
    captions = pipeline._ensemble.run(three)["caption"][:, 0]  # in the first rows of a bucket of four
    assert captions.tolist() == [usual.caption.encode() for usual in expected]
