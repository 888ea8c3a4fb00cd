from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.reports.page import Page


class CameraPublisher(Publisher[SampleRow]):
    row_type = SampleRow
    files = ("events.csv", "events.jsonl")
    page: Page  # TRANSITIONAL

    def write(self) -> Page:
        return self.page

    def _editable(self) -> list:  # TRANSITIONAL
        return []


class WatchPublisher(Publisher[SampleRow]):
    row_type = SampleRow
    files = ("events.csv", "events.jsonl")
    page: Page  # TRANSITIONAL

    def write(self) -> Page:
        return self.page

    def _editable(self) -> list:  # TRANSITIONAL
        return []
