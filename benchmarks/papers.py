"""Train both papers' models at a small scale on generated scenes, and score each beside itself on the wrong images.

    python -m benchmarks.papers [--work build/papers] [RUN ...]

Every step resumes. It prints the figures of docs/papers.md, keeps them in WORK/RUN/figures.json, and fails if a model
does not clearly beat its control.
"""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
from pycocoevalcap.cider.cider import Cider

from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.config import read_config
from tabcap_training.data.pairs import read_pairs
from tabcap_training.data.scenes import SceneSettings, generate_scenes
from tabcap_training.data.templates import CLEVR, EVENTS
from tabcap_training.evaluation.caption_metrics import count_sentences, plain_words, score_captions
from tabcap_training.evaluation.caption_words import says_no_change
from tabcap_training.evaluation.cases import Case
from tabcap_training.evaluation.location import points_right
from tabcap_training.evaluation.pointing_game import pointing_game
from tabcap_training.evaluation.summary import choose_threshold
from tabcap_training.evaluation.trials import Trial, run_trials

CONFIG = Path(__file__).resolve().with_suffix(".toml")
RUNS = ("stage1", "supervised", "unsupervised", "mccformers-d", "mccformers-s")
SCENES, SETTINGS = 4200, SceneSettings(size=64, kinds=["add", "delete", "move", "replace"])
TEST_PAIRS, VALIDATION_PAIRS = 750, 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=RUNS, help=", ".join(RUNS))
    parser.add_argument("--work", type=Path, default=Path("build/papers"))
    options = parser.parse_args()
    work, learnt = options.work, True
    if not (work / "scenes" / "dataset.json").exists():
        generate_scenes(work / "scenes", SCENES, SETTINGS)
    for run in options.runs:
        subprocess.run([sys.executable, "-m", "tabcap_cli", "train", f"{CONFIG}:{run}"], cwd=work, check=True)
        if run != "stage1":  # which has no trained decoder
            learnt &= report(work, run)
    sys.exit(0 if learnt else "a model does not clearly beat itself on mismatched images")


def report(work: Path, run: str) -> bool:
    config = read_config(f"{CONFIG}:{run}")
    pairs = read_pairs(work / config.data[0])
    tuning = [Case(pair) for pair in pairs if pair.split == "val"][:VALIDATION_PAIRS]
    cases = [Case(pair) for pair in pairs if pair.split == "test"][:TEST_PAIRS]
    with TemporaryDirectory() as repository:
        export(work / config.out / "checkpoint", Path(repository), verify_pairs=[(pairs[1].before, pairs[1].after)])
        with Pipeline(Path(repository)) as pipeline:
            threshold = choose_threshold(run_trials(pipeline, tuning, None))
            trials = run_trials(pipeline, cases, "patch")
    assert threshold is not None
    # The control keeps each pair's labels, and takes the answer from the images of a random pair.
    others = np.random.default_rng(0).permutation(len(trials))
    control = [replace(trials[other], case=trial.case) for trial, other in zip(trials, others, strict=True)]
    gain, margin = cider_gain(trials, control)
    found = {
        "matched": figures(trials, threshold, meteor=True) | editing(trials),
        "mismatched": figures(control, threshold, meteor=False),
        "cider_gain": {"mean": gain, "margin_95": margin},
    }
    (work / run / "figures.json").write_text(json.dumps(found, indent=2))
    print(f"{run}: CIDEr gain {gain:.1f} ± {margin:.1f}; {len(trials)} test pairs; PG+ threshold {threshold}")
    for name, value in found["matched"].items():
        print(f"  {name:28}{value:8.2f}" + (f"{found['mismatched'][name]:8.2f}" if name in found["mismatched"] else ""))
    return gain > margin


def figures(trials: list[Trial], threshold: float, meteor: bool) -> dict[str, float]:
    """Captions are scored on the changed pairs alone, since the unchanged ones all share their references."""
    changed, unchanged = ([trial for trial in trials if trial.case.pair.changed == side] for side in (True, False))
    scored = score_captions(
        {trial.case.pair.id: trial.result.caption for trial in changed},
        {trial.case.pair.id: trial.case.pair.captions for trial in changed},
        ["bleu4", *["meteor"] * meteor, "rouge_l", "cider", "sentence_accuracy", "sentence_mae"],
    )
    found = {name: value for name, value in scored.scores.items() if value is not None}
    for side, group in (("changed", changed), ("unchanged", unchanged)):
        found[f"says_{side}"] = share([says_no_change(t.result.caption) != t.case.pair.changed for t in group])
        found[f"pg_plus_{side}"] = share([points_right(t.case, t.result, threshold) for t in group if t.case.located])
    found["pg_plus"] = (found["pg_plus_changed"] + found["pg_plus_unchanged"]) / 2
    found["pointing_game"] = pointing_game([t.case.pair for t in changed], [t.result for t in changed]) or 0
    found["colour_and_event"] = share([hit for t in changed for hit in told(t, t.result.caption)])
    for count in sorted({len(trial.case.pair.changes) for trial in changed}):
        group = [trial for trial in changed if len(trial.case.pair.changes) == count]
        found[f"sentence_accuracy_{count}"] = share([count_sentences(t.result.caption) == count for t in group])
    return found


def editing(trials: list[Trial]) -> dict[str, float]:
    zeroed = [says_no_change(trial.zeroed.caption) for trial in trials if trial.zeroed]
    corrected = [(trial, trial.corrected.caption) for trial in trials if trial.corrected and trial.case.pair.changed]
    if not zeroed:
        return {}
    return {
        "zeroed_says_unchanged": share(zeroed),
        "corrected_says_changed": share([not says_no_change(caption) for _, caption in corrected]),
        "corrected_colour_and_event": share([hit for trial, caption in corrected for hit in told(trial, caption)]),
    }


def told(trial: Trial, caption: str) -> list[bool]:
    """For each change, whether a sentence fits a template of its event and gives its object the right colour."""
    hits = []
    for change in trial.case.pair.changes:
        kind = next(kind for kind in CLEVR if EVENTS[kind] == change.event)
        named = rf"\w+ {change.object.split()[1]} \w+ \w+"
        fields = {"new": named} if kind == "add" else {"old": named, "new": r"\w+ \w+ \w+ \w+"}
        hits.append(any(re.search(rf"{template.format(**fields)}\.", caption) for template in CLEVR[kind]))
    return hits


def cider_gain(trials: list[Trial], control: list[Trial]) -> tuple[float, float]:
    """The mean gain over the control, and half of its 95% interval. Scenes, not pairs, are independent."""
    changed = [index for index, trial in enumerate(trials) if trial.case.pair.changed]
    references = {index: plain_words(list(trials[index].case.pair.captions)) for index in changed}
    own, other = (
        Cider().compute_score(references, {index: plain_words([each[index].result.caption]) for index in changed})[1]
        for each in (trials, control)
    )
    scenes = np.array([trials[index].case.pair.scene for index in changed])
    gains = [100 * (own - other)[scenes == scene].mean() for scene in np.unique(scenes)]
    return fmean(gains), float(1.96 * np.std(gains, ddof=1) / len(gains) ** 0.5)


def share(hits: list[bool]) -> float:
    return 100 * fmean(hits)


if __name__ == "__main__":
    main()
