"""Names that a user gives: the classes to choose from, and the only changes to keep."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tabcap.captioner import ModelInfo
from tabcap.errors import SetupError
from tabcap.files import read_text
from tabcap.request import MAX_CLASS_LENGTH, MAX_CLASSES
from tabcap.results import Box, Change, Result
from tabcap.wording import NO_CHANGE, caption_of, several

MAX_MIB = 1
_BULLET_OR_REMARK = re.compile(r"^\s*([-*•]|\d+[.):])\s+|(^\s*#|\s#\s|^```).*")
_SEPARATORS = re.compile(r"[,;\t\r\n，；、､]")
_NUMBERED = re.compile(r"[(（]?(\d{1,3})[\s.):,．）：–-]+(\D.*)")
_HEADINGS = ("classname", "name", "names", "class", "classes", "label", "labels", "object", "objects", "category")
"""What a table's column of names may be headed, the surest first."""
_LIKE_A_FILE = re.compile(r"[^,]*\.(txt|csv|tsv|names|lst)|[^, ]*[/\\].*", re.IGNORECASE)


def read_classes(text: str) -> list[str]:
    """Names with commas between them, or the path of a file with a name on each line.

    The name of a preset stays as it is, since only the model knows its nouns.
    """
    # os.path.isfile, unlike Path.is_file, is simply false for a name that is too long.
    if text not in ("cameras", "land") and os.path.isfile(text):  # noqa: PTH113
        names, source = split_names(_read_list(Path(text))), text
    elif _LIKE_A_FILE.fullmatch(text):
        raise SetupError(f'--classes "{text}": there is no such file')
    else:
        names, source = split_names(text), "--classes"
    if not names:
        raise SetupError(f'{source} holds no names; give some, such as "forklift,pallet,person"')
    if len(names) > MAX_CLASSES:
        raise SetupError(f"{source} holds {len(names):,} names; the limit is {MAX_CLASSES}")
    if len(longest := max(names, key=len)) > MAX_CLASS_LENGTH:
        raise SetupError(
            f'{source}: "{longest[:MAX_CLASS_LENGTH]}…" is over {MAX_CLASS_LENGTH} characters; put commas between names'
        )
    return names


def tidy_name(text: str) -> str:
    """One spelling for names that look alike: macOS parts an accent from its letter, and web pages have odd spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def split_names(text: str) -> list[str]:
    """Each name once, whatever its letter case, without the quotes and spaces around it."""
    names: dict[str, str] = {}
    for part in _SEPARATORS.split(text):
        if name := tidy_name(part.strip().strip('"“”')):
            names.setdefault(name.casefold(), name)
    return list(names.values())


def classes_for(model: ModelInfo, asked: Sequence[str] | None) -> list[str] | None:
    if asked and not model.names:
        raise SetupError(f'model "{model.name}" cannot name changes from a list, so leave out --classes')
    return list(asked) if asked else None


@dataclass(frozen=True)
class Only:
    """`--only`: the categories and objects to keep, in any letter case, singular or plural. Empty keeps all."""

    names: tuple[str, ...] = ()

    @classmethod
    def read(cls, options: Iterable[str]) -> Self:
        return cls(tuple(split_names(",".join(options).casefold())))

    def __bool__(self) -> bool:
        return bool(self.names)

    def check(self, model: ModelInfo) -> None:
        if self and not model.categories:
            raise SetupError(f'model "{model.name}" gives no categories, so leave out --only')

    def matching(self, *nouns: str | None) -> set[str]:
        """Those of the names that mean one of these nouns."""
        if not self:  # a plural can take a second's import
            return set()
        forms = {form for noun in nouns if noun for form in (noun.casefold(), several(noun.casefold()))}
        return forms.intersection(self.names)

    def matching_change(self, change: Change) -> set[str]:
        """What a place was counts as well as what it is."""
        return self.matching(change.category, change.object, change.before_object, change.after_object)

    def keeps(self, change: Change) -> bool:
        return not self or bool(self.matching_change(change))

    def narrowed(self, changes: Sequence[Change], frame: Box) -> dict[str, object]:
        """The fields of a result that differ once only the wanted ones among its changes count."""
        kept = [change for change in changes if self.keeps(change)]
        if len(kept) == len(changes):
            return {}
        if kept:
            return {"changes": kept, "caption": caption_of(kept, frame), "score": max(change.score for change in kept)}
        return {
            "changes": [],
            "caption": f"{NO_CHANGE} of {' or '.join(self.names)}",
            "score": 0.0,
            "changed": False,
        }

    def apply(self, result: Result) -> Result:
        return result.model_copy(update=self.narrowed(result.changes, (0, 0, *result.size)))


def _read_list(path: Path) -> str:
    """The names in a list or in a table's column, without numbering, remarks or a header."""
    text = read_text(path, MAX_MIB)
    if "\0" in text or path.suffix.lower() in (".yaml", ".yml", ".json", ".xml", ".toml"):
        raise SetupError(f"{path} is not a plain list; give a text file with a name on each line")
    lines = [_BULLET_OR_REMARK.sub("", line) for line in text.splitlines()]
    lines = [_SEPARATORS.sub(",", line).strip() for line in lines if not line.startswith("sep=")]
    table = [_cells(path, line) for line in _unnumbered([line for line in lines if line.strip(", ")])]
    if len(table) == 1:
        return ",".join(table[0])
    for number, header in enumerate(table[:-1]):
        if (column := _column_of_names(header)) is not None and (number == 0 or len(header) > 1):
            return "\n".join(row[column] for row in table[number + 1 :] if column < len(row))
    names = [[cell for cell in row if cell and not cell.isdigit()] for row in table]
    if crowded := next((row for row in names if len(row) > 1), None):
        raise SetupError(
            f'{path}: the line "{", ".join(crowded)[:80]}" may be several names or a row of a table; '
            'put one name on each line, or head the column of names "name"'
        )
    return "\n".join(name for row in names for name in row)


def _cells(path: Path, line: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]
    except csv.Error as error:
        raise SetupError(f"{path} is not a plain list ({error}); put one name on each line") from error


def _unnumbered(lines: list[str]) -> list[str]:
    """Only numbers that count the lines go, so that "20 ft container" stays whole."""
    matches = [_NUMBERED.fullmatch(line) for line in lines]
    numbers = [int(match[1]) for match in matches if match]
    if len(lines) > 1 and any(numbers == list(range(first, first + len(lines))) for first in (0, 1)):
        return [match[2] for match in matches if match]
    return lines


def _column_of_names(header: list[str]) -> int | None:
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
    return next((words.index(heading) for heading in _HEADINGS if heading in words), None)
