"""Writes 8a23236.tar.xz: a tiny outliner's files as that commit stored them, and the answers that it gave from them.

Only that commit's code may run this:

    git worktree add ../8a23236 8a23236 && make -C ../8a23236 setup
    PYTHONPATH=../8a23236/tests ../8a23236/.venv/bin/python tests/stored/make_8a23236.py
"""

import json
import shutil
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import labels
import tiny
import tiny_outliner
from tabcap import Edit
from tabcap_cli.main import app
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.checkpoint import save_checkpoint
from tabcap_training.config import read_config
from tabcap_training.loop import train
from tabcap_training.objectives.base import Start
from tabcap_training.objectives.outlining import Outlining

ARCHIVE = Path(__file__).resolve().with_name("8a23236")
RUN = """
start_from = "untrained"
data = ["set"]
out = "run"
objective = { kind = "grounded", closeups = 9 }
steps = 300
batch = 4
save_every = 295
validate_every = 295
optimizer = { rate = 1e-2, weight_decay = 0.05, warmup = 0.05 }
"""


def stop_before_the_last_save(line):
    if line.startswith("step 300/"):
        raise KeyboardInterrupt


def main():
    """Every path is relative, since a checkpoint records where its backbones are."""
    spec = tiny_outliner.outliner_spec(tiny.write_backbone(Path("dinov2")), tiny_outliner.write_namer(Path("namer")))
    language = spec.architecture.language.model_copy(update={"width": 16, "hidden": 16})
    sizes = spec.architecture.model_copy(update={"width": 16, "language": language})
    spec = spec.model_copy(update={"architecture": sizes})
    save_checkpoint(Outlining(Start(spec, None, [], Path("build")), 0).checkpoint, Path("untrained"))

    labels.change_folder(Path("labelled"), count=20)
    command = "data changes labelled --class 255=crate --scenes 16 --size 84 --out set"
    app(command.split(), standalone_mode=False)
    Path("run.toml").write_text(RUN)
    with suppress(KeyboardInterrupt):
        train(read_config("run.toml"), stop_before_the_last_save)
    shutil.copytree("run", "finished")
    train(read_config("run.toml", ["out=finished"]), print)

    labels.save(before := labels.ground(99), Path("before.png"))
    labels.save(labels.with_crate(before, 12, 12)[0], Path("after.png"))
    forced = np.zeros((6, 6))
    forced[4, 4] = 0.9
    Edit(ignore=((0, 0, 64, 64),), after=forced.tolist()).write(Path("edit.json"))

    pair = ("before.png", "after.png")
    export("finished/checkpoint", "repository", verify_pairs=[pair])
    pipeline = Pipeline("repository")
    answers = {
        "outliner": pipeline.caption(*pair),
        "edited": pipeline.caption(*pair, edit=Edit.read(Path("edit.json"))),
    }
    Path("answers.json").write_text(json.dumps({name: answer.model_dump() for name, answer in answers.items()}))

    for folder in ("labelled", "build", "run/curves", "finished/curves"):
        shutil.rmtree(folder)
    Path("set/contact-sheet.jpg").unlink()
    shutil.make_archive(str(ARCHIVE), "xztar")


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        main()
