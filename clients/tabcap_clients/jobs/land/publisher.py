from tabcap_clients.jobs.land.tiles import TileRow
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.reports.page import Page


class RasterPublisher(Publisher[TileRow]):
    row_type = TileRow
    files = ("changes.gpkg", "changes.geojson", "changes.tif", "attention.tif", "summary.csv", "summary.json")
    page: Page  # TRANSITIONAL

    def write(self) -> Page:
        return self.page

    def _editable(self) -> list:  # TRANSITIONAL
        return []
