"""A camera's files, from its store."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from tabcap_clients.jobs.cameras import adoption
from tabcap_clients.jobs.cameras.events import EVENTS, Event
from tabcap_clients.jobs.cameras.live.growing import GrowingFile
from tabcap_clients.jobs.cameras.outputs.report import camera_page
from tabcap_clients.jobs.cameras.records import Showing
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.publishing import RESULTS, Publisher, write_lines
from tabcap_clients.jobs.rows import from_json, to_json
from tabcap_clients.reports.page import Page
from tabcap_clients.reports.spreadsheet import write_table

TABLE = "events.csv"
COLUMNS = (
    *("id", "kind", "label", "start", "end", "start_timestamp", "end_timestamp", "samples", "score", "caption"),
    *("first", "last", "camera", "event", "category", "object", "zones", "box", "follows", "picture", "clip"),
    *("by", "review"),
)
REPORTED_ROWS, REPORTED_EVENTS = 2000, 1000  # the latest of a live camera's


class CameraPublisher(Publisher[SampleRow]):
    row_type = SampleRow
    files = (TABLE, EVENTS)
    private = True

    def adopt(self) -> None:
        adoption.adopt(self.store, self.run)

    def write(self) -> Page:
        showing = Showing(self.store, self.judge)
        events = _in_order(showing.events(self.findings))
        write_lines(self.folder / EVENTS, (event.model_dump() for event in events))
        return self._page(showing, self.answers, events)

    def _page(self, showing: Showing, rows: Iterable[SampleRow], events: Sequence[Event]) -> Page:
        lines = (event.model_dump() | {"zones": "; ".join(event.zones)} for event in events)
        write_table(COLUMNS, ([line[name] for name in COLUMNS] for line in lines), self.folder / TABLE)
        camera = showing.camera
        facts = [(name, value) for name, value in self._facts(showing).items() if value]
        return camera_page(camera.subject, rows, events, showing.zones, facts, camera.origin, self.pictures)

    def _facts(self, showing: Showing) -> dict[str, str | None]:
        settings, camera = self.run.settings | self.run.output_settings, showing.camera
        tiles, every, baseline = settings.get("tiles", 1), settings.get("every"), settings.get("baseline")
        tiling = f", in {tiles} × {tiles} tiles" if tiles > 1 else ""
        return {
            "Camera": settings["source"] if self.run.command == "watch" else None,
            "Recordings": f"{camera.recordings:,}" if camera.recordings > 1 else None,
            "Picture": camera.size and f"{camera.size[0]} × {camera.size[1]}{tiling}",
            "Sampled": f"every {every:g} s" if every else "every picture",
            "Dwell": f"{settings['dwell']:g} s" if "dwell" in settings else None,
            "Baseline": baseline and Path(baseline[0]).name,
            "Ignored": "; ".join(
                area[:80] if isinstance(area, str) else area[0] for area in settings.get("ignore", ())
            ),
        }


class WatchPublisher(CameraPublisher):
    """Its two logs grow, so that a program can follow them. The report and events.csv show the latest."""

    @classmethod
    def documented(cls) -> list[str]:
        return [name for name in super().documented() if name != "results.csv"]

    def write(self) -> Page:
        self.write_events()
        showing, rows = Showing(self.store, self.judge), self._latest_rows()
        since = min((row.before_time or 0 for row in rows), default=0)
        statement = "SELECT finding FROM findings WHERE current AND end >= ? ORDER BY place DESC LIMIT ?"
        findings = (from_json(text, Finding) for (text,) in self.store.execute(statement, since, REPORTED_EVENTS))
        return self._page(showing, rows, _in_order(showing.events(findings)))

    def write_events(self) -> None:
        """Each as it was when it was told."""
        self.judge.refresh()
        showing = Showing(self.store, self.judge)

        def line(stored: bytes) -> bytes:
            event = showing.event(from_json(stored, Finding), as_told=True)
            return to_json(event.model_dump()) + b"\n" if event else b""

        shape = [self.judge.revision, self.run.only.names]
        GrowingFile(self.store, EVENTS, "findings", "finding", "current").catch_up(line, shape)

    def write_results(self) -> None:
        def line(stored: bytes) -> bytes:
            return from_json(stored, SampleRow).narrowed(self.run.only).line()

        GrowingFile(self.store, RESULTS, "answers", "row").catch_up(line, self.run.only.names)

    def write_rows(self) -> Counter[str]:
        self.write_results()
        return Counter(row.status for row in self._latest_rows())

    def _latest_rows(self) -> list[SampleRow]:
        found = self.store.execute("SELECT row FROM answers ORDER BY place DESC LIMIT ?", REPORTED_ROWS)
        return [from_json(text, SampleRow) for (text,) in reversed(found)]


def _in_order(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: event.start or 0)
