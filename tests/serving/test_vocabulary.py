"""Choosing a change's names. Each noun's embedding here is an axis of its own, so the right answer is plain."""

import numpy as np
import pytest

from tabcap.spec import Category, OutlinerSpec
from tabcap_serving.families.outliner.vocabulary import Vocabulary

SIZES = OutlinerSpec(
    categories=(
        Category(name="person", view="cameras"),
        Category(name="vehicle", view="cameras", nouns=("car", "truck")),
        *(Category(name=name, view="land") for name in ("cloud", "building", "water", "vegetation", "field")),
    )
)
CATEGORIES = [category.name for category in SIZES.categories]
NOUNS = [*(noun for noun, _ in SIZES.nouns), "forklift", "pallet"]
AXES = dict(zip(NOUNS, np.eye(len(NOUNS)), strict=True))
VOCABULARY = Vocabulary(SIZES, np.eye(len(NOUNS))[:-2])


def names(before, after, looks_like=(), view="cameras", classes=None):
    logits = np.array([[12.0 * (name == shown) for name in CATEGORIES] for shown in (before, after)])
    seen = np.zeros((2, len(NOUNS))) + sum(20 * AXES[noun] for noun in looks_like)
    asked = classes and VOCABULARY.nouns(classes, np.array([AXES[name] for name in classes]), view)
    found = VOCABULARY.name(logits, seen, np.array([bool(before), bool(after)]), view, asked)
    return found.event, found.category, found.object, found.before_object, found.after_object


def test_the_finest_sure_noun_is_said_and_otherwise_the_category():
    assert names(None, "vehicle", ["truck"]) == ("appeared", "vehicle", "truck", None, "truck")
    assert names("vehicle", None, ["truck", "car"]) == ("disappeared", "vehicle", "vehicle", "vehicle", None)


def test_one_kind_on_both_dates_has_moved_and_two_kinds_have_changed():
    assert names("person", "person") == ("moved", "person", "person", "person", "person")
    assert names("person", "vehicle", ["car"]) == ("changed", "vehicle", "car", "person", "car")


def test_a_callers_name_is_chosen_unless_none_fits():
    assert names(None, "vehicle", ["forklift"], classes=["pallet", "forklift"])[1:3] == ("vehicle", "forklift")
    assert names(None, "person", ["person"], classes=["pallet", "forklift"])[1:3] == ("person", "an object")


@pytest.mark.parametrize("classes", [["pallet"], ["car", "water"], ["person", "field", "forklift"]])
@pytest.mark.parametrize(
    ("before", "after", "view"),
    [(None, "person", "cameras"), ("person", "vehicle", "cameras"), ("field", "building", "land")],
)
def test_a_callers_names_change_neither_the_event_nor_the_category(classes, before, after, view):
    assert names(before, after, ["pallet"], view, classes)[:2] == names(before, after, ["pallet"], view)[:2]


@pytest.mark.parametrize(("asked", "said"), [("truck", "truck"), ("person", "an object")])
def test_a_name_that_fits_loosely_is_said_only_for_a_thing_of_its_category(asked, said):
    """It looks somewhat like a car, and its category is in doubt."""
    nouns, seen = VOCABULARY.nouns([asked], AXES[asked][None], "cameras"), np.stack([3 * AXES["car"]] * 2)
    logits = np.zeros((2, len(CATEGORIES)))
    assert VOCABULARY.name(logits, seen, np.array([False, True]), "cameras", nouns).object == said


@pytest.mark.parametrize(
    ("before", "after", "event", "category"),
    [
        ("field", "building", "appeared", "building"),
        ("building", "field", "disappeared", "building"),
        ("field", "water", "appeared", "water"),
        ("vegetation", "field", "disappeared", "vegetation"),
        ("building", "cloud", "appeared", "other"),
    ],
)
def test_land_is_named_after_the_leading_cover_and_tells_both(before, after, event, category):
    found = names(before, after, view="land")
    assert (*found[:2], *found[3:]) == (event, category, before, after)


def test_only_a_category_that_may_be_nothing_is_dropped_for_looking_like_a_shadow():
    person = Category(name="person", view="cameras", looks=("a person sitting",))
    sizes = OutlinerSpec(
        categories=(person, Category(name="item", view="cameras", nothing_margin=1)), nothing=("shade",)
    )
    vocabulary = Vocabulary(sizes, np.eye(4))
    _, item, sitting, shade = 8 * np.eye(4)
    assert vocabulary.nothing("item", shade) > 0.99 and vocabulary.nothing("person", shade) == 0
    assert vocabulary.nothing("item", shade + item) < 0.5 and vocabulary.nothing("item", shade + sitting) < 0.5


def test_a_name_that_both_views_have_is_the_lands_own_on_land():
    land = Category(name="vehicle", view="land", nouns=("lorry",))
    sizes = OutlinerSpec(categories=(*SIZES.categories, land), footprints=("vehicle",))
    vocabulary = Vocabulary(sizes, axes := np.eye(len(sizes.nouns)))
    logits = vocabulary.footprint_logits(np.array([[0.0], [1.0]]), np.zeros((2, 1)))
    assert logits[1].argmax() == 7
    beside_others = vocabulary.footprint_logits(np.array([[0.0], [1.0]]), np.array([[0.0], [0.2]]))
    assert beside_others[0, 7] < logits[0, 7] < 0
    found = vocabulary.name(logits + 9 * np.eye(8)[[6, 7]], 20 * axes[[-1, -1]], np.ones(2, bool), "land", None)
    assert (found.event, found.category, found.object) == ("appeared", "vehicle", "lorry")
