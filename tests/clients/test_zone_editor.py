import shlex

import pytest
from PIL import Image
from playwright.sync_api import expect

from difference import ground
from jobs import editing
from tabcap_clients.editor.zones import zones_site
from tabcap_clients.jobs.cameras.scene.areas import read_zones

BOX = "0.4,0.4,0.6,0.4,0.6,0.6,0.4,0.6"


@pytest.fixture
def zones(page, tmp_path):
    Image.fromarray(ground(200, 400)).save(tmp_path / "gate.png")
    with editing(zones_site(tmp_path / "gate.png")) as editor:
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.goto(editor.url)
        yield page


def click(page, *corners):
    frame = page.locator("#frame").bounding_box()
    for x, y in corners:
        page.mouse.click(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"])


def test_a_zone_is_copied_only_when_finished_and_the_camera_reads_it_as_drawn(zones):
    click(zones, (0.1, 0.1), (0.9, 0.1), (0.5, 0.8))
    zones.click("#copy")
    expect(zones.locator("#copied")).to_contain_text("Not copied: a shape is unfinished")
    zones.click("#finish")
    zones.keyboard.type("front door")
    zones.click("#copy")
    expect(zones.locator("#copied")).to_have_text("Copied.")
    _, zone = shlex.split(zones.evaluate("navigator.clipboard.readText()"))
    ((name, corners),) = read_zones([zone], (400, 200)).polygons
    assert name == "front door"
    assert list(map(list, corners)) == [pytest.approx(corner, abs=1) for corner in ([40, 20], [360, 20], [200, 160])]


def test_a_typed_corner_beyond_the_frame_is_marked_and_never_copied(zones):
    zones.click("#add")
    for typed in ("0.2,0.2,1.2,0.2,0.5,0.9", "0,0,1.5,1", "10,10,500,10,10,90", "-0.1,0,0.5,0.5", "0.2,0.2,300,0.9"):
        zones.fill(".corners", typed)
        expect(zones.locator(".fault").last).to_contain_text("beyond the frame")
        expect(zones.locator("#arguments")).to_have_text(f"--zone zone-1={BOX}")
    zones.click("#copy")
    expect(zones.locator("#copied")).to_contain_text("Not copied")
    zones.fill(".corners", "0,0,400,0,200,100")
    expect(zones.locator("#arguments")).to_have_text("--zone zone-1=0,0,1,0,0.5,0.5")


def test_undo_takes_back_one_change_of_shape_and_leaves_the_names(zones):
    zones.click("#add")
    zones.click("#add")
    zones.locator(".corners").first.fill("0,0,1,0,1,1")
    zones.locator(".name").first.fill("gate")
    zones.click("#undo")
    expect(zones.locator("#arguments")).to_have_text(f"--zone gate={BOX} --zone zone-2={BOX}")
    zones.click("#undo")
    zones.reload()
    expect(zones.locator("#arguments")).to_have_text(f"--zone gate={BOX}")
