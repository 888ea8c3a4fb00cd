import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap.categories import COLOURS
from tabcap.spec.rules import ColourRules
from tabcap_serving.families.outliner.colours import colour_of, upper_half

CELLS = np.pad(np.ones((8, 8), bool), 12)


def picture(paint):
    """A thing on a grey road beside a lawn."""
    pixels = np.full((64, 64, 3), 120, np.uint8)
    pixels[:12], pixels[24:40, 24:40] = (90, 170, 100), paint
    return pixels


def said(pixels, believed, chance=0.9):
    chances = np.where(np.array(COLOURS) == believed, chance, (1 - chance) / (len(COLOURS) - 1))
    return colour_of(chances, pixels, CELLS, ColourRules())


@pytest.mark.parametrize(
    ("paint", "name"), [((190, 30, 40), "red"), ((240, 240, 235), "white"), ((20, 22, 25), "black")]
)
def test_a_colour_is_said_only_if_the_namer_is_sure_and_the_things_own_pixels_agree(paint, name):
    assert said(picture(paint), name) == name
    assert said(picture(paint), name, chance=0.3) is None
    assert said(picture(paint), "green") is None


@given(st.tuples(*[st.floats(0.6, 1)] * 3), st.sampled_from(COLOURS), st.integers(0, 255))
def test_an_infrared_picture_has_no_colours_whatever_its_tint(tint, believed, level):
    grey = picture((level,) * 3).mean(axis=2, keepdims=True)
    assert said((grey * tint).astype(np.uint8), believed) is None


def test_blue_trousers_do_not_make_a_person_in_blue():
    pixels, chances = picture((40, 70, 160)), np.array(COLOURS) == "blue"
    pixels[24:34, 24:40] = 20
    assert colour_of(chances, pixels, CELLS, ColourRules()) == "blue"
    assert colour_of(chances, pixels, upper_half(CELLS), ColourRules()) is None
