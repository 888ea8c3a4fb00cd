import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import needs
from tabcap import Result
from tabcap_clients.reports.overlay import draw_heat, draw_overlay

GREY = Image.new("RGB", (40, 20), (90, 90, 90))


def test_heat_fills_exactly_its_patch_with_one_colour():
    pixels = np.asarray(draw_heat(GREY, [[0, 1], [0, 0]]))
    tinted = (pixels != 90).any(axis=2)
    assert tinted[:10, 20:].all() and tinted.sum() == 200
    assert len(np.unique(pixels[tinted], axis=0)) == 1


def test_a_map_that_rests_on_cls_leaves_the_image_as_it_is():
    np.testing.assert_array_equal(draw_heat(GREY, [[1e-4, 0], [0, 0]]), GREY)


@settings(max_examples=15)
@given(st.integers(1, 3000), st.integers(1, 3000), st.text(max_size=300), st.integers(0, 3))
def test_both_images_appear_whatever_their_shape_and_caption(width, height, caption, changes):
    result = Result(
        changed=True,
        score=1,
        caption=caption,
        confidence=1,
        changes=[{"caption": caption, "box": (0, 0, 1, 1), "score": 1}] * changes * (min(width, height) > 500),
        size=(width, height),
        model={"name": "tiny", "version": 1},
    )
    red, green = (np.full((3, 5, 3), colour, np.uint8) for colour in ((255, 0, 0), (0, 255, 0)))
    page = np.asarray(draw_overlay(red, green, result))
    left, right = np.array_split(page, 2, axis=1)
    assert (left == red[0, 0]).all(axis=2).any() and (right == green[0, 0]).all(axis=2).any()


def test_a_change_is_drawn_by_its_outline_rather_than_its_box():
    triangle = [[[(100, 100), (400, 100), (100, 400), (100, 100)]]]
    change = {"caption": "a sail", "box": (100, 100, 400, 400), "score": 1, "outline": triangle}
    result = Result(
        changed=True,
        score=1,
        caption="",
        confidence=1,
        changes=[change],
        size=(560, 560),
        model={"name": "tiny", "version": 1},
    )
    black = np.zeros((5, 5, 3), np.uint8)
    panel = np.asarray(draw_overlay(black, black, result))[46:606, 20:580, 2]
    assert (panel[250, 250], panel[250, 100], panel[395:405, 395:405].max()) == (255, 255, 0)


def tagged(**names):
    """The two panels of a change with these names."""
    change = {"caption": "", "box": (100, 100, 400, 400), "score": 1, **names}
    model = {"name": "tiny", "version": 1}
    result = Result(changed=True, score=1, caption="", confidence=1, changes=[change], size=(560, 560), model=model)
    black = np.zeros((5, 5, 3), np.uint8)
    return np.split(np.asarray(draw_overlay(black, black, result))[46:606, 20:], 2, axis=1)


def test_on_land_each_image_is_tagged_with_the_finest_name_of_its_cover():
    barn, field = (tagged(object=noun)[0] for noun in ("barn", "field"))
    built = tagged(event="appeared", object="barn", before_object="field", after_object="building")
    razed = tagged(event="disappeared", object="barn", before_object="building", after_object="field")
    assert not np.array_equal(barn, field)
    np.testing.assert_array_equal([*built, *razed], [field, barn, barn, field])


def test_letters_with_accents_are_drawn_as_themselves():
    needs.program("chromium")  # which brings the system's fonts
    assert not np.array_equal(tagged(object="grün"), tagged(object="grön"))
