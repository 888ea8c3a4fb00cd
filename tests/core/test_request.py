import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap import Edit, InputError, ModelInfo
from tabcap.request import INPUTS, OPTIONS, RequestOptions, encode_options, option_outputs, prepare_options

PLAIN = ModelInfo(name="m", version=1, fingerprint="", size=8, grid=2, threshold=0.5)
NAMING = PLAIN.model_copy(update={"names": True})


def prepared(info, **options):
    return prepare_options(encode_options(options, info, (8, 8)), info)


def test_every_keyword_has_its_option():
    assert RequestOptions.__annotations__.keys() == OPTIONS.keys()
    with pytest.raises(TypeError, match='"clases" is not an option'):
        prepared(NAMING, clases=["van"])


@pytest.mark.parametrize("options", [{}, {"edit": Edit(zero=True)}, {"classes": ["van"]}, {"classes": None}])
def test_all_requests_leave_preprocess_with_the_declared_tensors(options):
    assert encode_options(options, NAMING, (8, 8)).keys() <= INPUTS.keys()
    shapes = {name: values.shape for name, values in prepared(NAMING, **options).items()}
    assert shapes == {name: spec.shape for name, spec in option_outputs(NAMING).items()}
    assert "class_names" in shapes


@given(st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1, max_size=64), unique=True))
def test_names_arrive_as_they_were_typed_trimmed_and_once_each(names):
    sent = [*(f" {name}\t" for name in names), *names]
    assert json.loads(prepared(NAMING, classes=sent)["class_names"][0]) == names


def test_the_longest_list_within_the_limits_is_taken():
    names = [f"{index:03}" + "🚚" * 61 for index in range(256)]
    assert json.loads(prepared(NAMING, classes=names)["class_names"][0]) == names


@pytest.mark.parametrize(
    "text",
    [b"van,bus", b'"van"', b"[1]", b'[" "]', b'["\xff"]', json.dumps(["x" * 65]), json.dumps(["x"] * 257), " " * 2**19],
    ids=range(8),
)
def test_anything_but_a_short_list_of_names_is_refused_with_the_limits(text):
    given = {"classes": np.array([text if isinstance(text, bytes) else text.encode()], object)}
    with pytest.raises(InputError, match="at most 256 names of 1 to 64 characters") as refusal:
        prepare_options(given, NAMING)
    assert refusal.value.code == "invalid_classes"


def test_one_string_is_not_taken_for_a_list_of_its_letters():
    with pytest.raises(InputError, match=r'such as \["land"\]'):
        prepared(NAMING, classes="land")


@pytest.mark.parametrize(("asked", "aligned"), [(None, True), (True, True), (False, False)])
def test_every_model_takes_align_and_one_that_can_aligns_unless_it_is_off(asked, aligned):
    assert encode_options({"align": asked}, PLAIN, (8, 8)) == {}
    assert prepared(PLAIN.model_copy(update={"aligns": True}), align=asked)["may_align"].tolist() == [aligned]


def test_followed_boxes_become_the_patches_that_they_touch():
    following = NAMING.model_copy(update={"follows": True, "grid": 4})
    row = encode_options({"followed": [(0, 0, 20, 5), (70, 35, 90, 50)]}, following, (80, 40))
    assert np.flatnonzero(prepare_options(row, following)["followed_patches"]).tolist() == [0, 15]
    with pytest.raises(InputError, match="has 3 entries; this model needs 17"):
        prepare_options({"followed": np.ones(3, bool)}, following)


def test_a_view_is_one_of_two_words_in_any_letter_case():
    viewing = NAMING.model_copy(update={"views": True})
    assert prepared(viewing, view="Land")["view_names"].tolist() == [b'["land"]']
    with pytest.raises(InputError, match='view is "sea"; it must be cameras or land'):
        prepared(viewing, view="sea")


def test_a_model_without_names_refuses_classes_and_passes_none_on():
    assert "class_names" not in prepared(PLAIN, classes=[])
    with pytest.raises(InputError, match="takes no classes"):
        prepared(PLAIN, classes=["van"])
