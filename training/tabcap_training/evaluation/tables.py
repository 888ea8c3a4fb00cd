"""The figures' names for people, and the tables that a terminal shows."""

from tabcap_training.evaluation.comparison import Comparison
from tabcap_training.evaluation.summary import Figures, Summary

MOST_GROUPS = 20  # a breakdown with more is left to the JSON
LABELS = {
    "balanced_accuracy": "changed or unchanged, balanced",
    "pixel_difference": "the same, by a tuned pixel difference",
    "feature_distance": "the same, by untrained features",
    "change_found": "change found",
    "no_change_recognised": "no change recognised",
    "object_and_event": "right object and event",
    "object": "right object",
    "event": "right event",
    "fine_noun": "right noun, finer than the category",
    "both_covers": "right about what became what",
    "one_or_several": "right about one or several",
    "one_or_several_changes": "the same, by the number of changes",
    "count_exact": "right count",
    "count_close": "count within 15%",
    "colour_said": "a colour is given",
    "colour_right": "right colour, where one is given",
    "colour_withheld": "no colour where none shows",
    "place": "right place",
    "move_called_move": "a move is called a move",
    "strongest_patch_on_change": "strongest patch on the change",
    "pg_plus": "PG+",
    "box_iou": "a box with IoU over 0.5",
    "pixel_f1": "pixel F1",
    "pixel_difference_f1": "pixel F1 of a tuned pixel difference",
    "feature_distance_f1": "pixel F1 of untrained features",
    "box_recall": "box recall",
    "box_precision": "box precision",
    "caption_agrees_with_score": "caption agrees with the score",
    "zeroed_says_no_change": "zeroed attention says no change",
    "right_unedited": "right answer, own attention",
    "right_corrected": "right answer, corrected attention",
    "wrong_put_right": "a wrong one that correcting mends",
    "moved_map_names_it": "a moved map names that change",
}
_HEADLINES = {
    "change_found": "change found",
    "no_change_recognised": "no change",
    "object_and_event": "object, event",
    "box_iou": "box IoU",
    "pixel_f1": "pixel F1",
}


def breakdowns(summary: Summary) -> dict[str, dict[str, Figures]]:
    """Those that have few enough groups to read, and more than one."""
    every = {"source": summary.by_source, "condition": summary.by_condition, "category": summary.by_category}
    return {name: groups for name, groups in every.items() if 1 < len(groups) <= MOST_GROUPS}


def as_text(summary: Summary) -> str:
    groups = [("all", summary.overall), *(summary.by_domain.items() if len(summary.by_domain) > 1 else ())]
    lines = [_line("", [name for name, _ in groups])]
    for key, label in LABELS.items():
        if key in summary.overall:
            lines.append(_line(label, [_cell(figures, key) for _, figures in groups]))
    lines += [f"{name:38}{value:7.1f}" for name, value in summary.captions.items() if value is not None]
    columns = {key: label for key, label in _HEADLINES.items() if key in summary.overall}
    for title, parts in breakdowns(summary).items():
        lines += ["", _line(f"by {title}", list(columns.values()), 24)]
        lines += [_line(name, [_cell(figures, key) for key in columns], 24) for name, figures in parts.items()]
    return "\n".join(lines + (_comparison_lines(summary.against) if summary.against else []))


def verdict(comparison: Comparison) -> str:
    old = comparison.model
    return (
        f"The model is {'clearly worse' if comparison.clearly_worse else 'not clearly worse'} than {old.name}, "
        f"version {old.version}. Pairs that are now right: {len(comparison.now_right)}; "
        f"now wrong: {len(comparison.now_wrong)}."
    )


def _comparison_lines(comparison: Comparison) -> list[str]:
    lines = []
    for name, group in [("all", comparison.overall), *comparison.by_domain.items()]:
        lines += ["", f"{name:32}{'old':>7}{'new':>7}   difference, with its 95% interval"]
        for key in (key for key in LABELS if key in group):
            each = group[key]
            interval = f"{each.new - each.old:+8.1f}  ({each.low:+.1f} to {each.high:+.1f})"
            note = "  clearly worse" if each.clearly_worse else ""
            lines.append(f"{LABELS[key]:32}{each.old:7.1f}{each.new:7.1f}{interval}{note}")
    return [*lines, "", verdict(comparison)]


def _cell(figures: Figures, key: str) -> str:
    return f"{figures[key].value:.1f}% of {figures[key].n:<4}" if key in figures else ""


def _line(label: str, cells: list[str], width: int = 38) -> str:
    return (f"{label:{width}}" + "".join(f"{cell:>16}" for cell in cells)).rstrip()
