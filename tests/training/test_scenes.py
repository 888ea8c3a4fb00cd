import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap.errors import SetupError
from tabcap_training.data.pairs import read_pairs
from tabcap_training.data.scenes import SceneSettings, generate_scenes
from tabcap_training.data.scenes.render import outline, render
from tabcap_training.data.scenes.rules import Shot, draw_scene

KINDS = SceneSettings().kinds


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@given(st.integers(0, 2**32))
def test_a_scene_follows_the_papers_rules(seed):
    scene = draw_scene(np.random.default_rng(seed), KINDS, 4)
    first = scene.views[0].solids
    assert 4 <= len(first) <= 6
    assert len({(solid.shape, solid.color) for solid in first}) == len(first)
    touched = [step.old for step in scene.steps if step.old]
    assert len(set(touched)) == len(touched) and set(touched) <= set(first)
    placed = [*first, *(step.new for step in scene.steps if step.kind in ("add", "move"))]
    for earlier, later in combinations(placed, 2):
        assert np.hypot(*np.subtract(earlier.position, later.position)) >= 1.45 + 0.35
    assert np.abs([solid.position for solid in placed]).max() <= 3
    for step, before, after in zip(scene.steps, scene.views, scene.views[1:], strict=False):
        assert set(before.solids) ^ set(after.solids) == {step.old, step.new} - {None}
        assert 0 < np.abs(after.camera - scene.views[0].camera).max() <= 1.5


def test_the_kinds_of_change_are_equally_common():
    scenes = [draw_scene(np.random.default_rng(seed), KINDS[:4], 4) for seed in range(150)]
    counts = Counter(step.kind for scene in scenes for step in scene.steps)
    assert all(120 < counts[kind] < 180 for kind in KINDS[:4])


@pytest.mark.parametrize("seed", range(4))
def test_a_box_is_tight_around_the_pixels_of_its_object(seed):
    scene = draw_scene(np.random.default_rng(seed), KINDS, 1)
    solid = replace(scene.views[1].solids[0], color="red", material="rubber")
    view = Shot((solid,), scene.views[1].camera)
    pixels = np.asarray(render(scene, view, 96)).astype(int)
    rows, columns = np.nonzero(pixels[..., 0] > 2 * pixels[..., 1])
    found = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    assert np.abs(np.subtract(outline(solid, view, 96), found)).max() <= 2


def test_each_pair_has_five_paragraphs_with_a_sentence_for_each_change(tiny_scenes):
    pairs = read_pairs(tiny_scenes)
    assert Counter(len(pair.changes) for pair in pairs) == dict.fromkeys(range(5), 12)
    assert Counter(pair.split for pair in pairs) == {"train": 40, "val": 10, "test": 10}
    assert len({(pair.scene, pair.split) for pair in pairs}) == 12
    for pair in pairs:
        assert len(set(pair.captions)) == 5
        for caption in pair.captions:
            assert caption.count(".") == max(1, len(pair.changes))
            assert all(change.object in caption for change in pair.changes)
    assert Counter(len(pair.changes) for pair in read_pairs(tiny_scenes / "single")) == {0: 12, 1: 48}


def test_a_resumed_parallel_run_gives_the_same_files_and_keeps_finished_pictures(tiny_scenes, tmp_path):
    generate_scenes(tmp_path, 3, SceneSettings(size=32))
    kept, lost = sorted(tmp_path.rglob("*.png"))[:2]
    written = kept.stat().st_mtime_ns
    lost.unlink()
    generate_scenes(tmp_path, 12, SceneSettings(size=32), workers=2)
    assert files(tmp_path) == files(tiny_scenes)
    assert kept.stat().st_mtime_ns == written


def test_resuming_with_another_seed_is_refused(tiny_scenes):
    with pytest.raises(SetupError, match="begun with seed = 0"):
        generate_scenes(tiny_scenes, 12, SceneSettings(size=32, seed=1))


def test_no_worker_outlives_a_killed_run(tmp_path):
    script = (
        "import os, pathlib, sys; from tabcap_training.data.scenes import *\n"
        "generate_scenes(pathlib.Path(sys.argv[1]), 8, SceneSettings(size=16), 2, lambda: os.kill(os.getpid(), 9))"
    )
    # The workers share the pipes, so this returns only when they have ended too.
    assert subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, timeout=300).returncode == -9


def test_every_pair_of_a_training_scene_is_its_opposite_backwards(tmp_path):
    generate_scenes(tmp_path, 6, SceneSettings(size=16), every_pair=True)
    pairs = {(pair.before, pair.after): pair for pair in read_pairs(tmp_path, "train")}
    assert (len(pairs), len(read_pairs(tmp_path, "test"))) == (4 * 6 * 5, 5)
    opposite = {"appeared": "disappeared", "disappeared": "appeared"}
    for (before, after), pair in pairs.items():
        undone = [(opposite.get(c.event, c.event), c.after, c.before) for c in pairs[after, before].changes]
        assert [(c.event, c.before, c.after) for c in pair.changes] == undone[::-1]
