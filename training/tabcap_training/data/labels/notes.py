"""What became of the labels that are not taught as they were drawn."""

from collections import Counter, defaultdict

OTHERS = "*"
_EXAMPLES, _CLASSES = 3, 12  # how many of them a line lists


class Notes:
    """One folder's. Each label or file counts once, however often it is looked at."""

    def __init__(self) -> None:
        self._subjects: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        self._taught_as: dict[str, dict[str, None]] = defaultdict(dict)
        self.passed_over: Counter[str] = Counter()
        """The labels of each class that has no noun."""

    def add(self, text: str, unit: str, subject: object) -> None:
        """`text` has `{}` where the count and the unit go."""
        self._subjects[text, unit][str(subject)] = None

    def teach(self, label: str, noun: str) -> None:
        self._taught_as[noun][label] = None

    def lines(self) -> list[str]:
        lines = [
            f"{text.replace('{}', counted(len(subjects), unit), 1)}: {some(list(subjects))}"
            for (text, unit), subjects in self._subjects.items()
        ]
        if self.passed_over:
            classes = some([f"{label} ({count})" for label, count in self.passed_over.most_common()], _CLASSES)
            lines.append(
                f"left out {counted(self.passed_over.total(), 'label')} to which --class gives no noun: {classes}"
            )
        return lines + [
            f'merged {len(labels)} classes into "{noun}", as --class asks: {some(list(labels), _CLASSES)}'
            for noun, labels in self._taught_as.items()
            if len(labels) > 1
        ]


def counted(count: int, unit: str) -> str:
    return f"{count} {unit}" + "s" * (count != 1)


def some(names: list[str], most: int = _EXAMPLES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
