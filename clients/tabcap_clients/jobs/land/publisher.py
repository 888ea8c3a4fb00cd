"""The files of `tabcap raster`, from its store alone."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tabcap_clients.jobs.judging import Judged
from tabcap_clients.jobs.land.adopt import adopt
from tabcap_clients.jobs.land.grid import ground_areas
from tabcap_clients.jobs.land.report import RasterReport
from tabcap_clients.jobs.land.scene import Scene
from tabcap_clients.jobs.land.shapes import geometry_of
from tabcap_clients.jobs.land.tiles import TileRow
from tabcap_clients.jobs.land.write.rasters import write_attention, write_categories
from tabcap_clients.jobs.land.write.rows import RowSettler
from tabcap_clients.jobs.land.write.survey import Survey, survey_of
from tabcap_clients.jobs.land.write.tables import write_districts, write_totals, write_transitions
from tabcap_clients.jobs.land.write.vectors import write_geojson, write_geopackage
from tabcap_clients.jobs.land.write.words import summary_text, write_summary
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.reports.page import Page
from tabcap_clients.review.accuracy import write_accuracy

WROTE_DISTRICTS = "kept districts table"


class RasterPublisher(Publisher[TileRow]):
    row_type = TileRow
    files = (
        *("changes.gpkg", "changes.geojson", "changes.tif", "attention.tif"),
        *("summary.csv", "districts.csv", "transitions.csv", "summary.json"),
    )
    _survey: Survey | None = None

    @cached_property
    def scene(self) -> Scene:
        return Scene.of(self.store)

    def adopt(self) -> None:
        adopt(self.store, self.run, self.answers)

    def shows(self, judged: Judged) -> bool:
        """Whether it passes --min-area, --threshold and --only. A reviewer's word counts for more than a score."""
        finding, settings = judged.finding, self.run.output_settings
        if finding.change is None or not self.run.only.keeps(finding.change):
            return False
        if not judged.review and finding.change.score < (settings.get("threshold") or 0):
            return False
        if not settings.get("min_area"):
            return True
        area = finding.record.get("area_m2") or ground_areas([geometry_of(finding.change)], self.scene.grid)[0]
        return area >= settings["min_area"]

    def rows(self) -> Iterator[TileRow]:
        return map(RowSettler(self._survey or self._surveyed()), self.answers)

    def write(self) -> Page:
        survey = self._survey = self._surveyed()
        write_geojson(survey, self.folder / "changes.geojson")
        write_geopackage(survey, self.folder / "changes.gpkg")
        write_categories(survey, self.folder / "changes.tif")
        write_attention(survey.scene, self.answers, self.folder / "attention.tif")
        write_totals(survey, self.folder / "summary.csv")
        self._write_districts(survey, self.folder / "districts.csv")
        write_transitions(survey, self.folder / "transitions.csv")
        write_summary(survey, self.folder / "summary.json")
        write_accuracy(self.store)
        return RasterReport(survey, self.answers, self.rows()).page()

    def _write_districts(self, survey: Survey, path: Path) -> None:
        """A run without districts removes an earlier run's table, which would no longer add up."""
        if survey.districts:
            write_districts(survey, path)
        elif self.store.read(WROTE_DISTRICTS):
            path.unlink(missing_ok=True)
        self.store.write(WROTE_DISTRICTS, b"yes" if survey.districts else b"")

    def _surveyed(self) -> Survey:
        self.scene = Scene.of(self.store)  # the job may have run again since it was last read
        survey = survey_of(self.scene, map(self.judge, self.findings), self.shows, self.run.model.categories)
        survey.warnings = json.loads(self.store.read("warnings") or b"[]")
        if failed := sum(row.status == "error" for row in self.answers):
            tiles = len(self.answers)
            survey.warnings.append(
                f"{failed:,} of {tiles:,} tiles failed, and count as no data; run again to retry them"
            )
        survey.text = summary_text(survey, self.run)
        return survey
