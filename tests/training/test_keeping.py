"""A tiny model that finds red crates is fine-tuned on blue ponds."""

from pathlib import Path

import numpy as np

import labels
from archives import unpack
from tabcap_training.checkpoint import load_checkpoint
from tabcap_training.config import read_config
from tabcap_training.data.pairs import LabelledChange, Pair, Part, read_pairs, write_pairs
from tabcap_training.loop import train
from tabcap_training.objectives.base import Start
from tabcap_training.objectives.outlining import Outlining

START = "finished/checkpoint"


def write_ponds(folder):
    """Blue ponds appear in green fields."""
    pairs = []
    for index in range(16):
        field = labels.ground(index) * np.array([0.4, 1.5, 0.3])
        _, mask = labels.with_crate(field, *np.random.default_rng(index).integers(5, 90, 2))
        for side, pixels in (("a", field), ("b", np.where(mask[..., None], (20, 60, 200), field))):
            labels.save(pixels.astype(np.uint8), folder / f"{index}{side}.png")
        change = LabelledChange(event="appeared", object="pond", after=Part.from_mask(mask > 0))
        files = {"before": f"{index}a.png", "after": f"{index}b.png"}
        split = "train" if index % 4 else "val"
        pairs.append(Pair(id=str(index), split=split, size=mask.shape, domain="land", changes=[change], **files))
    write_pairs(folder, pairs, "ponds")


def loaded(checkpoint):
    return Outlining(Start(None, str(checkpoint), [], Path("build/features")), 0).eval().requires_grad_(False)


def f1(checkpoint, folder):
    return loaded(checkpoint).validate(read_pairs(Path(folder), "val"))["land_f1"]


def mask_loss(checkpoint, folder):
    return loaded(checkpoint)([(pair, np.random.default_rng(0)) for pair in read_pairs(Path(folder), "val")])["mask"]


def test_fine_tuning_learns_the_new_and_keeps_what_plain_training_forgets(tmp_path, monkeypatch):
    unpack("8a23236", tmp_path, monkeypatch)
    monkeypatch.setattr("tabcap_training.data.rehearsal.SCENES", 12)
    write_ponds(Path("ponds"))
    settings = [f"start_from={START}", "data=['ponds']", "steps=40", "batch=4", "optimizer.rate=5e-3"]
    kept = train(read_config("finetune", settings), print)
    plain = train(read_config("finetune", [*settings, "out=plain", "objective.keep=false"]), print)
    assert f1(kept, "set") > f1(START, "set") - 0.05 > f1(plain, "set")
    assert mask_loss(kept, "ponds") < 0.9 * mask_loss(START, "ponds")

    old, new = (load_checkpoint(checkpoint).model for checkpoint in (START, kept))
    known = len(old.naming.trust)
    assert new.spec.kinds[known].name == "pond" and new.spec.temperature == old.spec.temperature
    assert new.naming.trust[:known].equal(old.naming.trust)
    assert new.naming.probe[:known, 0].equal(old.naming.probe[:, 0])
