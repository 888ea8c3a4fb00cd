import io
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tabcap import Edit, InputError, SetupError
from tabcap.images import resize
from tabcap.wire import pack_pixels
from tabcap_serving import Options, Pipeline
from tabcap_serving.families import load_stage
from tabcap_serving.repository import Repository
from tabcap_serving.stages.cache import Cache, content_key
from tabcap_training.checkpoint import load_checkpoint

FRAMES = list(np.random.default_rng(1).integers(0, 256, (13, 40, 60, 3), dtype=np.uint8))


@pytest.fixture(params=["tiny", "tiny_outliner"])
def exported(request):
    return request.getfixturevalue(f"{request.param}_repository")


def stage(repository, name):
    return load_stage(name, Repository(repository).stage_folder(name, 1))


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@torch.no_grad()
def in_pytorch(checkpoint, pair):
    model, spec = checkpoint.model, checkpoint.spec
    features = [model.encode_image(torch.tensor(resize(image, spec.preprocessing.size))[None]) for image in pair]
    ones = torch.ones(1, 2, spec.tokens)
    attention, vectors = model.bottleneck(model.encode_pair(*features)["tokens"], ones, torch.zeros(1, 2), ones)
    return checkpoint.text(model.language.generate(vectors, spec.decoding)[0]), attention[0, :, 1:].numpy()


def test_caption_attention_and_score_are_pytorchs(tiny_checkpoint, tiny_repository):
    caption, maps = in_pytorch(load_checkpoint(tiny_checkpoint), FRAMES[:2])
    result = Pipeline(tiny_repository).caption(*FRAMES[:2], id="gate")
    assert (result.id, result.caption, result.size) == ("gate", caption, (60, 40))
    assert np.reshape([result.attention.before, result.attention.after], (2, -1)) == pytest.approx(maps, abs=1e-5)
    assert result.score == pytest.approx(maps.sum(axis=1).max(), abs=1e-5)


def test_zeroed_attention_gives_one_caption_and_no_change_for_any_images(exported):
    pipeline = Pipeline(exported)
    results = [pipeline.caption(*pair, edit=Edit(zero=True)) for pair in pairwise(FRAMES[:5])]
    assert len({result.caption for result in results}) == 1
    assert [(result.changed, result.score, result.changes) for result in results] == [(False, 0, [])] * 4


def test_a_forced_patch_is_boxed_in_the_after_images_pixels(tiny_repository):
    forced = np.zeros((4, 4))
    forced[1, 2] = 1
    edit = Edit(before=np.zeros((4, 4)).tolist(), after=forced.tolist())
    result = Pipeline(tiny_repository).caption(FRAMES[0], FRAMES[1].repeat(2, 0).repeat(2, 1), edit=edit)
    (change,) = result.changes
    assert (change.box, change.before_box, change.after_box) == ((60, 20, 90, 40), None, (60, 20, 90, 40))
    assert result.warnings == []


def test_images_of_different_shapes_carry_a_warning_but_one_pixel_does_not(tiny_repository):
    pipeline = Pipeline(tiny_repository)
    assert [warning.code for warning in pipeline.caption(FRAMES[0], FRAMES[1][:30]).warnings] == ["aspect_mismatch"]
    assert pipeline.caption(FRAMES[0], FRAMES[1][:39]).warnings == []


def test_a_pair_less_alike_than_the_checkpoint_allows_carries_a_warning(tiny_outliner_repository):
    pipeline = Pipeline(tiny_outliner_repository)
    result = pipeline._ensemble.stages["result"]
    result.spec = result.spec.model_copy(update={"min_similarity": 0.999})
    assert [warning.code for warning in pipeline.caption(*FRAMES[:2], align=False).warnings] == ["unfamiliar_pair"]
    assert pipeline.caption(FRAMES[0], FRAMES[0]).warnings == []


def test_concurrent_calls_are_batched_and_each_gets_its_own_answer(exported):
    pairs = list(pairwise(FRAMES))
    alone, pipeline = Pipeline(exported), Pipeline(exported)
    expected = [alone.caption(*pair) for pair in pairs]
    run, released = pipeline._ensemble.run, threading.Event()

    def hold_the_first(batch):
        while not released.wait(0.01) and len(pipeline._waiting) + len(batch["sizes"]) < len(pairs):
            pass
        released.set()
        return run(batch)

    pipeline._ensemble.run = hold_the_first
    with ThreadPoolExecutor(len(pairs)) as pool:
        results = list(pool.map(lambda pair: pipeline.caption(*pair), pairs))
    assert pipeline.counters()["batches"] <= 2
    assert [result.caption for result in results] == [result.caption for result in expected]
    assert [result.score for result in results] == pytest.approx([result.score for result in expected], abs=1e-5)


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_any_number_of_images_is_dealt_to_the_cores_and_comes_back_in_order(tiny_repository, threads):
    folder, pixels = Repository(tiny_repository).stage_folder("encoder", 1), np.stack([resize(f, 64) for f in FRAMES])
    one, several = (load_stage("encoder", folder, Options(threads=n)).sessions["image_encoder"] for n in (1, threads))
    expected = one.run({"pixels": pixels})["features"]
    for count in range(1, len(pixels) + 1):
        np.testing.assert_allclose(several.run({"pixels": pixels[:count]})["features"], expected[:count], atol=1e-4)


def test_a_failure_in_the_model_does_not_block_later_calls(tiny_repository, monkeypatch):
    pipeline = Pipeline(tiny_repository)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(pipeline._ensemble, "run", lambda _: 1 / 0)
        pipeline.caption(*FRAMES[:2])
    assert pipeline.caption(*FRAMES[:2]).size == (60, 40)


def test_one_bad_request_fails_no_other_and_all_get_every_tensor(tiny_repository):
    def request(before, **edit):
        return {"before": np.array([[before]], object), "after": np.array([[png(FRAMES[1])]], object), **edit}

    good, cut, negative, packed, half = stage(tiny_repository, "preprocess").run(
        [
            request(png(FRAMES[0])),
            request(png(FRAMES[0])[:200]),
            request(png(FRAMES[0]), attention_override=np.full((1, 2, 17), -0.1, np.float32)),
            request(pack_pixels(FRAMES[0], (600, 400)), patch_mask=np.zeros((1, 2, 17), np.float32)),
            {"before": np.array([[png(FRAMES[0])]], object)},
        ]
    )
    assert [error.code for error in (cut, negative, half)] == ["unreadable_image", "invalid_override", "missing_image"]
    assert good.keys() == packed.keys()
    assert np.array_equal(good["before_image"], packed["before_image"])
    assert packed["sizes"].tolist() == [[[600, 400], [60, 40]]]


def test_a_request_of_several_rows_is_told_which_is_bad(tiny_repository):
    good = png(FRAMES[0])
    request = {"before": np.array([[good], [good]], object), "after": np.array([[good], [b""]], object)}
    (error,) = stage(tiny_repository, "preprocess").run([request])
    assert error.message.startswith("row 1: after image cannot be decoded")


def test_an_unreadable_file_is_named(tiny_repository, tmp_path):
    (tmp_path / "notes.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"after image .*notes\.png"):
        Pipeline(tiny_repository).caption(FRAMES[0], tmp_path / "notes.png")


def test_an_edit_skips_the_encoder_and_a_frame_is_encoded_once(tiny_repository):
    pipeline = Pipeline(tiny_repository)
    for pair in pairwise(FRAMES[:5]):
        pipeline.caption(*pair)
    pipeline.caption(*FRAMES[:2], edit=Edit(zero=True))
    counters = pipeline.counters()
    assert [counters[f"{cache}_cache_misses"] for cache in ("decoded", "image", "pair")] == [5, 5, 4]
    assert [counters[f"{cache}_cache_hits"] for cache in ("decoded", "image", "pair")] == [5, 3, 1]


def test_a_deep_frame_is_stretched_with_each_partner_though_it_is_cached(tiny_repository):
    preprocess, counts = stage(tiny_repository, "preprocess"), 3500 + 2 * FRAMES[0][..., 0].astype(np.uint16)
    for warmth in (0, 500):
        warm = counts.copy()
        warm[-5:] += warmth
        pair = preprocess.prepare(png(counts), png(warm), {})
        np.testing.assert_array_equal(pair["before_image"][0, :16], pair["after_image"][0, :16])
        assert pair["before_image"].mean() == pytest.approx(255 * 255 / (510 + warmth), abs=5)


def test_caches_follow_content_and_order_not_names_or_buffers(tiny_repository):
    cached, uncached = Pipeline(tiny_repository), Pipeline(tiny_repository, options=Options(cache_mb=0))
    buffer, other = np.zeros((64, 64, 3), np.uint8), resize(FRAMES[0], 64)
    for frame in (*FRAMES[1:3], FRAMES[1]):
        buffer[:] = resize(frame, 64)
        for pair in ((buffer, other), (other, buffer)):
            assert cached.caption(*pair).score == pytest.approx(uncached.caption(*pair).score, abs=1e-6)


@given(st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=6), max_size=12), st.integers(0, 5))
def test_a_cache_returns_each_keys_row_and_stays_within_its_bound(batches, capacity):
    cache = Cache(capacity * 8 / 2**20)
    for numbers in map(np.array, batches):
        found = cache.fetch([bytes([n]) for n in numbers], lambda new: {"square": numbers[new] ** 2})  # noqa: B023
        assert found["square"].tolist() == (numbers**2).tolist()
        assert cache.size <= capacity * 8


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "decoder_v1/1/tokenizer.json").unlink(), "tokenizer.json is missing"),
        (lambda path: (path / "encoder_v1/1/image_encoder.onnx").write_bytes(b""), "has changed since export"),
        (lambda path: (path / "manifest_v1.json").write_text('{"format_version": 99}'), "upgrade tabcap"),
        (lambda path: (path / "active.json").write_text('{"version": 7}'), "has no version 7; it has 1"),
        (lambda path: (path / "manifest_v1.json").unlink(), "holds no exported model"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_damaged_repository_gives_one_clear_message(tiny_repository, tmp_path, damage, message):
    damage(repository := shutil.copytree(tiny_repository, tmp_path / "repository"))
    with pytest.raises(SetupError, match=message):
        Pipeline(repository)


def test_a_wrong_environment_variable_is_named(tiny_repository, monkeypatch):
    monkeypatch.setenv("TABCAP_THREADS", "many")
    with pytest.raises(SetupError, match="threads"):
        Pipeline(tiny_repository)


def test_a_key_tells_apart_all_that_differs_and_nothing_else():
    def names(*texts):
        return np.array([bytes(bytearray(text)) for text in texts], object)  # new objects each time

    zeros = np.zeros(4, np.uint8)
    contents = [[b"ab", b"c"], [b"a", b"bc"], [b"abc"], [names(b"ab", b"c")], [names(b"a", b"bc")], [bytes(4)], [zeros]]
    contents += [[zeros.reshape(2, 2)], [zeros.view(np.int8)]]
    assert len({content_key(*parts) for parts in contents}) == len(contents)
    assert content_key(names(b"ab", b"c")) == content_key(*contents[3])
