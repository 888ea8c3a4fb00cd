"""Tiny files that earlier commits wrote, with their answers. The scripts in stored/ wrote the archives."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

PAIR = ("before.png", "after.png")


def unpack(commit, folder, monkeypatch):
    """Into the working directory, where their checkpoints look for their backbones. Returns the answers."""
    with tarfile.open(Path(__file__).parent / "stored" / f"{commit}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    monkeypatch.chdir(folder)
    return json.loads(Path("answers.json").read_bytes())


def assert_as_before(result, earlier):
    assert (result.changed, result.caption) == (earlier["changed"], earlier["caption"])
    assert result.score == pytest.approx(earlier["score"], abs=1e-4)
    np.testing.assert_allclose(result.attention.after, earlier["attention"]["after"], atol=1e-4)
    assert [(change.caption, list(change.box)) for change in result.changes] == [
        (change["caption"], change["box"]) for change in earlier["changes"]
    ]
