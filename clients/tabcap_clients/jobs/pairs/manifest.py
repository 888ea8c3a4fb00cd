"""Manifests, in CSV or JSON Lines, as spreadsheets and scripts save them."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

from tabcap import Edit, InputError, SetupError, TabcapError
from tabcap.edits import Rectangle, parse_box
from tabcap.files import read_text
from tabcap_clients.jobs.pairs.folders import read_folder
from tabcap_clients.jobs.pairs.pair import ListedPair

MAX_MIB = 256
OWN_COLUMNS = ("id", "before", "after", "edit", "focus", "ignore")
DELIMITERS = ",;\t|"
TITLE_LINES = 50

_Row = tuple[int, dict[str, Any], str | None]
"""A row's number, its cells, and what is wrong with it."""


def read_pairs(source: str | os.PathLike[str]) -> Iterator[ListedPair]:
    """The pairs of a manifest or a folder, in order.

    A row at fault becomes a pair with a `problem`. A file that cannot be understood raises `SetupError`.
    """
    path = Path(source)
    return read_folder(path) if path.is_dir() else _read_manifest(path)


def _read_manifest(path: Path) -> Iterator[ListedPair]:
    text = read_text(path, MAX_MIB)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r"\s*\{", text)
    first_rows: dict[str, int] = {}
    namesakes: Counter[str] = Counter()
    for number, cells, fault in _json_rows(text, path) if is_json else _csv_rows(text, path):
        own = {name.strip().casefold(): value for name, value in cells.items()}
        id = _text(own.get("id"))
        if id in first_rows:
            raise SetupError(f'{path}: rows {first_rows[id]} and {number} both have the id "{id}"; ids must differ')
        if not id:
            # Named after the file rather than the row, so that inserting a row renames no other.
            id = name = PurePosixPath(_text(own.get("after")).replace("\\", "/")).stem or f"row {number}"
            while id in first_rows:
                namesakes[name] += 1
                id = f"{name} ({namesakes[name] + 1})"
        first_rows[id] = number

        origin = f"{path.name}, row {number}"
        before, after = (_locate(_text(own.get(side)), path.parent) for side in ("before", "after"))
        columns = {name: value for name, value in cells.items() if name.strip().casefold() not in OWN_COLUMNS}
        edit = problem = None
        try:
            empty = [side for side in ("before", "after") if not _text(own.get(side))]
            if fault or empty:
                raise InputError(fault or f'"{empty[0]}" is empty', "invalid_row")
            edit = _edit(own, path.parent)
        except TabcapError as error:
            problem = InputError(error.message, error.code if isinstance(error, InputError) else "invalid_edit")
        yield ListedPair(id, before, after, edit, columns, origin, problem)
    if not first_rows:
        raise SetupError(f"{path} lists no pairs")


def _json_rows(text: str, path: Path) -> Iterator[_Row]:
    if re.match(r"\s*(\[|\{\s*[\r\n])", text):
        raise SetupError(
            f"{path} is not JSON Lines: write each pair as one object on one line, with no [ ] around them"
        )
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line, parse_constant=lambda _: None)  # pandas writes NaN for an empty cell
        except ValueError as error:
            yield number, {}, f"the line is not JSON ({getattr(error, 'msg', error)})"
        else:
            yield (number, cells, None) if isinstance(cells, dict) else (number, {}, "the line is not a JSON object")


def _csv_rows(text: str, path: Path) -> Iterator[_Row]:
    lines = io.StringIO(text, newline="")
    number, delimiter, header = _find_header(lines, path)
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
            number += 1
            values = [value.strip() for value in row]
            if not any(values) or values == header:
                continue
            named = zip_longest(header, values[: len(header)], fillvalue="")
            cells = {name or f"column {at}": value for at, (name, value) in enumerate(named, 1) if name or value}
            fault = f'the row has more cells than the header; put quotes around any cell with a "{delimiter}" in it'
            yield number, cells, fault if any(values[len(header) :]) else None
    except csv.Error as error:
        raise SetupError(f"{path}, row {number + 1}: {error}; check the quotation marks in that row") from error


def _find_header(lines: io.StringIO, path: Path) -> tuple[int, str, list[str]]:
    """The header is the first line that names both images, which also settles the delimiter."""
    for number, line in enumerate(islice(lines, TITLE_LINES), 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip() for cell in cells]
            counts = Counter(name.casefold() for name in header if name)
            if counts["before"] and counts["after"]:
                name, count = counts.most_common(1)[0]
                if count > 1:
                    raise SetupError(f'{path}: the header has {count} columns named "{name}"; rename all but one')
                return number, delimiter, header
    lines.seek(0)
    start = " ".join(lines.readline(80).split())
    found = f'it starts with "{start}"' if start else "its first line is empty"
    if not start.isprintable():
        found = 'it is not text: save a spreadsheet as "CSV UTF-8"'
    raise SetupError(f'{path} needs a header with the columns "before" and "after", but {found}')


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _locate(written: str, folder: Path) -> Path:
    """Windows writes backslashes, and macOS may store an accent apart from its letter."""
    forward = written.replace("\\", "/")
    spellings = dict.fromkeys([forward, written, *(unicodedata.normalize(form, forward) for form in ("NFC", "NFD"))])
    # os.path.exists, unlike Path.exists, is simply false for a name that is too long.
    return next((folder / name for name in spellings if os.path.exists(folder / name)), folder / forward)  # noqa: PTH110


def _edit(cells: dict[str, Any], folder: Path) -> Edit | None:
    saved, focus, ignore = _text(cells.get("edit")), _boxes(cells.get("focus")), _boxes(cells.get("ignore"))
    if not (saved or focus or ignore):
        return None
    return (Edit.read(_locate(saved, folder)) if saved else Edit()).with_boxes(focus, ignore)


def _boxes(value: Any) -> list[Rectangle]:
    """`x0,y0,x1,y1`, several with `;` between them, or in JSON a list of four numbers or a list of such lists."""
    if isinstance(value, list):
        boxes = value if any(re.search("[, ]", _text(part)) for part in value) else [value]
        parts = [",".join(map(str, box)) if isinstance(box, list) else box for box in boxes]
    else:
        parts = _text(value).split(";")
    return [parse_box(_text(part)) for part in parts if _text(part)]
