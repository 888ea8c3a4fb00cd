"""What a verdict on one finding does to another, on findings whose traits are set one by one."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabcap import Change
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.judging import Judge
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.jobs.store import Store
from tabcap_clients.jobs.verdicts import Verdict, Verdicts

SPOT, GREY, SHADED = (100, 100, 140, 140), [5.0] * 3, [4.3] * 3


def thing(id="new", cosine=1.0, box=SPOT, colour=SHADED, category="item", event="appeared"):
    """`cosine` is its look's with that of the plain one."""
    look, absent = [cosine, (1 - cosine**2) ** 0.5], [0, 0]
    comes = event == "appeared"
    embedding, spectrum = (absent + look, GREY + colour) if comes else (look + absent, colour + GREY)
    fields = {"event": event, "category": category, "object": category, "embedding": embedding}
    return Finding(id=id, change=Change(caption="", box=box, score=0.9, **fields), spectrum=spectrum)


def judge_after(*verdicts, view="cameras"):
    store = Store(Path(), "")
    for decision, finding in verdicts:
        Verdicts(store).put(Verdict(decision=decision, finding=finding, name=Name.of(finding.change), view=view))
    judge = Judge(store)
    judge.view = view
    return judge


@pytest.mark.parametrize(
    ("finding", "is_set_aside"),
    [
        pytest.param(thing(cosine=0.85, box=(110, 100, 155, 140)), True, id="the shadow again"),
        pytest.param(thing(cosine=0.85, event="disappeared"), True, id="the shadow going"),
        pytest.param(thing(cosine=0.7), False, id="a grey bag on its spot"),
        pytest.param(thing(colour=[5.2, 3.8, 3.8]), False, id="a red bag that looks like it"),
        pytest.param(thing(box=(300, 100, 340, 140)), False, id="its double elsewhere"),
        pytest.param(thing(box=(115, 115, 125, 125)), False, id="its double at a sixteenth of the size"),
        pytest.param(thing(category="person"), False, id="a person who looks like it"),
    ],
)
def test_after_a_rejected_shadow(finding, is_set_aside):
    assert bool(judge_after(("rejected", thing("shadow")))(finding).reason) == is_set_aside


def test_what_is_more_like_an_accepted_thing_than_a_rejected_one_stays():
    judge = judge_after(("rejected", thing("shadow")), ("accepted", thing("bag", cosine=0.8)))
    assert not judge(thing(cosine=0.85)).reason
    assert judge(thing(cosine=0.99)).reason


def test_a_rejected_figure_hides_only_its_double_on_its_very_spot():
    judge = judge_after(("rejected", thing("poster", category="person")))
    assert judge(thing(cosine=0.95, category="person")).reason
    assert not judge(thing(cosine=0.85, category="person")).reason
    assert not judge(thing(box=(120, 100, 160, 140), category="person")).reason


def polygon(id, infrared):
    change = Change(caption="", box=SPOT, score=0.6)
    return Finding(id=id, change=change, spectrum=[-2, -2, -2, -1, -2, -2, -2, infrared])


def test_rejected_spectra_count_together_but_only_against_accepted_ones():
    harvests = [("rejected", polygon(f"harvest {number}", -2 + number / 50)) for number in range(3)]
    harvest, roof = polygon("harvest", -2.28), polygon("roof", -0.5)
    assert not judge_after(*harvests, view="land")(harvest).reason
    judge = judge_after(*harvests, ("accepted", polygon("shed", -0.3)), view="land")
    assert judge(harvest).reason == "like harvest 0, which was rejected"
    assert not judge(roof).reason


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from(["cameras", "land"]))
def test_findings_are_judged_alike_alone_and_together(seed, view):
    random = np.random.default_rng(seed)
    things = [thing(str(n), random.uniform(0.5, 1), colour=random.normal(4, 0.1, 3).tolist()) for n in range(12)]
    things += [Finding(id="gap"), things[0].model_copy(update={"id": "pale", "spectrum": None})]
    judge = judge_after(*zip(random.choice(["accepted", "rejected"], 5), things, strict=False), view=view)
    assert judge.all(things, list(map(judge.traits, things))) == list(map(judge, things))
