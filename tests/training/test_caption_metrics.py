import json
import math
import os

import pytest
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import needs
from tabcap.errors import SetupError
from tabcap.results import Result
from tabcap_training.data.pairs import LabelledChange, Pair, Part
from tabcap_training.evaluation.caption_metrics import read_coco, score_captions
from tabcap_training.evaluation.pointing_game import pointing_game


@pytest.fixture
def no_java(monkeypatch):
    monkeypatch.setenv("PATH", "")


def test_without_java_the_other_metrics_still_have_their_textbook_values(no_java):
    scored = score_captions({"1": "A red cube has been added."}, {"1": ["a red cube has been moved"]})
    assert scored.scores["bleu4"] == pytest.approx(100 * (5 / 6 * 4 / 5 * 3 / 4 * 2 / 3) ** 0.25)
    assert scored.scores["rouge_l"] == pytest.approx(100 * 5 / 6)
    assert scored.scores["meteor"] is None
    assert any("meteor needs Java" in note for note in scored.notes)


def test_real_captions_score_as_with_pycocoevalcaps_own_tokenizer():
    needs.program("java")
    captions = list(json.loads(needs.shared("data/annotations/levir-cc/captions.json").read_bytes()).values())[::40]
    captions.append(["It's the man's (big) café, isn't it?", "The man's café\nisn't big.", '3.5 m -- "wide"'])
    predictions, references = ({str(i): c[part] for i, c in enumerate(captions)} for part in (slice(1), slice(1, 5)))
    tokenized = [
        PTBTokenizer().tokenize({id: [{"caption": text} for text in texts] for id, texts in each.items()})
        for each in (references, predictions)
    ]
    scored = score_captions({id: texts[0] for id, texts in predictions.items()}, references, ["cider"])
    assert scored.scores["cider"] == pytest.approx(100 * Cider().compute_score(*tokenized)[0])


def test_meteor_is_100_for_a_copy_of_the_reference():
    needs.program("java")
    assert score_captions({"1": "A cube has moved."}, {"1": ["a cube has moved"]}, ["meteor"]).scores == {"meteor": 100}


@pytest.mark.parametrize(
    ("fails", "note"), [("true", "Java failed (no runtime)"), ('[ "$1" = -jar ]', "meteor could not be computed")]
)
def test_a_java_that_fails_leaves_the_other_metrics_working(fails, note, monkeypatch, tmp_path):
    java = f"#!/bin/sh\nif {fails}; then echo no runtime >&2; exit 1; fi\nexec cat\n"
    (tmp_path / "java").write_text(java)
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    scored = score_captions({"1": "a cube"}, {"1": ["a cube"]}, ["meteor", "rouge_l"])
    assert scored.scores == {"meteor": None, "rouge_l": 100}
    assert scored.notes[0].startswith(note)


def test_sentence_counts_are_compared_with_the_references(no_java):
    predictions = {"1": "a moved . b left .", "2": "it is 3.5 m away", "3": "", "4": "a. b. c. d"}
    references = {"1": ["A moved. B left."], "2": ["one."], "3": ["one."], "4": ["one. two."]}
    scores = score_captions(predictions, references).scores
    assert (scores["sentence_accuracy"], scores["sentence_mae"]) == (50, 0.75)
    assert math.isfinite(scores["cider"])


def test_a_model_that_cannot_be_downloaded_leaves_the_other_metrics_working(no_java, monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    scored = score_captions({"1": "a cube"}, {"1": ["a cube"]}, ["bertscore", "rouge_l"])
    assert scored.scores == {"bertscore": None, "rouge_l": 100}
    assert "roberta-large" in scored.notes[-1]


def test_coco_files_match_ids_whether_numbers_or_text_and_refuse_a_swap(tmp_path):
    written, wanted = tmp_path / "p.json", tmp_path / "r.json"
    written.write_text(json.dumps([{"image_id": "7", "caption": "a"}]), encoding="utf-8-sig")
    annotations = [{"image_id": 7, "id": index, "caption": text} for index, text in enumerate("bc")]
    wanted.write_text(json.dumps({"images": [{"id": 7}], "annotations": annotations}))
    assert read_coco(written, wanted) == ({"7": "a"}, {"7": ["b", "c"]})
    with pytest.raises(SetupError, match="not swapped"):
        read_coco(wanted, written)
    with pytest.raises(SetupError, match='no reference; the first is "8"'):
        score_captions({"8": "a"}, {"7": ["b"]})


def test_the_pointing_game_counts_the_changes_that_some_sentence_peaks_on():
    boxes = [(0, 0, 20, 20), (60, 0, 80, 20), (0, 60, 20, 80), (60, 60, 80, 80)]
    changes = tuple(LabelledChange(event="appeared", after=Part(box=box)) for box in boxes)
    pair = Pair(id="1", before="", after="", split="test", size=(80, 80), changes=changes)
    maps = [[[float((row, column) == peak) for column in range(4)] for row in range(4)] for peak in ((0, 3), (1, 1))]
    said = [{"caption": "", "box": (0, 0, 1, 1), "score": 1, "attention": grid} for grid in maps]
    fields = {"changed": True, "score": 1, "caption": "", "confidence": 1, "size": (80, 80)}
    assert pointing_game([pair], [Result(**fields, changes=said, model={"name": "", "version": 1})]) == 25
