import http.client
import io
import re
import threading
from contextlib import ExitStack, closing

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from difference import DifferenceCaptioner, ground, with_block
from jobs import BLOCK, editing, write_manifest
from tabcap import Edit
from tabcap.results import Alignment, Notice
from tabcap.wire import unpack_pixels
from tabcap_clients import caption_pairs, read_pairs
from tabcap_clients.editor.attention import AttentionEditor
from tabcap_clients.editor.saving import EditFiles
from tabcap_clients.editor.server import Site

OWN_ANSWER = "a box has appeared on the left"
NO_CHANGE = "there is no change"


@pytest.fixture
def start(tmp_path):
    """Starts an editor on the pair in which a block appears."""
    write_manifest(tmp_path, 0)

    def start(file=None, images=("empty.png", "block.png"), port=0, captioner=None, **options):
        paths, files = (tmp_path / name for name in images), EditFiles(file and tmp_path / file, tmp_path)
        site = AttentionEditor(captioner or DifferenceCaptioner(), *paths, files, **options).site()
        return editors.enter_context(editing(site, port))

    with ExitStack() as editors:
        yield start


@pytest.fixture
def editor(start):
    return start()


def stop(editor):
    editor.shutdown()
    editor.server_close()


def opened(page, editor, caption=OWN_ANSWER):
    page.goto(editor.url)
    expect(page.locator("#caption")).to_have_text(caption)
    return page


def save(page, message):
    page.click("#save")
    expect(page.locator("#saved")).to_be_in_viewport()
    expect(page.locator("#saved-message")).to_have_text(re.compile(message))


def hidden_in(path):
    return np.argwhere(~np.array(Edit.read(path).visible)).tolist()


def hide(page, row, column):
    page.click("[data-tool=hide]")
    patch(page, "after", row, column).click()


def patch(page, side, row, column):
    return page.locator(f"#{side} .patches i").nth(16 * row + column)


def test_zeroing_painting_undoing_and_resetting_change_the_caption(page, editor):
    page.goto(editor.url)
    caption = page.locator("#caption")
    expect(caption).to_have_text(OWN_ANSWER)
    page.click("#after .zero")
    expect(caption).to_have_text(NO_CHANGE)
    patch(page, "before", 2, 14).click()
    expect(caption).to_have_text(re.compile("has disappeared on the right"))
    page.click("#undo")
    expect(caption).to_have_text(NO_CHANGE)
    page.click("#reset")
    expect(caption).to_have_text(OWN_ANSWER)


def test_a_painted_edit_gives_the_same_answer_from_a_manifest(page, editor, tmp_path):
    page.goto(editor.url)
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)
    page.click("#zero")
    expect(page.locator("#caption")).to_have_text(NO_CHANGE)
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


def test_a_loaded_edit_shows_its_hidden_patches_and_keeps_its_boxes_until_they_are_touched(page, start, tmp_path):
    Edit(ignore=(BLOCK,)).write(tmp_path / "mine.json")
    opened(page, start("mine.json"), NO_CHANGE)
    expect(page.locator("#after .masked")).to_have_count(16)
    page.click("#before .zero")
    save(page, "mine.json, in place of the earlier edit")
    assert Edit.read(tmp_path / "mine.json").ignore == (BLOCK,)
    hide(page, 9, 5)
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)
    save(page, "in place of")
    assert (Edit.read(tmp_path / "mine.json").ignore, len(hidden_in(tmp_path / "mine.json"))) == ((), 15)


def test_a_saved_edit_is_shown_after_a_reload_and_a_stale_tab_does_not_overwrite_it(page, browser, editor, tmp_path):
    hide(opened(page, editor), 0, 0)
    expect(page.locator("#status")).to_have_text("Not saved")
    save(page, r"a new file, .*edit\.json\.$")
    page.reload()
    expect(page.locator("#status")).to_have_text("Saved in edit.json")
    with browser.new_page() as second:
        hide(opened(second, editor), 0, 1)
        save(second, "in place of the earlier edit")
    hide(page, 0, 2)
    save(page, r"edit-2\.json.* saved by another tab")
    assert [hidden_in(tmp_path / name) for name in ("edit.json", "edit-2.json")] == [[[0, 0], [0, 1]], [[0, 0], [0, 2]]]


@pytest.mark.parametrize("file", [None, "edit.json"])
def test_two_editors_in_one_folder_save_two_edits(start, tmp_path, file):
    first, second = start(file), start(file)
    for editor, edit in ((first, Edit(zero=True)), (second, Edit(ignore=(BLOCK,)))):
        assert post(editor, edit.model_dump_json(), path="/save?revision=") == 200
    assert [Edit.read(tmp_path / name) for name in ("edit.json", "edit-2.json")] == [
        Edit(zero=True),
        Edit(ignore=(BLOCK,)),
    ]


def test_hiding_takes_patches_out_of_a_painted_map(page, editor):
    opened(page, editor).click("#zero")
    expect(page.locator("#caption")).to_have_text(NO_CHANGE)
    for column in (1, 14):
        patch(page, "after", 2, column).click()
    expect(page.locator("#after .box")).to_have_count(2)
    hide(page, 2, 1)
    expect(page.locator("#caption")).to_have_text(re.compile("on the right"))
    expect(page.locator("#score")).to_have_text("1.00")
    patch(page, "after", 2, 14).click()
    expect(page.locator("#caption")).to_have_text(NO_CHANGE)


def test_a_stopped_editor_is_noticed_and_loses_nothing(page, start, editor, tmp_path):
    page.set_viewport_size({"width": 390, "height": 600})
    opened(page, editor)
    stop(editor)
    hide(page, 5, 5)
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)
    expect(page.locator("#caption")).to_have_text("No answer for this edit")
    expect(page.locator(".box")).to_have_count(0)
    with page.expect_download() as download:
        page.click("#download")
    assert hidden_in(download.value.path()) == [[5, 5]]
    page.click("#save")
    expect(page.locator("#problem")).to_contain_text("The edit is not saved")

    start(port=editor.server_port)
    page.click("#retry")
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)
    expect(page.locator("#problem")).to_be_hidden()
    assert hidden_in(tmp_path / "edit.json") == [[5, 5]]


def test_painting_keeps_a_change_that_is_faint_beside_the_strongest(page, start, tmp_path):
    class Uneven(DifferenceCaptioner):
        def caption(self, *images, **options):
            result = super().caption(*images, **options)
            result.attention.after = (np.array(result.attention.after) * ([1.9] * 8 + [0.02] * 8)).tolist()
            return result

    Image.fromarray(with_block(ground(64, 64), BLOCK, (48, 8, 56, 16))).save(tmp_path / "two.png")
    model = Uneven()
    opened(page, start(images=("empty.png", "two.png"), captioner=model), re.compile("has appeared"))
    patch(page, "after", 15, 15).click()
    save(page, "a new file")
    result = model.caption(tmp_path / "empty.png", tmp_path / "two.png", edit=Edit.read(tmp_path / "edit.json"))
    assert {change.box for change in result.changes} == {BLOCK, (48, 8, 56, 16), (60, 60, 64, 64)}


def test_a_page_updates_its_own_file_after_the_editor_is_started_again(page, start, editor, tmp_path):
    hide(opened(page, editor), 0, 0)
    save(page, "a new file")
    stop(editor)
    hide(page, 0, 1)
    expect(page.locator("#problem")).to_contain_text(f"--port {editor.server_port}")
    start(port=editor.server_port)
    save(page, "edit.json, in place of the earlier edit")
    assert [hidden_in(path) for path in tmp_path.glob("edit*")] == [[[0, 0], [0, 1]]]


def test_a_reloaded_tab_keeps_its_own_edit_and_file(page, browser, editor, tmp_path):
    with browser.new_page() as second:
        opened(second, editor)
        hide(opened(page, editor), 0, 0)
        save(page, r"edit\.json")
        hide(second, 0, 1)
        save(second, r"edit-2\.json")
    page.reload()
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)
    hide(page, 0, 2)
    save(page, "edit.json, in place of")
    assert [hidden_in(tmp_path / name) for name in ("edit.json", "edit-2.json")] == [[[0, 0], [0, 2]], [[0, 1]]]

    Edit(zero=True).write(tmp_path / "edit.json")
    page.reload()
    expect(page.locator("#notice")).to_contain_text("edit.json was changed by another tab or program")
    expect(page.locator("#after .masked")).to_have_count(2)
    save(page, r"edit-3\.json")


def test_an_editor_that_hangs_is_noticed_and_the_page_carries_on_afterwards(page, start):
    running = threading.Event()

    class Suspended(DifferenceCaptioner):
        def caption(self, *images, **options):
            running.wait()
            return super().caption(*images, **options)

    running.set()
    page.clock.install()
    opened(page, start(captioner=Suspended()))
    running.clear()
    try:
        hide(page, 5, 5)
        page.clock.fast_forward(5000)
        expect(page.locator("#problem")).to_contain_text("not answering")
        expect(page.locator("#caption")).to_have_text("No answer for this edit")
        expect(page.locator("#download")).to_be_visible()
    finally:
        running.set()
    expect(page.locator("#caption")).to_have_text(OWN_ANSWER)
    expect(page.locator("#problem")).to_be_hidden()


def test_an_edit_of_another_pair_is_loaded_with_a_warning_and_is_not_replaced(page, start, tmp_path):
    hide(opened(page, start("mine.json")), 0, 0)
    save(page, "a new file")
    opened(page, start("mine.json"))
    expect(page.locator("#notice")).to_be_hidden()
    opened(page, start("mine.json", images=("block.png", "empty.png")), re.compile("disappeared"))
    expect(page.locator("#notice")).to_contain_text("made for another pair of images, empty.png and block.png")
    save(page, r"mine-2\.json, since mine\.json holds another edit")


def test_the_before_image_is_shown_as_the_model_aligned_it(page, start):
    class Shifting(DifferenceCaptioner):
        def caption(self, *images, **options):
            shift = Alignment(matrix=[[1, 0, 32], [0, 1, 0], [0, 0, 1]], overlap=0.5)
            return super().caption(*images, **options).model_copy(update={"alignment": shift})

    opened(page, start(images=("block.png", "empty.png"), captioner=Shifting()), re.compile("disappeared"))
    expect(page.locator("#alignment")).to_have_text("Aligned to the after image; 50% is in both")
    shown = page.request.get(page.locator("#before img").evaluate("(image) => image.src")).body()
    white = np.asarray(Image.open(io.BytesIO(shown)).convert("L")) > 200
    assert Image.fromarray(white).getbbox() == (BLOCK[0] + 32, BLOCK[1], BLOCK[2] + 32, BLOCK[3])


def test_a_pair_that_cannot_be_aligned_is_marked_and_the_options_reach_the_model_and_the_command(page, start):
    class Askew(DifferenceCaptioner):
        def caption(self, *images, **options):
            warnings = [Notice(code="not_aligned", message="the views differ")]
            return super().caption(*images, **options).model_copy(update={"warnings": warnings})

    model = Askew()
    opened(page, start(captioner=model, view="cameras", align=False))
    expect(page.locator("#alignment")).to_contain_text("Not aligned")
    assert (model.view, model.align) == ("cameras", False)
    page.click("#zero")
    expect(page.locator("#caption")).to_have_text(NO_CHANGE)
    save(page, "a new file")
    expect(page.locator("#command")).to_contain_text("--view cameras --no-align")


def test_a_tab_from_another_pair_is_refused(page, start, editor, tmp_path):
    opened(page, editor)
    stop(editor)
    start(images=("block.png", "empty.png"), port=editor.server_port)
    page.click("#zero")
    expect(page.locator("#problem")).to_contain_text("no caption: this page is from an earlier editor")
    page.click("#save")
    expect(page.locator("#problem")).to_contain_text("not saved: this page is from an earlier editor")
    assert not (tmp_path / "edit.json").exists()


def test_the_pictures_stay_still_whatever_the_captions_length(page, start):
    class Wordy(DifferenceCaptioner):
        def caption(self, *images, **options):
            result = super().caption(*images, **options)
            wordy = {"caption": "and so on " * 30, "warnings": [Notice(code="long", message="a warning")]}
            return result.model_copy(update=wordy if result.changed else {})

    page.set_viewport_size({"width": 700, "height": 500})
    opened(page, start(captioner=Wordy()), re.compile("and so on"))
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    place = page.locator("#after .frame").bounding_box()
    page.dispatch_event("#zero", "click")
    expect(page.locator("#caption")).to_have_text(NO_CHANGE)
    assert page.locator("#after .frame").bounding_box() == place


def test_classes_rename_the_change_and_go_into_the_command(page, start, editor):
    opened(page, editor)
    expect(page.locator("#after .box b")).to_have_text("box")
    expect(page.locator("#parts .chip")).to_have_text("item")
    page.fill("#classes", "fork lift, pallet")
    page.press("#classes", "Enter")
    expect(page.locator("#caption")).to_have_text("an object has appeared on the left")
    hide(page, 0, 0)
    save(page, "a new file")
    expect(page.locator("#command")).to_contain_text("--classes 'fork lift,pallet'")
    opened(page, start(captioner=DifferenceCaptioner(plain=True)), "an object has appeared on the left")
    expect(page.locator("#classes")).to_have_count(0)


def test_a_stroke_sends_no_more_pixels_than_the_model_can_use(start, tmp_path):
    class Measuring(DifferenceCaptioner):
        def caption(self, before, after, **options):
            self.sent = [unpack_pixels(image)[0].shape for image in (before, after)]
            return super().caption(before, after, **options)

    for name, boxes in (("a.png", ()), ("b.png", [(160, 240, 320, 360)])):
        Image.fromarray(with_block(ground(480, 640), *boxes)).save(tmp_path / name)
    answer = start(images=("a.png", "b.png"), captioner=(model := Measuring())).site.actions["/caption"](b"{}", {})
    assert model.sent == [(128, 128, 3)] * 2 and answer["size"] == [640, 480]
    assert answer["changes"][0]["box"] == pytest.approx([160, 240, 320, 360], abs=6)


def test_a_file_that_cannot_be_written_is_named(page, start):
    opened(page, start("empty.png/edit.json")).click("#zero")
    page.click("#save")
    expect(page.locator("#problem")).to_contain_text(re.compile("not saved: .*edit.json cannot be written"))
    expect(page.locator("#status")).to_have_text("Not saved")


def post(editor, body, headers=None, path="/save"):
    with closing(http.client.HTTPConnection(*editor.server_address)) as connection:
        connection.request("POST", path, body, {"Content-Type": "application/json"} | (headers or {}))
        return connection.getresponse().status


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
    assert (post(editor, body, headers), (tmp_path / "edit.json").exists()) == (status, status == 200)


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ("bytes=2-4", (206, "bytes 2-4/10", b"234")),
        ("bytes=7-", (206, "bytes 7-9/10", b"789")),
        ("bytes=10-", (416, "bytes */10", b"")),
        ("bytes=0-1,4-5", (200, None, b"0123456789")),
    ],
)
def test_a_range_of_a_file_is_served(asked, answer):
    with (
        editing(Site({"/clip": lambda _: ("video/mp4", b"0123456789")})) as server,
        closing(http.client.HTTPConnection(*server.server_address)) as connection,
    ):
        connection.request("GET", "/clip", headers={"Range": asked})
        response = connection.getresponse()
        assert (response.status, response.getheader("Content-Range"), response.read()) == answer
