import numpy as np
import pytest
import torch

import needs
from oracle import Oracle
from tabcap_training.authors import convert
from tabcap_training.checkpoint import Checkpoint
from tabcap_training.vocabulary import clip_tokenizer


@pytest.fixture(scope="module", params=["b32", "b16"])
def run(request):
    """The oracle, our model on its weights, and our maps and vectors for its nine cases."""
    oracle = Oracle(request.param)
    weights = oracle.weights()
    for key in weights.keys() & oracle.facts["checks"].keys():
        assert weights[key].double().sum() == pytest.approx(oracle.facts["checks"][key]["sum"], abs=1e-3), key
    model = convert(weights, "clip").requires_grad_(False)
    distinct = {(case["pair"], case["kind"]): case for case in oracle.cases}
    encoded = {
        key: model.encode_pair(*model.image_encoder(oracle.images(case)).chunk(2)) for key, case in distinct.items()
    }
    edits = [(case["override_before"], case["override_after"]) for case in oracle.cases]
    attention, vectors = model.bottleneck(
        torch.cat([encoded[case["pair"], case["kind"]]["tokens"] for case in oracle.cases]),
        torch.stack([torch.stack([oracle.dense(side) for side in edit]) for edit in edits]),
        torch.tensor([[float(side is not None) for side in edit] for edit in edits]),
        torch.ones(len(edits), 2, oracle.entries),
    )
    return oracle, model, attention, vectors


def test_maps_and_vectors_are_the_authors(run):
    oracle, _, attention, vectors = run
    np.testing.assert_allclose(attention[:, 0], oracle.arrays["attn_before"], atol=5e-5, rtol=0)
    np.testing.assert_allclose(attention[:, 1], oracle.arrays["attn_after"], atol=5e-5, rtol=0)
    np.testing.assert_allclose(vectors.flip(1), oracle.arrays["vectors"], atol=1e-4, rtol=0)


def test_ids_and_logits_of_all_32_steps_are_the_authors(run):
    oracle, model, _, vectors = run
    ids = torch.from_numpy(oracle.arrays["ids"]).long()
    best = model.language(vectors, torch.cat([torch.full((9, 1), 49406), ids[:, :-1]], dim=1)).topk(5)
    np.testing.assert_array_equal(best.indices[..., 0], ids)
    np.testing.assert_array_equal(best.indices[:, 0], oracle.arrays["first_top5_ids"])
    np.testing.assert_allclose(best.values[:, 0], oracle.arrays["first_top5_logits"], atol=5e-4, rtol=0)
    np.testing.assert_allclose(best.values[..., 0], oracle.arrays["top1_logit"], atol=5e-4, rtol=0)


def test_cached_decoding_writes_the_authors_captions(run):
    oracle, model, _, vectors = run
    checkpoint = Checkpoint(model, clip_tokenizer(needs.shared("reference/bpe_simple_vocab_16e6.txt.gz")))
    captions = [checkpoint.text(ids) for ids in model.language.generate(vectors, model.spec.decoding)]
    assert captions == [case["text"] for case in oracle.cases]
    loss = oracle.facts["loss"]
    assert [checkpoint.tokenizer.encode(caption).ids for caption in loss["captions"]] == loss["caption_ids"]
