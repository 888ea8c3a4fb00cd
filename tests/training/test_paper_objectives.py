import math
import tomllib

import numpy as np
import pytest
import torch

import needs
from oracle import Oracle
from tabcap.errors import SetupError
from tabcap_training.authors import convert
from tabcap_training.checkpoint import Checkpoint
from tabcap_training.config import CONFIGS, read_config
from tabcap_training.data.geometry import target_patch
from tabcap_training.data.pairs import LabelledChange, Pair, Part, read_pairs
from tabcap_training.objectives.base import Start
from tabcap_training.objectives.captioning import CaptioningConfig
from tabcap_training.objectives.contrastive import ContrastiveConfig, contrastive_loss
from tabcap_training.vocabulary import clip_tokenizer

SETS = ["clevr-change", "clevr-multi-change", "levir-cc", "openimages-i", "spot-the-diff"]


@pytest.mark.parametrize("size", ["b32", "b16"])
def test_the_stage_2_loss_is_the_authors(size, monkeypatch, tmp_path):
    oracle = Oracle(size)
    loss, model = oracle.facts["loss"], convert(oracle.weights(), "clip")
    grid, patch = model.spec.grid, model.spec.architecture.patch

    def part(target):
        row, column = divmod(int(next(iter(target))) - 1, grid)
        return Part(box=(column * patch + 2, row * patch + 2, column * patch + 9, row * patch + 9))

    change = LabelledChange(event="moved", before=part(loss["target_before"][0]), after=part(loss["target_after"][0]))
    pairs = [
        Pair(
            id=name, before=f"{name} 0", after=f"{name} 1", split="train", size=(224, 224), captions=(text,), changes=c
        )
        for name, text, c in zip(loss["cases"], loss["captions"], [(change,), ()], strict=True)
    ]
    checkpoint = Checkpoint(model, clip_tokenizer(needs.shared("reference/bpe_simple_vocab_16e6.txt.gz")))
    monkeypatch.setattr(CaptioningConfig, "starting_model", lambda *_: checkpoint)
    published = CaptioningConfig(kind="captioning", supervise_attention=True, teach_edits=False)
    objective = published.build(Start(model.spec, None, pairs, tmp_path))
    # The oracle's images are not 8-bit pixels, so they cannot come from files.
    images = {f"{c['name']} {side}": oracle.images(c)[side] for c in oracle.cases[:3] for side in (0, 1)}
    objective.features = lambda paths: model.image_encoder(torch.stack([images[path] for path in paths]))
    with torch.no_grad():
        found = objective.eval()(objective.draw([(pair, np.random.default_rng(0)) for pair in pairs]))
    assert found.keys() == {"caption", "attention"}
    assert found["caption"].item() == pytest.approx(loss["cross_entropy"], abs=1e-4)
    assert found["attention"].item() == pytest.approx(loss["attention_loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("box", "original", "cell"),
    [
        ((100, 40, 120, 60), (224, 224), (1, 3)),
        ((20, 70, 60, 90), (224, 224), (2, 1)),  # more of it lies right of x = 32
        ((30, 30, 200, 200), (224, 224), (1, 1)),  # the first of the cells that it covers fully, not the centre
        ((420, 10, 470, 40), (480, 320), (0, 6)),
        ((2000, 3000, 2001, 3001), (4000, 4000), (5, 3)),  # too small to survive the resize
    ],
)
def test_the_target_is_the_patch_that_the_box_overlaps_most(box, original, cell):
    assert divmod(target_patch(box, original, 224, 32), 7) == cell


def test_the_contrastive_loss_is_the_mean_of_both_directions():
    rows, columns = math.log(4 / 3) + math.log(3), math.log(5 / 3) + math.log(2)
    assert contrastive_loss(torch.tensor([[3.0, 1], [2, 1]]).log()).item() == pytest.approx((rows + columns) / 4)


def test_supervising_attention_without_boxes_is_refused(tmp_path):
    pair = Pair(id="1", before="", after="", split="train", size=(1, 1), changes=(LabelledChange(event="changed"),))
    with pytest.raises(SetupError, match="supervise_attention: no changed pair has a box"):
        CaptioningConfig(kind="captioning", supervise_attention=True).build(Start(None, None, [pair], tmp_path))


@pytest.mark.parametrize("teach_edits", [False, True])
def test_only_the_default_loss_objects_to_a_gate_that_is_half_open_on_an_unchanged_pair(
    teach_edits, tiny_scenes, tiny_checkpoint, tmp_path, monkeypatch
):
    pairs = read_pairs(tiny_scenes)
    config = CaptioningConfig(kind="captioning", supervise_attention=True, teach_edits=teach_edits)
    objective = config.build(Start(None, str(tiny_checkpoint), pairs, tmp_path))
    patches = objective.model.spec.grid**2
    half_open = torch.tensor([0.5, *[0.5 / patches] * patches]).log().expand(1, 2, -1)
    monkeypatch.setattr(objective.model.bottleneck, "scores", lambda _: half_open)
    loss = objective(objective.draw([(pairs[0], np.random.default_rng(0))]))["attention"].item()
    assert not pairs[0].changed
    assert loss == pytest.approx(2 * math.log(2) if teach_edits else 2 - 2 / math.sqrt(1 + 1 / patches), abs=1e-5)


@pytest.mark.parametrize("name", SETS)
def test_each_sets_stage_2_goes_on_from_the_stage_1_of_its_own_patch_size(name):
    runs = {run: read_config(f"{name}:{run}") for run in tomllib.loads((CONFIGS / f"{name}.toml").read_text())["runs"]}
    assert len({config.out for config in runs.values()}) == len(runs)
    for patch in (16, 32):
        first, second = runs[f"b{patch}-stage1"], runs[f"b{patch}-stage2"]
        assert first.model.architecture.patch == patch and first.objective.clip.endswith(f"patch{patch}")
        assert (second.start_from, second.data) == ((first.out / "checkpoint").as_posix(), first.data)


def test_a_file_of_several_runs_lists_them():
    with pytest.raises(SetupError, match=r"choose a run of levir-cc: levir-cc:b16-stage1, "):
        read_config("levir-cc")


@pytest.mark.parametrize(
    "setting",
    [
        "seed=-1",
        "optimizer.betas=[0.9, 98]",
        "optimizer.rates.bottleneck=-1e-4",
        "model.architecture.heads=7",
        "model.architecture.language.dropout=10",
        "model.preprocessing.size=100",
    ],
)
def test_a_value_that_cannot_be_trained_with_names_its_key(setting):
    with pytest.raises(SetupError, match=setting.partition("=")[0]):
        read_config("levir-cc:b16-stage1", [setting])


@pytest.mark.parametrize("config", [CaptioningConfig(kind="captioning"), ContrastiveConfig(kind="contrastive")])
def test_every_trained_weight_gets_a_gradient_even_from_overlong_captions(
    config, tiny_checkpoint, tiny_scenes, tmp_path
):
    """Several processes refuse to go on when one does not."""
    pairs = [pair for pair in read_pairs(tiny_scenes) if len(pair.changes) == 4][:2]
    objective = config.build(Start(None, str(tiny_checkpoint), pairs, tmp_path))
    sum(objective(objective.draw([(pair, np.random.default_rng(0)) for pair in pairs])).values()).backward()
    assert [name for name, weight in objective.named_parameters() if weight.requires_grad and weight.grad is None] == []
