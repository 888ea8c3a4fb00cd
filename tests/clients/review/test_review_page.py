from PIL import Image
from playwright.sync_api import expect

from difference import ground, with_block
from reviewing import found, reviewing, run_batch, set_aside
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.publishing import publisher_for
from tabcap_clients.review.deciding import Order, decide
from tabcap_clients.review.queue import Queue


def choose(page, pair):
    while f"Pair {pair} ·" not in (facts := page.locator("#facts").inner_text()):
        page.keyboard.press("j")
        expect(page.locator("#facts")).not_to_have_text(facts)


def test_the_keys_give_verdicts_that_a_second_tab_and_the_files_follow(tmp_path, page, browser):
    out, other = run_batch(tmp_path), browser.new_page()
    with reviewing(out, captioner=None) as url:
        other.goto(url)
        page.goto(url)
        expect(page.locator("[data-list=queue] b")).to_have_text("5")
        choose(page, "glare")
        page.keyboard.press("r")
        expect(page.locator("#status")).to_contain_text("rejected. 1 like it set aside")
        expect(other.locator("[data-list=aside] b")).to_have_text("2")
        other.close()

        page.keyboard.press("3")
        expect(page.locator("#note")).to_have_text("rejected")
        choose(page, "glare again")
        expect(page.locator("#note")).to_contain_text("which was rejected")
        page.keyboard.press("a")
        page.keyboard.press("1")
        expect(page.locator("#facts")).to_contain_text("1 of 3")
        choose(page, "person")
        page.keyboard.press("l")
        page.keyboard.type("<b>cat\n")
        page.keyboard.press("r")  # without waiting for the answer
        page.keyboard.press("u")
        expect(page.locator("#status")).to_contain_text("Undone")
        page.keyboard.press("2")
        expect(page.locator("#rows")).to_contain_text("<b>cat has appeared")
    assert set_aside(out) == {"glare": "rejected"}
    assert found(out)["glare again"][0]["review"] == "accepted"
    assert found(out)["person"][0]["object"] == "<b>cat"


def test_painting_adds_what_was_missed_and_it_counts_once_after_any_rerun(tmp_path, page):
    out = run_batch(tmp_path, scenes={"quiet": (None, None)})
    with reviewing(out) as url:
        page.goto(url)
        expect(page.locator("#empty")).to_have_text("Nothing is left to review.")
        page.keyboard.press("m")
        sheet = page.locator(".patches").last
        sheet.locator("i").nth(17).drag_to(sheet.locator("i").nth(20))
        expect(page.locator("#title")).to_contain_text("has appeared")
        page.keyboard.press("l")
        page.keyboard.type("ladder\n")
        expect(page.locator("#status")).to_have_text("Added as added-1.")
    run_batch(tmp_path, overwrite=True)
    (change,) = found(out)["quiet"]
    assert (change["object"], change["review"], change["box"]) == ("ladder", "added", [4, 4, 20, 8])

    Image.fromarray(with_block(ground(64, 64) // 2, (4, 4, 20, 8))).save(tmp_path / "B/quiet.png")
    run_batch(tmp_path)
    assert found(out)["quiet"] == [change]
    assert set_aside(out) == {"quiet": "the same as added-1, which was added"}


def test_the_files_catch_up_with_the_verdicts_of_a_review_that_was_killed(tmp_path):
    out = run_batch(tmp_path)
    with open_folder(out, write=True) as store:
        decide(publisher_for(store), [Order("reject", "far")])
    with reviewing(out):
        pass
    assert set_aside(out) == {"far": "rejected"}


def test_a_tab_cannot_overrule_a_verdict_that_it_has_not_seen(tmp_path, page):
    out = run_batch(tmp_path)
    with reviewing(out) as url:
        order = {"id": found(out)["far"][0]["id"], "seen": ""}
        assert page.request.post(f"{url}decide", data=order | {"action": "reject"}).ok
        refusal = page.request.post(f"{url}decide", data=order | {"action": "accept"})
        assert "meanwhile been rejected" in refusal.json()["error"]["message"]
    assert set_aside(out) == {"far": "rejected"}


def test_the_lists_follow_a_running_job_and_another_review(tmp_path):
    out = run_batch(tmp_path)
    with open_folder(out, write=True) as store, open_folder(out, write=True) as running:
        queue = Queue(publisher_for(store))
        findings = Findings(running)
        (far,) = findings.of_scene("far")
        findings.put(far.model_copy(update={"id": "later"}))
        queue.follow()
        assert "later" in [row["id"] for row in queue.lists()["queue"]]
        decide(publisher_for(running), [Order("reject", far.id)])
        queue.follow()
        assert [row["id"] for row in queue.lists()["aside"]] == [far.id, "later"]
