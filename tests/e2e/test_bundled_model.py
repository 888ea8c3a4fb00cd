"""The bundled model as a user first meets it: exported by default, on real photographs."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import needs
from jobs import rows, table, write_raster
from tabcap import Edit
from tabcap.bundled import example_pairs
from tabcap.images import read_image
from tabcap_cli.connection import open_captioner
from tabcap_clients.jobs.boxes import iou

EXAMPLES = example_pairs()
NO_CHANGE = "there is no change"


def plain(caption):
    """Whether the colour of a coat is sure enough to be told of differs between processors."""
    return re.sub(r" in (black|blue|grey|red)\b", "", caption)


def tabcap(*arguments):
    done = subprocess.run([sys.executable, "-m", "tabcap_cli", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TABCAP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def captioner():
    with open_captioner(None, None) as opened:
        yield opened


def test_the_demo_captions_the_examples_through_triton(tmp_path):
    done = tabcap("demo", "--out", tmp_path)
    captions = {name: caption for name, _, caption in (line.split(None, 2) for line in done.stdout.splitlines())}
    assert plain(captions["arrival"]) == "a person has appeared on the right"
    assert plain(captions["departure"]).startswith("two people have disappeared")
    assert captions["quiet"] == captions["arrival-zeroed"] == NO_CHANGE
    assert "over gRPC" in done.stderr
    assert all(Image.open(tmp_path / f"{name}.png").width > 640 for name in captions)


def test_swapping_the_images_swaps_the_event(captioner):
    assert plain(captioner.caption(*EXAMPLES["arrival"][::-1]).caption) == "a person has disappeared on the right"


@pytest.mark.parametrize("nuisance", ["same", "recompressed", "relit", "shifted"])
def test_a_nuisance_is_no_change(captioner, nuisance):
    pixels, stream = read_image(EXAMPLES["departure"][0]), io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=35)
    after = {
        "same": pixels[:-3, :-3],
        "recompressed": read_image(stream.getvalue())[:-3, :-3],
        "relit": (pixels[:-3, :-3] * [0.7, 0.66, 0.6]).astype(np.uint8),
        "shifted": pixels[3:, 3:],
    }
    result = captioner.caption(pixels[:-3, :-3], after[nuisance])
    assert (result.changed, result.caption, result.changes) == (False, NO_CHANGE, [])


def test_focus_and_ignore_choose_among_two_changes(captioner):
    """A person leaves the left half of a wide view as another enters the right."""
    empty, occupied = (read_image(path)[:, 160:] for path in EXAMPLES["arrival"])
    pair = np.hstack([occupied[:, ::-1], empty]), np.hstack([empty[:, ::-1], occupied])
    left, right, lawn = (0, 0, 160, 240), (160, 0, 320, 240), (0, 200, 320, 240)
    assert plain(captioner.caption(*pair, edit=Edit(focus=[left])).caption) == "a person has disappeared on the left"
    assert plain(captioner.caption(*pair, edit=Edit(ignore=[left])).caption) == "a person has appeared on the right"
    assert captioner.caption(*pair, edit=Edit(ignore=[left, right])).caption == NO_CHANGE
    assert captioner.caption(*pair, edit=Edit(focus=[lawn])).caption == NO_CHANGE


def test_ignoring_the_box_of_a_change_silences_it(captioner):
    (change,) = captioner.caption(*EXAMPLES["arrival"]).changes
    assert not captioner.caption(*EXAMPLES["arrival"], edit=Edit(ignore=[change.box])).changed


def test_unrelated_photographs_carry_a_warning(captioner):
    aerial = needs.shared("data/odd-pair/before.png")
    assert "unfamiliar_pair" in [notice.code for notice in captioner.caption(EXAMPLES["quiet"][0], aerial).warnings]
    assert captioner.caption(*EXAMPLES["arrival"]).warnings == []


@pytest.mark.parametrize(
    ("pairs", "floors"),
    [
        ("test-cameras", {"balanced_accuracy": 91, "object_and_event": 82, "box_iou": 94, "pixel_f1": 86}),
        ("test-land", {"balanced_accuracy": 90, "object_and_event": 87, "both_covers": 84, "pixel_f1": 78}),
        ("test --domain camera", {"balanced_accuracy": 98, "object_and_event": 95, "box_recall": 95, "pixel_f1": 81}),
        ("test --domain aerial --only building", {"balanced_accuracy": 95, "object_and_event": 96, "pixel_f1": 84}),
    ],
)
def test_accuracy_on_the_real_test_pairs(pairs, floors):
    """Each floor is about two pairs below the model card's figure: int8 rounds differently on other processors."""
    folder, *options = pairs.split()
    labels = needs.shared(f"data/{folder}/pairs.csv")
    figures = json.loads(tabcap("evaluate", labels, *options, "--json").stdout)["overall"]
    assert {name: figures[name]["value"] for name, floor in floors.items() if figures[name]["value"] < floor} == {}
    assert figures["zeroed_says_no_change"]["value"] == 100


def test_a_thing_takes_the_callers_name_for_it_or_none(captioner):
    def named(*classes):
        (change,) = captioner.caption(*EXAMPLES["arrival"], classes=classes).changes
        return change.category, change.object

    assert named("forklift", "pedestrian", "pallet") == ("person", "pedestrian")
    assert named("forklift", "pallet") == ("person", "an object")


def camera_events(video, out, *options):
    tabcap("camera", video, "--out", out, *options)
    return rows(out, "events.jsonl")


@pytest.mark.parametrize("clip", ["lobby.mp4", "tunnel.mp4"])
def test_through_camera_what_comes_to_rest_is_told_once_in_its_place_and_time(tmp_path, clip):
    folder = needs.shared("data/test-cameras/clips")
    (listed,) = (row for row in table(folder, "events.csv") if row["clip"] == clip)
    (told,) = (one for one in camera_events(folder / clip, tmp_path, "--dwell", 10) if one["event"] != "passed")
    assert (told["event"], told["category"]) == (listed["event"], listed["category"])
    assert float(listed["start_s"]) - 5 <= told["start"] <= float(listed["end_s"]) + 5
    assert iou(told["box"], tuple(map(int, listed["box"].split()))) > 0.5


def test_through_camera_a_busy_path_is_people_who_pass(tmp_path):
    told = camera_events(needs.shared("data/video/vtest.avi"), tmp_path)
    assert {(one["event"], one["category"]) for one in told} == {("passed", "person")}
    assert 15 <= len(told) <= 24  # its published tracks have 19 people


def test_raster_outlines_a_new_street_of_houses_and_leaves_the_woods_alone(tmp_path):
    """The left of this part of the suburb was built on. Its right third stayed woodland, but for a dig."""
    scene, out = needs.shared("data/rasters/suburb"), tmp_path / "out"
    dates = [
        write_raster(tmp_path / name, read_image(scene / name)[320:768, 448:896])
        for name in ("before.tif", "after.tif")
    ]
    tabcap("raster", *dates, "--out", out, "--no-align")
    found = [feature["properties"] for feature in json.loads((out / "changes.geojson").read_text())["features"]]
    found = [one for one in found if one["box"][1] < 375]  # the dig has grassed over, which may be told of
    houses = [one for one in found if (one["category"], one["event"]) == ("building", "appeared")]
    assert len(houses) >= max(6, 0.8 * len(found))
    assert 150 < np.median([one["area_m2"] for one in houses]) < 600
    assert max(one["box"][2] for one in found) < 300
    assert "4 kept from an earlier run" in tabcap("raster", *dates, "--out", out).stderr, "it goes on as it began"
