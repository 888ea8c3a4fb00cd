import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

import papers
import served
from tabcap import Edit, InputError
from tabcap_clients import Client
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_serving.families.mccformers import sentence_spans
from tabcap_training.config import read_config
from tabcap_training.data.pairs import read_pairs, write_pairs
from tabcap_training.loop import train


@pytest.fixture(scope="module")
def repository(tmp_path_factory, tiny_resnet, noise_pairs):
    folder = tmp_path_factory.mktemp("mccformers")
    export(
        papers.write_mccformers(tiny_resnet, "D", folder / "checkpoint"), folder / "served", verify_pairs=noise_pairs
    )
    return folder / "served"


def test_sentences_lie_between_full_stops():
    assert sentence_spans([0, 5, 6, 0, 0, 7, 0, 8], stop=0) == [slice(1, 3), slice(5, 6), slice(7, 8)]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_lower_precisions_agree_with_pytorch(repository, noise_pairs, precision, tmp_path):
    manifest = export(repository.parent / "checkpoint", tmp_path, precision=precision, verify_pairs=noise_pairs[:1])
    assert manifest.verification.agreement.same_or_tied == 1


def test_triton_gives_one_change_for_each_sentence_and_refuses_edits(repository, noise_pairs):
    with served.serving(repository) as server, Client(server.url) as client, Pipeline(repository) as pipeline:
        result = client.caption(*noise_pairs[0])
        assert result.caption == pipeline.caption(*noise_pairs[0]).caption
        assert not client.info().editable
        with pytest.raises(InputError, match="bottleneck"):
            client.caption(*noise_pairs[0], edit=Edit(zero=True))
        override = served.inputs([(served.png(0), served.png(1))], attention_override=np.zeros((1, 2, 17)))
        with triton.InferenceServerClient(server.url) as raw, pytest.raises(InferenceServerException) as refusal:
            raw.infer("tabcap", override)
    assert "INVALID_ARGUMENT" in refusal.value.status() and "bottleneck" in refusal.value.message()

    sentences = [sentence.strip() for sentence in result.caption.split(".") if sentence.strip()]
    assert len(sentences) > 1 and sorted(change.caption for change in result.changes) == sorted(sentences)
    assert result.changes[0].attention != result.changes[1].attention
    for change in result.changes:
        row, column = divmod(np.argmax(change.attention), 4)
        x0, y0, x1, y1 = change.box
        assert x0 < (column + 0.5) * 18 < x1 and y0 < (row + 0.5) * 12 < y1
        assert np.sum(change.attention) == pytest.approx(1, abs=1e-4)


def test_a_model_trained_on_unchanged_pairs_is_served_with_a_low_score(tiny_scenes, tiny_resnet, tmp_path):
    pairs = [pair for pair in read_pairs(tiny_scenes) if not pair.changed]
    write_pairs(tmp_path / "set", pairs, "unchanged")
    settings = [f"data=['{tmp_path / 'set'}']", f"out={tmp_path / 'run'}", f"cache={tmp_path / 'cache'}"]
    settings += ["steps=60", "batch=8", "optimizer.rate=1e-2", "model.preprocessing.size=32"]
    sizes = "width=16, dropout=0, language={width=32, hidden=32, layers=1, dropout=0}"
    settings += [f"model.architecture={{backbone.source='{tiny_resnet}', {sizes}}}"]
    checkpoint = train(read_config("clevr-multi-change:mccformers-s", settings), print)
    export(checkpoint, tmp_path / "served", verify_pairs=[(pairs[0].before, pairs[0].after)])
    with Pipeline(tmp_path / "served") as pipeline:
        result = pipeline.caption(pairs[0].before, pairs[0].after)
    assert result.caption in pairs[0].captions
    assert result.score < 0.3 and not result.changed and not result.changes
