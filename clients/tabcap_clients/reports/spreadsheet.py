"""CSV files that a spreadsheet opens with a double click, and in which no text becomes a formula or loses digits."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tabcap_clients.jobs.rows import Record

_ALWAYS = ("id", "status", "changed", "score", "caption", "changes", "warnings", "error_code", "error")
_WHERE_KNOWN = ("before", "after", "time", "timestamp", "window", "no_data")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_MISREAD = re.compile(r"0\d+|\d{12,}|\d+[eE]\d+|\d\d?[-/]\d\d?")  # 0012 as 12, 1E5 as 100000, 3-4 as a date
_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?")


def write_table(header: Sequence[str], rows: Iterable[Sequence[Any]], path: Path) -> None:
    # Without the byte-order mark, Excel shows accents as two other letters.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def write_results(records: Iterable[Record], path: Path) -> None:
    """One row for each record. `records` is read twice: first for the columns that occur."""
    known: set[str] = set()
    carried: dict[str, None] = {}
    for record in records:
        known.update(record)
        carried.update(dict.fromkeys(record.get("columns", ())))
    own = [*_ALWAYS, *(name for name in _WHERE_KNOWN if name in known), "model", "model_version"]
    header = list(own)
    for name in carried:
        while name.casefold() in map(str.casefold, header):
            name = f"manifest_{name}"
        header.append(name)
    rows = ([*map(_flat(record).get, own), *map(record.get("columns", {}).get, carried)] for record in records)
    write_table(header, rows, path)


def _flat(record: Record) -> Record:
    error, model = record.get("error", {}), record.get("model", {})
    return record | {
        "changes": "; ".join(f"{change['caption']} {change['box']}" for change in record.get("changes", ())),
        "warnings": "; ".join(warning["message"] for warning in record.get("warnings", ())),
        "error_code": error.get("code"),
        "error": error.get("message"),
        "model": model.get("name"),
        "model_version": model.get("version"),
    }


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    is_formula = _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula or _MISREAD.fullmatch(value) else value
