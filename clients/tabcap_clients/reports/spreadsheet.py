"""CSV files that a spreadsheet opens with a double click, and in which no text becomes a formula or loses digits."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tabcap.files import replacing
from tabcap_clients.jobs.rows import Row

_ALWAYS = ("id", "status", "changed", "score", "caption", "changes", "warnings", "error_code", "error")
_OF_EACH_CHANGE = ("event", "category", "object", "area")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_MISREAD = re.compile(r"0\d+|\d{12,}|\d+[eE]\d+|\d\d?[-/]\d\d?")  # 0012 as 12, 1E5 as 100000, 3-4 as a date
_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")


def write_table(header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    # Without the byte-order mark, Excel shows accents as two other letters.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def write_results(rows: Callable[[], Iterable[Row]], path: Path) -> None:
    """`rows` is read twice: first for the columns that occur."""
    known: dict[str, None] = {}
    carried: dict[str, None] = {}
    for row in rows():
        known.update(
            {name: None for name in row.CSV_COLUMNS if getattr(row, name) is not None or name in row.model_fields_set}
        )
        carried.update(dict.fromkeys(row.columns))
    own = [*_ALWAYS, *known, "model", "model_version"]
    header = list(own)
    for name in carried:
        while name.casefold() in map(str.casefold, header):
            name = f"manifest_{name}"
        header.append(name)
    # These came later, so they go last, and give way to a manifest's column of the same name.
    for name in _OF_EACH_CHANGE:
        while name in map(str.casefold, header):
            name = f"change_{name}"
        header.append(name)
    write_table(
        header, ([*map(_flat(row).get, own), *map(row.columns.get, carried), *_of_each(row)] for row in rows()), path
    )


def _flat(row: Row) -> dict[str, Any]:
    return row.model_dump(include={*_ALWAYS, *row.CSV_COLUMNS} - {"changes"}) | {
        "changes": "; ".join(f"{change.caption} {list(change.box)}" for change in row.changes),
        "warnings": "; ".join(warning.message for warning in row.warnings),
        "error_code": row.error and row.error.code,
        "error": row.error and row.error.message,
        "model": row.model and row.model.name,
        "model_version": row.model and row.model.version,
    }


def _of_each(row: Row) -> list[str]:
    """A value for each change, in the order of the `changes` column."""
    values = ([getattr(change, name) for change in row.changes] for name in _OF_EACH_CHANGE)
    return ["; ".join(_part(value) for value in each) if any(each) else "" for each in values]


def _part(value: str | float | None) -> str:
    return f"{value:.0f}" if isinstance(value, float) else str(value or "")


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    is_formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula or _MISREAD.fullmatch(value) else value
