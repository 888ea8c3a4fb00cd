import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabcap import Edit, InputError, SetupError
from tabcap.edits import complete_edit, parse_box, touched_patches
from tabcap.spec import ModelSpec, Tab4idcSpec
from tabcap_serving.stages.boxes import patch_box


def test_focus_keeps_the_patches_under_its_box_and_ignore_removes_them():
    mask = Edit(focus=[(0, 0, 150, 40)], ignore=[(120, 0, 130, 10)]).tensors(4, (400, 200))["patch_mask"]
    assert [np.flatnonzero(side).tolist() for side in mask] == [[0, 1], [0, 1]]


def test_one_painted_map_leaves_the_other_to_the_model():
    tensors = Edit(after=[[0, 0.75], [0, 0]]).tensors(2, (10, 10))
    assert tensors["attention_override"][1].tolist() == [0.25, 0, 0.75, 0, 0]
    assert tensors["override_weight"].tolist() == [0, 1]


def test_zeroing_rests_both_maps_on_cls():
    tensors = Edit(zero=True).tensors(2, (10, 10))
    assert tensors["attention_override"].tolist() == [[1, 0, 0, 0, 0]] * 2
    assert tensors["override_weight"].tolist() == [1, 1]


@given(st.integers(64, 4000), st.integers(64, 4000), st.lists(st.integers(0, 15), min_size=4, max_size=4))
def test_the_box_of_a_change_selects_exactly_its_patches(width, height, corners):
    patches = np.zeros((16, 16), bool)
    patches[min(corners[:2]) : max(corners[:2]) + 1, min(corners[2:]) : max(corners[2:]) + 1] = True
    np.testing.assert_array_equal(touched_patches(patch_box(patches, (width, height)), 16, (width, height)), patches)


@pytest.mark.parametrize("text", ["1,2,30,40", " 1, 2, 30, 40 ", "[1, 2, 30, 40]", "1 2 30.0 40"])
def test_a_box_is_read_as_people_type_it(text):
    assert parse_box(text) == (1, 2, 30, 40)


@pytest.mark.parametrize("text", ["1,2,3", "30,2,1,40", "a,b,c,d", "0,0,inf,5", "nan,0,5,5"])
def test_a_bad_box_is_quoted_in_its_error(text):
    with pytest.raises(InputError, match=text):
        parse_box(text)


def test_a_box_outside_the_image_is_refused():
    with pytest.raises(InputError, match="outside the 100×50 image"):
        Edit(ignore=[(0, 60, 10, 70)]).tensors(4, (100, 50))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"attention_override": np.full((2, 5), -0.1)}, "negative"),
        ({"attention_override": np.full((2, 5), np.nan)}, "not finite"),
        ({"attention_override": np.full((2, 5), 0.3)}, "sums to 1.5"),
        ({"attention_override": np.zeros((2, 4))}, r"needs \[2, 5\]"),
        ({"override_weight": np.ones(2)}, "no attention_override"),
        ({"patch_mask": np.full((2, 5), 2)}, "above 1"),
    ],
)
def test_a_bad_override_names_its_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        complete_edit(given, 5)


def test_an_edit_survives_saving_and_a_later_format_is_refused(tmp_path):
    edit = Edit(focus=[(1, 2, 3, 4)], before=[[0.5]])
    edit.write(tmp_path / "edit.json")
    assert Edit.read(tmp_path / "edit.json") == edit
    (tmp_path / "edit.json").write_text('{"format_version": 2, "novelty": 1}')
    with pytest.raises(SetupError, match=r"format version 2.*upgrade"):
        Edit.read(tmp_path / "edit.json")


def test_calibration_divides_the_log_odds():
    spec = ModelSpec(name="x", architecture=Tab4idcSpec(), temperature=2)
    np.testing.assert_allclose(spec.score(np.array([0, 0.5, 0.9, 1])), [0, 0.5, 0.75, 1])


def test_a_mask_takes_its_patches_out_of_an_override_and_the_rest_share_their_attention():
    edit = Edit(before=[[1, 0], [0, 0]], after=[[0.5, 0.3], [0, 0]], ignore=[(0, 0, 5, 5)])
    np.testing.assert_allclose(
        edit.tensors(2, (10, 10))["attention_override"], [[1, 0, 0, 0, 0], [0.4, 0, 0.6, 0, 0]], atol=1e-6
    )
