"""The main path of each page, in Firefox. The other tests of the pages run in Chromium."""

import numpy as np
import pytest

from difference import LEVEL, DifferenceCaptioner, with_block
from firefox import firefox
from jobs import editing, write_manifest
from rasters import BUILT, LAND, compare
from reviewing import SCENES, reviewing, run_batch
from tabcap import Edit
from tabcap_clients.editor.attention import AttentionEditor
from tabcap_clients.editor.saving import EditFiles


def test_a_report_both_editors_and_the_review_work_in_firefox(tmp_path):
    compare(tmp_path, LAND, with_block(BUILT, (500, 40, 564, 104), level=LEVEL["cyan"]))
    write_manifest(tmp_path, 0)
    pair = tmp_path / "empty.png", tmp_path / "block.png"
    site = AttentionEditor(DifferenceCaptioner(), *pair, EditFiles(None, tmp_path)).site()
    with firefox(tmp_path / "profile") as page, editing(site) as editor:
        page.goto((tmp_path / "out/report.html").as_uri())
        page.click("#facet-category [value=building]")
        page.expect(".totals tbody tr", "building")
        page.press(".map", (0.5, 0.3), (0.25, 0.3))
        assert float(page.evaluate("document.getElementById('swipe').value")) == pytest.approx(25, abs=1)
        page.press(".map", (532 / 640, 72 / 448))
        page.expect(".card:focus", "water")
        page.click(".card:focus .enlarge")
        page.expect("#viewer[open] h2", "water")
        page.evaluate("history.back()")
        page.expect(".card", "building")

        page.goto(editor.url)
        page.expect("#parts li", "on the left")
        page.press("#after .patches", (0.78, 0.1), (0.97, 0.1))
        page.expect("#parts li", "on the right", "on the left")
        page.click("#save")
        page.expect("#saved-message", "edit.json")
        assert np.flatnonzero(Edit.read(tmp_path / "edit.json").after[1]).tolist() == [12, 13, 14, 15]

        page.goto(f"{editor.url}zones")
        for corner in [(0.1, 0.1), (0.9, 0.1), (0.5, 0.8), (0.1, 0.1)]:
            page.press("#frame", corner)
        page.expect("#arguments", "--zone zone-1=0.")
        page.click("#copy")
        page.expect("#copied", "Copied.")

        with reviewing(run_batch(tmp_path / "pairs", scenes={"glare": SCENES["glare"]})) as url:
            page.goto(url)
            page.expect("#title", "a box has appeared")
            page.click("#reject")
            page.expect("#status", "change-1 rejected")
