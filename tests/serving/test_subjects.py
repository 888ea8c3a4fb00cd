"""What a caption tells of. The decoder learns to write `slotted`, which stands in for it here."""

import numpy as np
import pytest

from tabcap.spec import Category, OutlinerSpec
from tabcap_serving.families.outliner.subjects import Subjects, Told
from tabcap_serving.families.outliner.vocabulary import Names
from tabcap_training.data.wording import slotted


def told(box, category, noun=None, event="appeared", colour=None, other=None):
    cells = np.zeros((90, 90), bool)
    cells[box[1] : box[3], box[0] : box[2]] = True
    before, after = (category, other) if event == "disappeared" else (other, category)
    fields = {"category": category, "object": noun or category, "before_object": before, "after_object": after}
    return Told(Names(event=event, object_score=1, colour=colour, **fields), cells)


def words(subject):
    return " ".join(subject.slots.get(word, word) for word in slotted(subject.findings).split())


def caption(*changes, land=False, detailed=True):
    sizes = OutlinerSpec(categories=(Category(name="person", view="cameras"),), detailed=detailed)
    return ". ".join(map(words, Subjects(list(changes), land, sizes).of_pair(list(changes))))


HOUSES = [told((x, 2, x + 8, 10), "building", other="bare ground") for x in (60, 70, 80)]
PERSON = told((70, 40, 76, 55), "person", colour="blue")
BAG = told((5, 40, 15, 50), "item", "backpack", colour="black")
VAN = told((35, 35, 68, 55), "vehicle", "van", colour="white")


def test_things_are_counted_and_a_second_kind_shares_their_clause():
    road, puddle = told((60, 12, 90, 16), "road", other="bare ground"), told((0, 80, 3, 83), "water", other="field")
    said = "three buildings and a road have appeared in place of bare ground in the top right"
    assert caption(*HOUSES, road, puddle, land=True) == said


def test_one_former_cover_is_not_claimed_for_two_kinds_that_had_different_ones():
    road = told((60, 12, 90, 16), "road", other="field")
    assert caption(*HOUSES, road, land=True) == "three buildings and a road have appeared in the top right"


def test_kinds_that_are_apart_each_get_their_place_and_event():
    assert caption(BAG, PERSON) == "a black backpack has appeared on the left, and a person in blue on the right"
    gone = told((70, 40, 76, 55), "person", event="disappeared")
    assert caption(BAG, gone) == "a black backpack has appeared on the left, and a person has disappeared on the right"


def test_a_thing_is_placed_by_a_larger_one_beside_it():
    said = "a white van has appeared in the centre. a person in blue has appeared beside the white van"
    assert caption(PERSON, VAN) == said


def test_four_kinds_take_two_sentences():
    fox = told((0, 80, 5, 85), "animal", "fox", "disappeared")
    first, second = caption(BAG, PERSON, VAN, fox).split(". ")
    assert "van" in first and "backpack" in first and "person" in second and "fox" in second


@pytest.mark.parametrize(("colour", "said"), [("red", "two red cars"), ("blue", "two cars"), (None, "two cars")])
def test_several_have_a_colour_only_if_all_share_it(colour, said):
    cars = told((0, 0, 9, 9), "vehicle", "car", colour="red"), told((12, 0, 20, 9), "vehicle", "car", colour=colour)
    assert caption(*cars) == f"{said} have appeared in the top left"


def test_a_decoder_that_never_learnt_a_second_kind_is_told_of_the_largest_alone():
    said = "buildings have appeared in place of bare ground in the top right"
    assert caption(*HOUSES, told((60, 12, 90, 16), "road"), land=True, detailed=False) == said
