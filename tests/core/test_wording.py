import pytest

from tabcap import Change
from tabcap.wording import caption_of, counted, label


@pytest.mark.parametrize(
    ("event", "noun", "before", "after", "expected"),
    [
        ("appeared", "bus", None, "bus", "a bus has appeared"),
        ("moved", "animal", "animal", "animal", "an animal has moved"),
        ("appeared", "building", "field", "building", "a field has become a building"),
        ("appeared", "solar farm", "field", "building", "a field has become a solar farm"),
        ("disappeared", "forest", "vegetation", "bare ground", "a forest has become bare ground"),
        ("appeared", "an object", "field", "water", "a field has become water"),
        (None, None, None, None, "its own caption"),
    ],
)
def test_a_label_has_the_finest_noun_and_no_place(event, noun, before, after, expected):
    fields = {"event": event, "object": noun, "before_object": before, "after_object": after}
    assert label(Change(caption="its own caption", box=(0, 0, 8, 8), score=1, **fields)) == expected


@pytest.mark.parametrize(
    ("noun", "single", "plural"),
    [
        ("shelf", "a shelf", "shelves"),
        ("hourglass", "an hourglass", "hourglasses"),
        ("unicycle", "a unicycle", "unicycles"),
        ("umbrella", "an umbrella", "umbrellas"),
        ("LPG tank", "an LPG tank", "LPG tanks"),
        ("ATV", "an ATV", "ATVs"),
        ("pair of boots", "a pair of boots", "pairs of boots"),
        ("sheep", "a sheep", "sheep"),
        ("an object", "an object", "objects"),
        ("water", "water", "patches of water"),
    ],
)
def test_a_noun_gets_its_article_and_its_plural(noun, single, plural):
    assert (counted(1, noun), counted(3, noun)) == (single, f"three {plural}")


def test_a_count_is_exact_up_to_a_dozen_and_round_beyond():
    assert [counted(count, "car") for count in (12, 13, 41)] == ["twelve cars", "about 15 cars", "about 40 cars"]


def test_a_colour_comes_before_a_thing_and_is_worn_by_a_person():
    assert counted(1, "an object", "orange") == "an orange object"
    assert counted(2, "worker", "blue", "person") == "two workers in blue"
    assert counted(1, "red van", "red") == "a red van"


def test_what_a_filter_leaves_is_counted_and_placed_by_its_most_central_change():
    def change(noun, x, category="building"):
        return Change(caption=noun, box=(x, 0, x + 9, 9), score=1, event="appeared", category=category, object=noun)

    changes = [change("warehouse", 0), change("road", 0, "road"), change("building", 70), change("building", 80)]
    assert caption_of(changes, (0, 0, 90, 90)) == "three buildings have appeared in the top right"
    assert caption_of(changes[:2], (0, 0, 90, 90)) == "warehouse"
