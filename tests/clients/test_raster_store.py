"""A raster job's store: ids that last, files that follow verdicts without the rasters, and older folders."""

import errno
import os
import shutil
import tarfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from typer.testing import CliRunner

from difference import LEVEL, DifferenceCaptioner, with_block
from jobs import rows, table, write_raster
from rasters import (
    BUILT,
    HOUSE,
    LAND,
    TileSized,
    codes,
    compare,
    decide,
    properties,
    publish,
    summary_of,
    write_area,
)  # fmt: skip
from tabcap import Change
from tabcap.classes import Only
from tabcap_cli.main import app
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.land import reopen
from tabcap_clients.jobs.land.detect.ids import earlier_ids
from tabcap_clients.jobs.land.publisher import RasterPublisher

POND = (500, 40, 564, 104)
TOWN = with_block(BUILT, POND, level=LEVEL["cyan"])
STORED = Path(__file__).with_name("stored-rasters")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("town")
    compare(folder, LAND, TOWN, align=False)
    return folder


@pytest.fixture
def town(finished, tmp_path):
    """A finished job, far from its rasters. The house is change-1, and the pond change-2."""
    shutil.copytree(finished / "out", tmp_path / "out")
    return tmp_path


def test_no_filter_new_model_or_area_moves_an_id_and_a_new_thing_gets_a_new_one(tmp_path):
    paths = write_raster(tmp_path / "a.tif", LAND), write_raster(tmp_path / "b.tif", TOWN)
    area = write_area(tmp_path / "east.geojson", shapely.box(400, 0, 640, 200))
    for options, expected in [
        ({"only": Only(("water",))}, [("change-2", "water")]),
        ({"aoi": area, "overwrite": True, "captioner": TileSized(version=2)}, [("change-2", "water")]),
        ({"overwrite": True}, [("change-1", "building"), ("change-2", "water")]),
    ]:
        compare(tmp_path, *paths, align=False, **options)
        assert properties(tmp_path, "id", "category") == expected
    os.utime(write_raster(paths[1], with_block(LAND, (40, 40, 72, 72))), (1e9, 1e9))
    compare(tmp_path, *paths, align=False)
    assert properties(tmp_path, "id") == ["change-3"]


def test_a_tighter_outline_keeps_its_id_but_the_houses_of_a_split_block_do_not_inherit_it():
    block, left, right = shapely.box(0, 0, 30, 10), shapely.box(0, 0, 12, 10), shapely.box(18, 0, 30, 10)
    assert earlier_ids([left], {"change-1": block}) == {0: "change-1"}
    assert earlier_ids([left, right], {"change-1": block}) == {}
    assert earlier_ids([right, left], {"change-1": block, "change-2": left}) == {1: "change-2"}


def test_every_file_comes_back_from_the_store_alone(town):
    names = {*RasterPublisher.files, "results.jsonl", "results.csv"} - {"districts.csv"}
    written = {name: (town / "out" / name).read_bytes() for name in names if name != "changes.gpkg"}
    for name in names:
        (town / "out" / name).unlink()
    publish(town)
    assert {name: (town / "out" / name).read_bytes() for name in written} == written
    assert (town / "out/changes.gpkg").exists()


def test_a_finding_has_its_embedding_its_spectrum_and_pictures_of_its_place(town):
    with open_folder(town / "out") as store:
        house = Findings(store).get("change-1")
        with reopen(store) as stack:
            assert (stack.read(0, HOUSE, (32, 32)).after == 255).all()
    assert (len(house.change.embedding), len(house.spectrum)) == (6, 6)
    assert min(np.subtract(house.spectrum[3:], house.spectrum[:3])) > np.log(255 / 130)
    middle = 224 - house.window[0], 224 - house.window[1]
    before, after = (Image.open(town / "out" / name) for name in house.pictures)
    assert (after.size, max(before.getpixel(middle)) < 140, min(after.getpixel(middle)) > 245) == ((256, 256), 1, 1)


def test_the_files_follow_a_rejection_and_a_new_name(town):
    decide(town, "change-1", "rejected")
    decide(town, "change-2", "relabelled", "road")
    assert properties(town, "id", "category", "review", "caption") == [
        ("change-2", "road", "relabelled", "a field has become a road in the top right")
    ]
    assert [(row["category"], row["count"]) for row in table(town / "out", "summary.csv")] == [("road", "1")]
    assert (codes(town)[224, 224], codes(town)[70, 530]) == (0, summary_of(town)["codes"]["road"])
    assert [change["category"] for row in rows(town / "out") for change in row["changes"]] == ["road"]
    assert [line["id"] for line in rows(town / "out", "set-aside.jsonl")] == ["change-1"]
    assert summary_of(town)["text"].endswith("In review, 1 was relabelled and 1 was rejected.")


def test_what_a_reviewer_added_is_measured_and_no_ground_counts_twice(town):
    change = Change(caption="", box=(230, 208, 270, 240), score=0.1, event="appeared", category="road", object="road")
    with open_folder(town / "out", write=True) as store:
        Findings(store).put(Finding(id="added-1", scene="before.tif to after.tif", change=change, added=True))
    publish(town)
    assert properties(town, "id", "review", "area_m2")[:2] == [
        ("change-1", None, pytest.approx(22 * 32 / 4, rel=0.002)),
        ("added-1", "added", pytest.approx(40 * 32 / 4, rel=0.002)),
    ]
    assert codes(town)[224, 260] == summary_of(town)["codes"]["road"]


@pytest.mark.parametrize("suffix", [".gpkg", ".tif"])
def test_a_full_disk_is_told_as_such_and_leaves_the_earlier_file(town, monkeypatch, suffix):
    write, path = Path.write_bytes, town / f"out/changes{suffix}"
    earlier = path.read_bytes()
    monkeypatch.setattr(
        Path, "write_bytes", lambda to, data: write(Path("/dev/full") if to.suffix == suffix else to, data)
    )
    with pytest.raises(OSError, match="No space") as raised:
        publish(town)
    assert (raised.value.errno, path.read_bytes()) == (errno.ENOSPC, earlier)


def test_a_new_model_carries_on_with_the_folders_tiles_whatever_it_prefers(tmp_path, monkeypatch):
    class Finer(TileSized):
        def info(self):
            return super().info().model_copy(update={"ground_resolution": (0.9, 1.1)})

    compare(tmp_path, LAND, BUILT, align=False)
    monkeypatch.setattr("tabcap_cli.jobs.Job.captioner", lambda job: nullcontext(Finer(version=2)))
    arguments = ["raster", tmp_path / "before.tif", tmp_path / "after.tif", "--out", tmp_path / "out"]
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert (done.exit_code, "6 kept from an earlier run" in " ".join(done.output.split())) == (0, True)


def restored(folder):
    for name in ("before.tif", "after.tif"):
        os.utime(folder / name, (1e9, 1e9))
    description = folder / "out/run.json"
    description.write_text(description.read_text().replace("FOLDER", str(folder.resolve())))
    return folder / "before.tif", folder / "after.tif"


def test_a_finished_folder_without_a_store_can_be_reviewed_and_then_carries_on(tmp_path):
    """8a23236 wrote it from the two rasters beside it."""
    with tarfile.open(STORED / "8a23236.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    dates, facts = restored(tmp_path), ("id", "box", "area_m2", "score", "label", "tiles")
    earlier = properties(tmp_path, *facts), codes(tmp_path).tolist(), table(tmp_path / "out", "summary.csv")

    publish(tmp_path)
    assert (properties(tmp_path, *facts), codes(tmp_path).tolist(), table(tmp_path / "out", "summary.csv")) == earlier
    with open_folder(tmp_path / "out") as store:
        pond = Findings(store).get("change-3")
    assert (pond.window, Image.open(tmp_path / "out" / pond.pictures[1]).size) == ((144, 48, 224, 128), (80, 80))

    decide(tmp_path, "change-1", "rejected")
    captioner = DifferenceCaptioner()
    compare(tmp_path, *dates, captioner=captioner, tile=128, align=False)
    assert (properties(tmp_path, *facts), captioner.calls) == (earlier[0][1:], 0)


def test_an_unfinished_folder_without_a_store_keeps_its_rows_and_ids(tmp_path):
    """9af1271 wrote it from the two rasters beside it, and its last two rows were then cut off."""
    shutil.copytree(STORED / "9af1271", tmp_path, dirs_exist_ok=True)
    dates, earlier = restored(tmp_path), rows(tmp_path / "out")
    assert compare(tmp_path, *dates, captioner=DifferenceCaptioner(plain=True), tile=128).reused == 4
    assert properties(tmp_path, "id", "box") == [("change-2", [104, 40, 120, 56]), ("change-3", [280, 176, 304, 200])]
    assert properties(tmp_path, "label")[0] == "an object has appeared"
    facts = ("id", "status", "score", "caption", "window")
    for then, now in zip(earlier, rows(tmp_path / "out"), strict=False):
        assert [now[name] for name in facts] == [then[name] for name in facts]
