import shutil

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from difference import CATEGORIES, DifferenceCaptioner
from jobs import BLOCK, table
from reviewing import found, give, run_batch, set_aside
from tabcap import Change, InputError, SetupError
from tabcap.classes import Only
from tabcap_cli.review import review
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.review.examples import examples


@pytest.fixture
def out(tmp_path):
    return run_batch(tmp_path)


def command(*arguments):
    app = typer.Typer()
    app.command()(review)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_a_rejection_sets_aside_the_same_thing_in_the_same_place_and_nothing_else(out):
    (id,) = give(out, ("reject", "glare"))
    assert set_aside(out) == {"glare": "rejected", "glare again": f"like {id}, which was rejected"}
    assert found(out).keys() == {"far", "suitcase", "person"}
    assert {row["id"]: row["status"] for row in table(out)}["glare again"] == "unchanged"


def test_accepting_brings_back_and_undoing_restores_every_result(out):
    untouched = (out / "results.jsonl").read_bytes()
    give(out, ("reject", "glare"), ("accept", "glare again"))
    assert set_aside(out).keys() == {"glare"}
    assert found(out)["glare again"][0]["review"] == "accepted"
    give(out, ("undo", "glare"), ("undo", "glare again"))
    assert (out / "results.jsonl").read_bytes() == untouched
    assert not list((out / "reviewed-images").iterdir())


def test_what_is_like_a_relabelled_thing_takes_its_name_and_category_wherever_it_is(out):
    give(out, ("relabel", "glare", "Van"))
    names = {id: (one["object"], one["category"], one["review"]) for id, (one,) in found(out).items()}
    assert names["glare"] == ("van", "vehicle", "relabelled")
    assert names["far"] == ("van", "vehicle", None)
    assert names["suitcase"] == ("suitcase", "item", None)
    assert {row["id"]: row["caption"] for row in table(out)}["far"] == "a van has appeared"


def test_verdicts_outlive_a_filter_and_a_new_model(tmp_path, out):
    give(out, ("reject", "far"), ("relabel", "suitcase", "pram"))
    run_batch(tmp_path, only=Only(("pram",)))
    assert found(out).keys() == {"suitcase"}
    run_batch(tmp_path, captioner=DifferenceCaptioner(version=2), overwrite=True)
    assert set_aside(out) == {"far": "rejected"}
    assert found(out)["suitcase"][0]["object"] == "pram"


def test_another_job_learns_from_the_verdicts_for_as_long_as_it_is_told_to(tmp_path, out):
    (id,) = give(out, ("reject", "far"))
    later = run_batch(tmp_path, "later", learn_from=[out, out])
    assert set_aside(later) == {"far": f"like {id} of out, which was rejected"}
    assert set_aside(run_batch(tmp_path, "later")) == {}
    with pytest.raises(SetupError, match="not a job's folder"):
        run_batch(tmp_path, "later", learn_from=[tmp_path / "A"])


def test_a_verdict_teaches_and_trains_after_its_finding_and_pictures_are_gone(out):
    (id,) = give(out, ("reject", "glare"))
    with open_folder(out, write=True) as store:
        store.execute("DELETE FROM findings WHERE id = ?", id)
    shutil.rmtree(out / "report-images")
    give(out)
    assert "glare again" in set_aside(out)
    (example,) = examples(out)
    (mark,) = example.marks
    truth = np.zeros((64, 64), bool)
    truth[BLOCK[1] : BLOCK[3], BLOCK[0] : BLOCK[2]] = True
    assert (mark.verdict, mark.event, example.view) == ("rejected", "appeared", "cameras")
    assert (mark.mask == truth).all()
    assert example.after[truth].mean() > 230 > 130 > example.before[truth].mean()
    give(out, ("undo", id))
    assert set_aside(out) == {}


def test_the_command_prints_each_verdict_and_what_follows_it(out):
    lines = command(out, "--reject", "glare", "--relabel", "person=a=b").splitlines()
    assert [line.split("\t")[1:] for line in lines] == [
        ["a box has appeared (item)", "rejected"],
        ["an a=b has appeared (person)", "relabelled"],
        ["a box has appeared (item)", f"like {lines[0].split()[0]}, which was rejected"],
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--reject", "change-99"], 'nothing with the id "change-99"'),
        (["--accept", "far"], "two different verdicts"),
        (["--reject", "quiet"], "has no change"),
        (["--relabel", "glare"], "needs an id and a name"),
        (["--relabel", "glare= "], "1 to 64 printable characters"),
        (["--relabel", "glare=plant:fern"], '"plant" is not one of the categories'),
    ],
)
def test_one_bad_verdict_stores_none(out, arguments, message):
    with pytest.raises(InputError, match=message):
        command(out, "--reject", "far", *arguments)
    give(out)
    assert set_aside(out) == {}


@pytest.mark.parametrize(
    ("text", "category", "event", "caption"),
    [
        ("water", "water", "disappeared", "water has become bare ground"),
        ("bare ground", "bare ground", "appeared", "vegetation has become bare ground"),
        ("Farm shed has appeared", "building", "appeared", "vegetation has become a Farm shed"),
        ("hop garden", "vegetation", "disappeared", "a hop garden has become bare ground"),
        ("other: landfill appeared", "other", "appeared", "vegetation has become a landfill"),
    ],
)
def test_a_name_on_land_sets_what_it_implies_and_the_caption_follows(text, category, event, caption):
    names = {"category": "vegetation", "object": "forest", "before_object": "vegetation", "after_object": "bare ground"}
    change = Change(caption="", box=BLOCK, score=1, event="disappeared", **names)
    name = Name.read(text, change, CATEGORIES, "land")
    assert Name.read(name.text("land"), change, CATEGORIES, "land") == name
    renamed = name.given_to(change, "land")
    assert (renamed.category, renamed.event, renamed.caption) == (category, event, caption)


def ids(out):
    return {pair: changes[0]["id"] for pair, changes in found(out).items()}


def test_a_verdict_stays_with_files_that_were_copied_and_not_with_another_thing_in_their_place(out):
    (id,) = give(out, ("reject", "glare"))
    images = out.parent / "B"
    (images / "glare.png").write_bytes((images / "glare.png").read_bytes())
    assert set_aside(run_batch(out.parent))["glare"] == "rejected"
    shutil.copy(images / "person.png", images / "glare.png")
    assert ids(run_batch(out.parent))["glare"] != id


def test_changes_keep_their_ids_when_the_store_is_lost(out):
    give(out, ("reject", "far"))
    earlier = ids(out)
    (out / "job.sqlite").unlink()
    assert ids(run_batch(out.parent)) == earlier


def test_a_stopped_batch_can_be_reviewed(out):
    def stop(row):
        if row.id == "person":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_batch(out.parent, "stopped", on_row=stop)
    command(out.parent / "stopped", "--reject", "far")
    assert set_aside(out.parent / "stopped") == {"far": "rejected"}


def test_a_wrong_folder_to_learn_from_is_refused_before_anything_is_discarded(out):
    with pytest.raises(SetupError, match="not a job's folder"):
        run_batch(out.parent, overwrite=True, learn_from=[out.parent / "A"])
    run_batch(out.parent, captioner=(captioner := DifferenceCaptioner()))
    assert captioner.calls == 0
