"""An evaluation as one self-contained page: tables, plots and the worst cases."""

import base64
import io
from collections.abc import Callable, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure as Plot
from PIL import Image

from tabcap import Result
from tabcap.files import replacing
from tabcap_training.data.geometry import facts
from tabcap_training.data.wording import describe
from tabcap_training.evaluation.grading import is_right
from tabcap_training.evaluation.summary import Summary
from tabcap_training.evaluation.tables import LABELS, breakdowns, verdict
from tabcap_training.evaluation.trials import Trial

WORST = 24


def write_page(
    summary: Summary, trials: Sequence[Trial], path: Path, draw: Callable[[str, str, Result], Image.Image]
) -> None:
    """`draw` pictures one answer, given its before and after image."""
    by_fields = bool(summary.model.categories)
    wrong = [t for t in trials if t.result.changed != t.case.pair.changed or not is_right(t.case, t.result, by_fields)]
    wrong.sort(key=lambda trial: -abs(trial.result.score - trial.case.pair.changed))
    worst = []
    for trial in wrong[:WORST]:
        pair, stream = trial.case.pair, io.BytesIO()
        picture = draw(pair.before, pair.after, trial.result).convert("RGB")
        picture.thumbnail((720, 720))
        picture.save(stream, "JPEG", quality=80)
        expected = (
            pair.captions[0] if pair.captions else describe(facts(pair)) if trial.case.located else trial.case.kind
        )
        worst.append({"trial": trial, "expected": expected, "picture": base64.b64encode(stream.getvalue()).decode()})
    template = Environment(loader=PackageLoader(__package__, "."), autoescape=True).get_template("page.html")
    page = template.render(
        summary=summary,
        labels=LABELS,
        verdict=verdict,
        breakdowns=breakdowns(summary),
        plots=_plots(summary, trials),
        worst=worst,
        wrong=len(wrong),
        pairs=len(trials),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _plots(summary: Summary, trials: Sequence[Trial]) -> str:
    plot = Plot((9, 3.2), layout="constrained")
    spread, reliability = plot.subplots(1, 2)
    scores = [[t.result.score for t in trials if t.case.pair.changed == changed] for changed in (False, True)]
    spread.hist(scores, bins=20, range=(0, 1), label=["unchanged", "changed"], color=["#64748b", "#ea580c"])
    spread.axvline(summary.model.threshold, color="black", linestyle=":")
    spread.set(xlabel="score", ylabel="pairs", title="Scores")
    spread.legend(frameon=False)
    said, seen, counts = zip(*summary.calibration.bins, strict=True)
    reliability.plot([0, 1], [0, 1], color="black", linestyle=":")
    reliability.scatter(said, seen, [20 + 400 * count / len(trials) for count in counts], color="#ea580c")
    reliability.set(xlabel="score", ylabel="share that changed", title="Calibration (area: pairs)")
    stream = io.BytesIO()
    plot.savefig(stream, format="svg")
    return base64.b64encode(stream.getvalue()).decode()
