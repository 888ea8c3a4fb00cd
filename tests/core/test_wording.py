import pytest

from tabcap import Change
from tabcap.wording import label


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
