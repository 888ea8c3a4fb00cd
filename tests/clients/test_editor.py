import http.client
import re
import threading

import pytest
from playwright.sync_api import expect

from difference import DifferenceCaptioner
from jobs import write_manifest
from tabcap import Edit
from tabcap_clients import caption_pairs, read_pairs
from tabcap_clients.editor.server import Editor

OWN_ANSWER = "a box has appeared on the left"


@pytest.fixture
def editor(tmp_path, request):
    write_manifest(tmp_path, 0)
    images, start = (tmp_path / "empty.png", tmp_path / "block.png"), getattr(request, "param", None)
    with Editor(DifferenceCaptioner(), *images, tmp_path / "edit.json", edit=start) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def patch(page, side, row, column):
    return page.locator(f"#{side} .patches i").nth(16 * row + column)


def test_zeroing_painting_undoing_and_resetting_change_the_caption(page, editor):
    page.goto(editor.url)
    caption = page.locator("#caption")
    expect(caption).to_have_text(OWN_ANSWER)
    page.click("#after .zero")
    expect(caption).to_have_text("there is no change")
    patch(page, "before", 2, 14).click()
    expect(caption).to_have_text(re.compile("has disappeared on the right"))
    page.click("#undo")
    expect(caption).to_have_text("there is no change")
    page.click("#reset")
    expect(caption).to_have_text(OWN_ANSWER)


def test_a_painted_edit_gives_the_same_answer_from_a_manifest(page, editor, tmp_path):
    page.goto(editor.url)
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)
    page.click("#zero")
    expect(page.locator("#caption")).to_have_text("there is no change")
    patch(page, "after", 1, 12).hover()
    page.mouse.down()
    patch(page, "after", 1, 15).hover()  # in one jump, as a quick hand moves
    page.mouse.up()
    page.click("#save")
    expect(page.locator("#command")).to_contain_text(f"--edit {tmp_path / 'edit.json'}")
    (tmp_path / "pairs.csv").write_text("before,after,edit\nempty.png,block.png,edit.json\n")
    (result,) = caption_pairs(DifferenceCaptioner(), read_pairs(tmp_path / "pairs.csv"))
    assert [change.box for change in result.changes] == [(48, 4, 64, 8)]
    expect(page.locator("#caption")).to_have_text(result.caption)


@pytest.mark.parametrize("editor", [Edit(ignore=((16, 32, 32, 48),))], indirect=True)
def test_a_loaded_edit_shows_its_hidden_patches_and_they_can_be_shown_again(page, editor):
    page.goto(editor.url)
    expect(page.locator("#caption")).to_have_text("there is no change")
    expect(page.locator("#after .masked")).to_have_count(16)
    page.click("[data-tool=hide]")
    patch(page, "after", 9, 5).click()
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({}, '{"zero": true}', 200),
        ({"Host": "elsewhere.invalid"}, "{}", 403),
        ({"Origin": "http://elsewhere.invalid"}, "{}", 403),
        ({"Content-Type": "text/plain"}, "{}", 400),
        ({}, '{"zeros": true}', 400),
    ],
)
def test_only_a_sound_edit_from_the_editors_own_page_is_saved(editor, tmp_path, headers, body, status):
    connection = http.client.HTTPConnection(*editor.server_address)
    connection.request("POST", "/save", body, {"Content-Type": "application/json"} | headers)
    assert (connection.getresponse().status, (tmp_path / "edit.json").exists()) == (status, status == 200)
    connection.close()
