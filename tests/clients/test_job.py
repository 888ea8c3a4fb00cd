import itertools
import socket
import threading
import urllib.request

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from difference import DifferenceCaptioner, ground
from jobs import BLOCK, rows, table, write_manifest
from tabcap import Result, ServiceError, SetupError
from tabcap_clients import Failure, caption_pairs
from tabcap_clients.jobs.job import run_job
from tabcap_clients.jobs.pairs.batch import BatchSource


class Refusing(DifferenceCaptioner):
    def __init__(self, times):
        super().__init__()
        self.refusals = iter(range(times))

    def caption(self, *images, **options):
        if next(self.refusals, None) is not None:
            raise ServiceError("too many pairs", "overloaded")
        return super().caption(*images, **options)


def batch(manifest, captioner=None, **options):
    return run_job(BatchSource(manifest), captioner or DifferenceCaptioner(), manifest.parent / "out", **options)


def test_one_bad_pair_is_one_error_row_and_is_retried_by_the_next_run(tmp_path):
    manifest = write_manifest(tmp_path, 4)
    manifest.write_text(manifest.read_text().replace("p1,empty.png,empty.png", "p1,empty.png,late.png"))
    assert batch(manifest).counts == {"changed": 2, "unchanged": 1, "error": 1}
    first, failed, *_ = rows(tmp_path / "out")
    assert first["changes"][0]["box"] == list(BLOCK)
    assert failed["error"]["code"] == "missing_image"
    assert failed["error"]["message"].startswith("pairs.csv, row 3: after image")

    (tmp_path / "late.png").write_bytes((tmp_path / "block.png").read_bytes())
    captioner = DifferenceCaptioner()
    assert (batch(manifest, captioner).reused, captioner.calls) == (3, 1)
    assert [(row["id"], row["changed"]) for row in rows(tmp_path / "out")] == [
        ("p0", True), ("p1", True), ("p2", True), ("p3", False),
    ]  # fmt: skip


@settings(max_examples=15)
@given(st.floats(0, 1))
def test_results_cut_at_any_byte_are_completed_exactly(tmp_path_factory, share):
    manifest = write_manifest(tmp_path_factory.mktemp("cut"), 6)
    batch(manifest)
    path = manifest.parent / "out/results.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    captioner, kept = DifferenceCaptioner(), whole[: int(share * len(whole)) + 1].count(b"\n")
    batch(manifest, captioner)
    assert (path.read_bytes(), captioner.calls) == (whole, 6 - kept)


def test_a_replaced_image_is_captioned_again_and_a_removed_one_keeps_its_result(tmp_path):
    manifest = write_manifest(tmp_path, 2)
    batch(manifest)
    Image.fromarray(ground(64, 64)).save(tmp_path / "block.png")
    assert batch(manifest).counts == {"unchanged": 2}
    (tmp_path / "block.png").unlink()
    assert batch(manifest).counts == {"unchanged": 2}


def test_results_of_another_model_or_manifest_are_refused_and_left_alone(tmp_path):
    manifest = write_manifest(tmp_path, 2)
    batch(manifest)
    earlier = rows(tmp_path / "out")
    with pytest.raises(SetupError, match=r"another model \(difference version 1.*--overwrite"):
        batch(manifest, DifferenceCaptioner(version=2))
    (tmp_path / "other.csv").write_text(manifest.read_text())
    with pytest.raises(SetupError, match=r"other settings \(source was"):
        batch(tmp_path / "other.csv")
    assert rows(tmp_path / "out") == earlier
    batch(manifest, DifferenceCaptioner(version=2), overwrite=True)
    assert {row["model"]["version"] for row in rows(tmp_path / "out")} == {2}


def test_an_upgrade_during_a_run_stops_it_and_the_first_model_can_carry_on(tmp_path):
    class Upgraded(DifferenceCaptioner):
        def caption(self, *images, **options):
            self.version = 1 if self.calls < 2 else 2
            return super().caption(*images, **options)

    manifest = write_manifest(tmp_path, 6)
    with pytest.raises(SetupError, match=r"from difference version 1 to difference version 2.*--overwrite"):
        batch(manifest, Upgraded(), concurrency=1)
    assert batch(manifest).reused == 2
    assert [row["model"]["version"] for row in rows(tmp_path / "out")] == [1] * 6


@pytest.mark.parametrize("name", ["results.csv", "run.json"])
def test_a_file_of_the_users_own_is_not_overwritten(tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("a year's work")
    with pytest.raises(SetupError, match=f"holds .*{name}.*another --out"):
        batch(write_manifest(tmp_path, 1))
    assert (tmp_path / "out" / name).read_text() == "a year's work"


def test_two_jobs_cannot_share_a_folder(tmp_path):
    manifest = write_manifest(tmp_path, 1)
    with pytest.raises(SetupError, match="another tabcap job"):
        batch(manifest, on_row=lambda _: batch(manifest))


@pytest.fixture
def port():
    """Bound but not listening: the job's server can take it, and the system gives it to nobody else."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_refused_pairs_are_retried_and_counted_in_the_metrics(tmp_path, port):
    scrapes = []

    def scrape(record):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
            scrapes.append(response.read().decode())

    summary = batch(write_manifest(tmp_path, 3), Refusing(4), metrics_port=port, on_row=scrape)
    assert summary.counts == {"changed": 2, "unchanged": 1}
    assert "tabcap_job_retries_total 4.0" in scrapes[-1]
    assert 'tabcap_job_pairs_total{outcome="changed"} 2.0' in scrapes[-1]
    assert "tabcap_job_pairs_remaining 2.0" in scrapes[0]


def test_a_server_that_stays_away_stops_the_job_early(tmp_path):
    manifest = write_manifest(tmp_path, 200)
    with pytest.raises(ServiceError, match="run the same command again"):
        batch(manifest, Refusing(10**6), patience=0)
    assert len(rows(tmp_path / "out")) < 50


def test_the_iterator_draws_pairs_only_as_it_answers_them():
    drawn, pixels = itertools.count(), ground(16, 16)
    endless = ((pixels, pixels if next(drawn) != 1 else b"junk") for _ in itertools.count())
    answers = list(itertools.islice(caption_pairs(DifferenceCaptioner(), endless, concurrency=2), 3))
    assert [(answer.id, type(answer)) for answer in answers] == [("0", Result), ("1", Failure), ("2", Result)]
    assert next(drawn) <= 3 + 2 * 2


def test_as_many_pairs_as_asked_for_are_in_flight_together():
    meeting = threading.Barrier(5, timeout=120)

    class Waiting(DifferenceCaptioner):
        def caption(self, *images, **options):
            meeting.wait()
            return super().caption(*images, **options)

    assert len(list(caption_pairs(Waiting(), [(ground(16, 16),) * 2] * 10, concurrency=5))) == 10


def test_text_stays_text_in_the_spreadsheet(tmp_path):
    manifest = write_manifest(tmp_path, 0)
    manifest.write_text("id,before,after,score,@note,lon\n=1+1,empty.png,block.png,high,-2+3,-97.5\n")
    batch(manifest)
    (row,) = table(tmp_path / "out")
    assert (row["id"], row["'@note"], row["lon"], row["manifest_score"]) == ("'=1+1", "'-2+3", "-97.5", "high")
    assert float(row["score"]) > 0.5
    assert rows(tmp_path / "out")[0]["id"] == "=1+1"


def test_ids_that_a_spreadsheet_would_alter_are_marked_as_text(tmp_path):
    altered, kept = ["0012", "1E5", "3-4", "20250301221500"], ["12", "0", "0.5", "2025-03-01", "gate-0412"]
    manifest = write_manifest(tmp_path, 0)
    manifest.write_text("id,before,after\n" + "".join(f"{id},empty.png,empty.png\n" for id in altered + kept))
    batch(manifest)
    assert [row["id"] for row in table(tmp_path / "out")] == [f"'{id}" for id in altered] + kept
