"""The example photographs, moved by known homographies, through a tiny outliner's preprocess."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabcap import Edit
from tabcap.alignment import Aligning, aligned_before
from tabcap.bundled import example_pairs
from tabcap.images import read_pair, resize
from tabcap_clients.reports.overlay import draw_overlay
from tabcap_serving import Pipeline
from tabcap_serving.stages.aligning import Aligner, Finding
from tabcap_serving.stages.cache import Cache

BEFORE, AFTER = read_pair(*example_pairs()["arrival"])
HEIGHT, WIDTH = AFTER.shape[:2]
POINTS = np.array([[[0.3, 0.3], [0.7, 0.3], [0.3, 0.7], [0.7, 0.7]]]) * (WIDTH, HEIGHT)


@pytest.fixture(scope="module")
def pipeline(tiny_outliner_repository):
    return Pipeline(tiny_outliner_repository)


def turned(angle, zoom, size=1):
    """The after picture, at `size` times its resolution, and the matrix that takes the before picture there."""
    turn = np.vstack([cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), angle, zoom), [0, 0, 1]])
    matrix = np.diag([size, size, 1]) @ turn
    return cv2.warpPerspective(AFTER, matrix, (WIDTH * size, HEIGHT * size)), matrix


def line_up(before, after):
    sizes = np.array([picture.shape[1::-1] for picture in (before, after)])
    return Aligner(Aligning(), Cache(0)).line_up(np.stack([resize(before, 448), resize(after, 448)]), sizes)[0]


@settings(max_examples=4)
@given(st.sampled_from([-40, -6, 3, 8]), st.floats(0.8, 1.3), st.sampled_from([1, 3]))
def test_the_matrix_takes_the_before_pictures_pixels_to_the_after_pictures(angle, zoom, size):
    after, matrix = turned(angle, zoom, size)
    found = np.array(line_up(BEFORE, after).alignment.matrix)
    errors = cv2.perspectiveTransform(POINTS, found) - cv2.perspectiveTransform(POINTS, matrix)
    assert np.abs(errors).max() < 2 * size


def test_a_pair_in_line_is_left_alone_though_it_is_dark_or_half_hidden():
    night = (AFTER.mean(axis=2, keepdims=True).repeat(3, axis=2) / 255) ** 2 * 60
    hidden = AFTER.copy()
    hidden[:, : WIDTH // 2] = AFTER[::-1, WIDTH // 2 :]
    assert [line_up(BEFORE, after).finding for after in (AFTER, night.astype(np.uint8), hidden)] == [
        Finding.IN_LINE
    ] * 3


def test_a_thing_that_moves_over_a_plain_ground_is_not_taken_for_the_scene():
    before, after = np.full((2, HEIGHT, WIDTH, 3), 200, np.uint8)
    before[80:160, 40:120] = after[90:170, 180:260] = BEFORE[40:120, 200:280]
    assert line_up(before, after).finding is Finding.IN_LINE


def test_what_only_the_after_picture_shows_is_hidden_and_the_overlay_shows_the_aligned_pair(pipeline):
    before = BEFORE[:, : WIDTH * 2 // 3]
    result = pipeline.caption(before, AFTER)
    assert (result.alignment.overlap, result.warnings) == (pytest.approx(2 / 3, abs=0.02), [])
    attention = np.array([result.attention.before, result.attention.after])
    assert attention[..., :4].any() and not attention[..., 4:].any()
    shown = aligned_before(before, AFTER, result.alignment)
    assert np.median(cv2.absdiff(shown, BEFORE)[:, :200]) <= 2
    assert np.array_equal(shown[:, 220:], AFTER[:, 220:])
    assert draw_overlay(before, AFTER, result).size == draw_overlay(BEFORE, AFTER, result).size


def test_with_align_off_the_images_are_compared_as_they_came(pipeline):
    after, _ = turned(6, 1.1)
    assert pipeline.caption(BEFORE, after, align=False).alignment is None
    zeroed = pipeline.caption(BEFORE, after, edit=Edit(zero=True))
    assert zeroed.alignment and not zeroed.changed


@pytest.mark.parametrize(("view", "codes"), [("cameras", ["not_aligned"]), ("land", [])])
def test_views_that_share_nothing_carry_a_warning_unless_they_are_of_land(pipeline, view, codes):
    result = pipeline.caption(BEFORE[:120, :160], BEFORE[:120, 160:], view=view)
    assert (result.alignment, [warning.code for warning in result.warnings]) == (None, codes)
