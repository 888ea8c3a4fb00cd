"""Writes 9af1271.tar.xz: tiny files as that commit stored them, and the answers that it gave from them.

Only that commit's code may run this:

    git worktree add ../9af1271 9af1271 && make -C ../9af1271 setup
    PYTHONPATH=../9af1271/tests ../9af1271/.venv/bin/python tests/stored/make_9af1271.py
"""

import json
import shutil
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import labels
import papers
import tiny
from tabcap import Edit
from tabcap_cli.main import app
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.config import read_config
from tabcap_training.loop import train

ARCHIVE = Path(__file__).resolve().with_name("9af1271")
RUN = """
start_from = "checkpoints/untrained"
data = ["set"]
out = "run"
objective = { kind = "grounded" }
steps = 400
batch = 8
save_every = 390
validate_every = 390
optimizer = { rate = 1e-2, weight_decay = 0.05, warmup = 0.05 }
"""


def stop_before_the_last_save(line):
    if line.startswith("step 400/"):
        raise KeyboardInterrupt


def main():
    """Every path is relative, since a checkpoint records where its backbone is."""
    tiny.LANGUAGE = tiny.LANGUAGE.model_copy(update={"width": 16, "hidden": 16, "layers": 1})
    tiny.write_checkpoint(tiny.tab4idc_spec(), Path("checkpoints/tab4idc"))
    papers.write_resnet(Path("resnet"))
    papers.write_mccformers("resnet", "D", Path("checkpoints/mccformers"))
    tiny.write_checkpoint(tiny.compact_spec(tiny.write_backbone(Path("dinov2")), 12), Path("checkpoints/untrained"))

    labels.change_folder(Path("labelled"), count=20)
    command = "data changes labelled --class 255=crate --scenes 20 --size 84 --out set"
    app(command.split(), standalone_mode=False)
    Path("run.toml").write_text(RUN)
    with suppress(KeyboardInterrupt):
        train(read_config("run.toml"), stop_before_the_last_save)
    shutil.copytree("run/checkpoint", "checkpoints/compact")

    labels.save(before := labels.ground(99), Path("before.png"))
    labels.save(labels.with_crate(before, 12, 12)[0], Path("after.png"))
    forced = np.zeros((6, 6))
    forced[4, 4] = 0.9
    Edit(ignore=((0, 0, 64, 64),), after=forced.tolist()).write(Path("edit.json"))

    pair, answers = ("before.png", "after.png"), {}
    for name in ("compact", "tab4idc", "mccformers"):
        export(f"checkpoints/{name}", "repository", verify_pairs=[pair])
        version = len(answers) + 1
        answers[name] = Pipeline("repository", version).caption(*pair).model_dump()
    answers["edited"] = Pipeline("repository").caption(*pair, edit=Edit.read(Path("edit.json"))).model_dump()
    Path("answers.json").write_text(json.dumps(answers))

    for folder in ("labelled", "build", "run/curves"):
        shutil.rmtree(folder)
    shutil.make_archive(str(ARCHIVE), "xztar")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        main()
