import itertools
import json
import os
import re
import shutil
import socket
import sqlite3
import threading
import urllib.request
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from difference import LEVEL, DifferenceCaptioner, ground, with_block
from jobs import BLOCK, rows, table, write_manifest
from tabcap import Result, ServiceError, SetupError
from tabcap.classes import Only
from tabcap.results import Notice
from tabcap_clients import Failure, caption_pairs
from tabcap_clients.jobs.job import Summary, run_job, stream_job
from tabcap_clients.jobs.pairs.batch import BatchSource
from tabcap_clients.jobs.store import Store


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


@settings(max_examples=6)
@given(st.floats(0, 1))
def test_a_folder_that_lost_its_store_goes_on_from_results_cut_at_any_byte(tmp_path_factory, share):
    manifest = write_manifest(tmp_path_factory.mktemp("cut"), 6)
    batch(manifest)
    path = manifest.parent / "out/results.jsonl"
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    captioner, kept = DifferenceCaptioner(), whole[: int(share * len(whole)) + 1].count(b"\n")
    (path.parent / "job.sqlite").unlink()
    batch(manifest, captioner)
    assert (path.read_bytes().splitlines()[:kept], captioner.calls) == (whole.splitlines()[:kept], 6 - kept)
    # A change that is answered again gets a new id, since nothing tells any longer what its old one was given to.
    assert re.sub(rb"change-\d+", b"", path.read_bytes()) == re.sub(rb"change-\d+", b"", whole)


def test_a_replaced_image_is_captioned_again_and_a_removed_one_keeps_its_result(tmp_path):
    manifest = write_manifest(tmp_path, 2)
    batch(manifest)
    Image.fromarray(ground(64, 64)).save(tmp_path / "block.png")
    assert batch(manifest).counts == {"unchanged": 2}
    (tmp_path / "block.png").unlink()
    assert batch(manifest).counts == {"unchanged": 2}


def test_results_of_another_manifest_are_refused_and_left_alone(tmp_path):
    manifest = write_manifest(tmp_path, 2)
    batch(manifest)
    earlier = rows(tmp_path / "out")
    (tmp_path / "other.csv").write_text(manifest.read_text())
    with pytest.raises(SetupError, match=r"other settings \(source was"):
        batch(tmp_path / "other.csv")
    assert rows(tmp_path / "out") == earlier


def versions(out):
    return [row["model"]["version"] for row in rows(out)]


def change_ids(out):
    return {row["id"]: [change["id"] for change in row["changes"]] for row in rows(out) if row["changes"]}


def test_a_folder_carries_on_under_a_new_model_and_its_changes_keep_their_ids(tmp_path):
    out = tmp_path / "out"
    batch(manifest := write_manifest(tmp_path, 2))
    manifest.write_text(manifest.read_text() + "p2,empty.png,block.png\n")
    summary = batch(manifest, DifferenceCaptioner(version=2))
    assert (versions(out), summary.reused) == ([1, 1, 2], 2)
    assert summary.warnings[0].startswith("2 of 3 rows are from another model, difference version 1")

    header, *lines = manifest.read_text().splitlines()
    manifest.write_text("\n".join([header, "new,empty.png,block.png", *reversed(lines)]))
    assert not batch(manifest, DifferenceCaptioner(version=2), overwrite=True).warnings
    assert versions(out) == [2] * 4
    assert change_ids(out) == {"p0": ["change-1"], "p2": ["change-2"], "new": ["change-3"]}


def test_a_job_follows_a_server_to_a_new_version(tmp_path):
    class Upgraded(DifferenceCaptioner):
        def caption(self, *images, **options):
            self.version = 1 if self.calls < 2 else 2
            return super().caption(*images, **options)

    batch(write_manifest(tmp_path, 4), Upgraded(), concurrency=1)
    assert [row["model"]["fingerprint"] for row in rows(tmp_path / "out")] == ["weights-1"] * 2 + ["weights-2"] * 2


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "emptied"])
def test_every_documented_file_comes_back_from_the_store(tmp_path, lose):
    manifest, out, captioner = write_manifest(tmp_path, 3), tmp_path / "out", DifferenceCaptioner()
    batch(manifest)
    whole = {name: (out / name).read_bytes() for name in ("results.jsonl", "results.csv", "run.json")}
    for name in (*whole, "report.html"):
        lose(out / name)
    assert (batch(manifest, captioner).warnings, captioner.calls) == ([], 0)
    assert {name: (out / name).read_bytes() for name in whole} == whole
    assert "2 of 3 pairs changed" in (out / "report.html").read_text()
    assert b"embedding" not in whole["results.jsonl"]


def test_a_file_that_the_user_saved_again_is_kept_beside_the_new_one(tmp_path):
    manifest, results = write_manifest(tmp_path, 1), tmp_path / "out/results.csv"
    batch(manifest)
    written = results.read_bytes()
    results.write_bytes(written + b"checked on site")
    (warning,) = batch(manifest).warnings
    (copy,) = results.parent.glob("results-edited-*.csv")
    assert (copy.name in warning, copy.read_bytes(), results.read_bytes()) == (
        True,
        written + b"checked on site",
        written,
    )
    assert not batch(manifest).warnings


def test_a_full_store_raises_the_systems_error_and_keeps_what_it_had(tmp_path):
    with Store(tmp_path) as store:
        store.write("first", b"kept")
        store.execute("PRAGMA max_page_count = 40")
        with pytest.raises(OSError, match="the disk is full"), store.transaction():
            store.write("first", b"replaced")
            store.write("second", bytes(2**20))
        assert (store.read("first"), store.read("second")) == (b"kept", None)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "is damaged.*move it away"),
        (lambda path: sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close(), "upgrade tabcap"),
    ],
)
def test_a_store_that_cannot_be_read_is_refused_with_the_way_out(tmp_path, damage, cause):
    batch(manifest := write_manifest(tmp_path, 1))
    damage(tmp_path / "out/job.sqlite")
    with pytest.raises(SetupError, match=cause):
        batch(manifest)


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


def test_an_answer_is_given_while_the_next_pair_is_still_awaited():
    answered, pixels = threading.Event(), ground(16, 16)

    def live():
        yield pixels, pixels
        assert answered.wait(120)
        yield pixels, pixels
        raise OSError("the camera is gone")

    answers = caption_pairs(DifferenceCaptioner(), live())
    assert next(answers).id == "0"
    answered.set()
    assert next(answers).id == "1"
    with pytest.raises(OSError, match="the camera is gone"):
        next(answers)


def test_a_job_yields_each_row_and_event_before_its_source_goes_on(tmp_path):
    heard = threading.Semaphore(0)

    class Live(BatchSource):
        def tasks(self, workspace):
            for task in super().tasks(workspace):
                yield task
                assert heard.acquire(timeout=120)

        def events(self, row, workspace):
            return (
                [Notice(code="seen", message=change.object) for change in row.changes]
                if row
                else [Notice(code="end", message="")]
            )

    stream = stream_job(Live(write_manifest(tmp_path, 2), "land"), DifferenceCaptioner(), tmp_path / "out")
    assert (next(stream).id, next(stream).message) == ("p0", "building")
    heard.release(2)
    row, event, summary = stream
    assert (row.id, event.code, type(summary)) == ("p1", "end", Summary)


@pytest.fixture
def street(tmp_path):
    """In one pair a person comes, and in the other a person and a car."""
    manifest, empty = write_manifest(tmp_path, 0), ground(64, 64) // 2
    person = with_block(empty, BLOCK, level=LEVEL["red"])
    both = with_block(person, (40, 48, 56, 60), level=LEVEL["blue"])
    for name, pixels in {"empty": empty, "person": person, "both": both}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    manifest.write_text("before,after\nempty.png,person.png\nempty.png,both.png\n")
    return manifest


def test_only_shapes_every_output_and_can_change_without_captioning_again(street):
    out, captioner = street.parent / "out", DifferenceCaptioner()
    batch(street, captioner)
    whole = rows(out)
    assert [(row["category"], row["object"], row["event"], row["area"]) for row in table(out)] == [
        ("person", "person", "appeared", "256"),
        ("person; vehicle", "person; car", "appeared; appeared", "256; 192"),
    ]

    summary = batch(street, captioner, only=Only.read(["Vehicles", "lorry"]))
    assert (summary.headline, summary.counts) == ("1 of 2 pairs changed", {"changed": 1, "unchanged": 1})
    assert [(row["changed"], [change["object"] for change in row["changes"]]) for row in rows(out)] == [
        (False, []),
        (True, ["car"]),
    ]
    assert table(out)[1]["caption"] == "a car has appeared on the right"
    assert "a person" not in (out / "report.html").read_text()
    assert [warning.split(" matches no change")[0] for warning in summary.warnings] == ['--only "lorry"']

    batch(street, captioner)
    assert (rows(out), captioner.calls) == (whole, 2)
    assert all((out / name).exists() for row in whole for name in row["pictures"])


def test_classes_reach_the_model_and_decide_the_results(street):
    batch(street, classes=["car", "pallet"])
    assert [change["object"] for change in rows(street.parent / "out")[1]["changes"]] == ["an object", "car"]
    with pytest.raises(SetupError, match=r'classes was \["car", "pallet"\] and is now null'):
        batch(street)


@pytest.mark.parametrize(("option", "value"), [("classes", ["car"]), ("only", Only(("car",)))])
def test_an_option_that_the_model_cannot_honour_is_refused_before_any_work(street, option, value):
    with pytest.raises(SetupError, match=f"leave out --{option}"):
        batch(street, DifferenceCaptioner(plain=True), **{option: value})
    assert not (street.parent / "out").exists()


def test_a_manifests_own_category_column_keeps_its_name(tmp_path):
    manifest = write_manifest(tmp_path, 0)
    manifest.write_text("before,after,Category\nempty.png,block.png,urgent\n")
    batch(manifest)
    (row,) = table(tmp_path / "out")
    assert (row["Category"], row["change_category"]) == ("urgent", "item")


def stored_job(tmp_path, commit):
    """Written by that commit's code with its pixel-difference captioner, when late.png was still missing."""
    folder = shutil.copytree(Path(__file__).with_name("stored-batch"), tmp_path.resolve() / "job")
    (folder / f"out-{commit}").rename(folder / "out")
    for image in folder.glob("*.png"):
        os.utime(image, (1e9, 1e9))  # as they were then; Git keeps no dates
    run = folder / "out/run.json"
    run.write_text(run.read_text().replace('"/data/pairs.csv"', json.dumps(str(folder / "pairs.csv"))))
    shutil.copy(folder / "empty.png", folder / "late.png")
    return folder / "pairs.csv"


def test_a_job_folder_of_format_1_opens_whole_and_resumes(tmp_path):
    manifest = stored_job(tmp_path, "9af1271")
    out, captioner = manifest.parent / "out", DifferenceCaptioner()
    *finished, _ = rows(out)
    assert (batch(manifest, captioner).headline, captioner.calls) == ("2 of 3 pairs changed", 1)
    *kept, late = rows(out)
    for row in kept:
        row["changes"] = [
            {name: value for name, value in change.items() if value is not None and name != "id"}
            for change in row["changes"]
        ]
    assert kept == finished
    assert all((out / name).exists() for name in finished[0]["pictures"])
    assert (late["changes"][0]["event"], table(out)[0]["site"]) == ("disappeared", "North gate")


def test_a_stored_folder_gives_back_what_its_only_had_hidden(tmp_path):
    manifest, captioner = stored_job(tmp_path, "8a23236"), DifferenceCaptioner(version=2)
    assert rows(manifest.parent / "out")[0]["changes"] == []
    assert (batch(manifest, captioner).headline, captioner.calls) == ("2 of 3 pairs changed", 1)
    came = rows(manifest.parent / "out")[0]
    assert (came["model"]["version"], came["changes"][0]["object"], came["changes"][0]["box"]) == (
        1,
        "box",
        list(BLOCK),
    )
    assert all((manifest.parent / "out" / name).exists() for name in came["pictures"])


def test_only_captions_again_the_changes_that_were_stored_without_a_category(tmp_path):
    summary = batch(stored_job(tmp_path, "9af1271"), only=Only(("item",)))
    assert (summary.counts["changed"], summary.reused) == (2, 1)
