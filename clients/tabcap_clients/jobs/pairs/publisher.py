"""A batch's files: its rows under the user's verdicts, and its report."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from tabcap import Change, Edit
from tabcap.wording import NO_CHANGE, caption_of
from tabcap_clients.jobs.judging import Judged
from tabcap_clients.jobs.migrate import skip_given_ids
from tabcap_clients.jobs.pairs.rows import PairRow, store_findings
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.reports.page import Area, Comparison, Entry, Overview, Page, count, facets_of


class PairPublisher(Publisher[PairRow]):
    row_type = PairRow

    def adopt(self) -> None:
        skip_given_ids(self.store)
        self.catch_up()

    def catch_up(self) -> None:
        store_findings(self.answers, self.findings, self.folder)

    def rows(self) -> Iterator[PairRow]:
        for row in self.answers:
            judged = [self.judge(finding) for finding in self.findings.of_scene(row.id)]
            yield _reviewed(row, judged).narrowed(self.run.only)

    def write(self) -> Page:
        statuses = Counter[str](row.status for row in self.rows())
        return Page(
            subject=Path(self.run.settings["source"]).name,
            headline=_headline(statuses),
            unit="pair",
            overview=Overview("batch", {}),
            entries=map(_entry, self.rows()),
        )


def _reviewed(row: PairRow, judged: list[Judged]) -> PairRow:
    if not judged or row.status == "error":
        return row
    changes = sorted((_shown(one) for one in judged if not one.reason), key=lambda change: -change.score)
    fields: dict[str, object] = {"changes": changes}
    if not changes:
        fields |= {"status": "unchanged", "changed": False, "score": 0.0, "caption": NO_CHANGE}
    elif sorted(change.caption for change in changes) != sorted(change.caption for change in row.changes):
        fields |= {
            "status": "changed",
            "changed": True,
            "score": changes[0].score,
            "caption": caption_of(changes, row.frame),
        }
        fields["pictures"] = row.pictures or judged[0].finding.pictures
    return row.model_copy(update=fields)


def _shown(judged: Judged) -> Change:
    assert judged.finding.change
    return judged.finding.change.model_copy(update={"id": judged.finding.id, "review": judged.review})


def _headline(statuses: Counter[str]) -> str:
    failed, compared = statuses["error"], statuses.total() - statuses["error"]
    if not compared:
        return "The only pair failed" if failed == 1 else f"All {failed:,} pairs failed"
    if failed:
        return f"{statuses['changed']:,} of {count(compared, 'compared pair')} changed, and {failed:,} failed"
    return f"{statuses['changed']:,} of {count(compared, 'pair')} changed"


def _entry(row: PairRow) -> Entry:
    carried = [(name, str(value)) for name, value in row.columns.items() if value not in ("", None)]
    facts = [("before", row.before), ("after", row.after), *carried]
    if row.error:
        return Entry("error", row.id, row.error.message, facts=facts)
    entry = Entry("unchanged", row.id, row.caption or "", row.score, facts, [notice.message for notice in row.warnings])
    if row.changed:
        entry.kind, entry.facets = "change", facets_of(row.changes)
        entry.comparisons = [
            Comparison.of(row, areas=list(_areas(row.edit, row.size)) if row.edit and row.size else [])
        ]
    return entry


def _areas(edit: Edit, size: tuple[int, int]) -> Iterator[Area]:
    yield from (Area.box("focus", box) for box in edit.focus)
    yield from (Area.box("ignored", box) for box in edit.ignore)
    for top, patches in enumerate(edit.visible or ()):
        (width, height), left = (length / len(patches) for length in size), 0
        for visible, run in groupby(patches):
            right = left + len(list(run))
            if not visible:
                yield Area.box("ignored", (left * width, top * height, right * width, (top + 1) * height))
            left = right
