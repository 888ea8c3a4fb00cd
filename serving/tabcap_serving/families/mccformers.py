"""MCCFormers: … → decoder → result. With no bottleneck, there is nothing to edit, and preprocess refuses edits."""

from itertools import pairwise

import numpy as np

from tabcap.results import Change
from tabcap.tensors import Signature, TensorRow, Tensors, TensorSpec, stack, tensor, texts
from tabcap_serving.decoding.sentence import Sentence
from tabcap_serving.families.wiring import Step, encoding_steps, step
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.boxes import patch_box, strongest_region
from tabcap_serving.stages.decoder import GreedyDecoder
from tabcap_serving.stages.result import DECIMALS, ResultStage


def _paragraph_tensors(model: ServedModel) -> dict[str, TensorSpec]:
    most = (model.spec.decoding.max_tokens + 1) // 2  # a sentence is at least a word and a full stop
    return {
        "change_score": tensor("FP32", 1),
        "sentences": tensor("BYTES", most),
        "sentence_maps": tensor("FP32", most, model.spec.grid**2),
        "sentence_confidences": tensor("FP32", most),
    }


class ParagraphDecoder(GreedyDecoder):
    """Cuts the paragraph at its full stops. A sentence's map is the mean of the attention of its words."""

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        whole = {
            "sentence": tensor("BYTES", 1),
            "confidence": tensor("FP32", 1),
            "maps": tensor("FP32", 2, model.spec.tokens),
        }
        return Signature(inputs=model.graphs["decoder_start"].inputs, outputs=whole | _paragraph_tensors(model))

    def __call__(self, batch: Tensors) -> Tensors:
        return stack([self._row(paragraph) for paragraph in self.generate({"tokens": batch["tokens"]})])

    def _row(self, paragraph: Sentence) -> Tensors:
        attention, logs = np.array(paragraph.steps["attention"]), np.array(paragraph.steps["log_probability"])
        most, patches = _paragraph_tensors(self.model)["sentence_maps"].shape
        sentences, maps, confidences = [""] * most, np.zeros((most, patches), np.float32), np.zeros(most, np.float32)
        spans = sentence_spans(paragraph.ids, self.tokenizer.token_to_id("."))
        for index, span in enumerate(spans):
            sentences[index] = self.text(paragraph.ids[span])
            maps[index], confidences[index] = attention[span].mean(axis=0), np.exp(logs[span].mean())
        score = self.spec.score(1 - paragraph.start["unchanged"]).astype(np.float32)
        # One map serves both images. Its mass is the score, as with the bottleneck, and the rest stands for CLS.
        whole = np.append(1 - score, score * (maps[: len(spans)] if spans else attention).mean(axis=0))
        return {
            "sentence": texts([self.text(paragraph.ids)]),
            "confidence": np.array([paragraph.confidence], np.float32),
            "maps": np.stack([whole, whole]),
            "change_score": score,
            "sentences": texts(sentences),
            "sentence_maps": maps,
            "sentence_confidences": confidences,
        }


def sentence_spans(ids: list[int], stop: int | None) -> list[slice]:
    """The words between full stops; an unfinished last sentence counts too."""
    stops = [-1, *(index for index, word in enumerate(ids) if word == stop), len(ids)]
    return [slice(start + 1, end) for start, end in pairwise(stops) if end > start + 1]


class ParagraphResult(ResultStage):
    """Each sentence is a change, which carries its own map and a box around that map's peak."""

    @classmethod
    def more_inputs(cls, model: ServedModel) -> dict[str, TensorSpec]:
        return _paragraph_tensors(model)

    def score(self, row: TensorRow) -> float:
        return float(row["change_score"][0])

    def changes(self, row: TensorRow, size: tuple[int, int], score: float) -> list[Change]:
        grid, changes = self.spec.grid, []
        for index in np.flatnonzero(row["sentence_confidences"]):
            patches = row["sentence_maps"][index]
            peak = strongest_region(np.tile(np.append(0, patches), (2, 1)), grid)
            fields = {
                "caption": row["sentences"][index].decode(),
                "box": patch_box(peak.any(axis=0), size),
                "score": round(score * float(row["sentence_confidences"][index]), DECIMALS),
                "attention": patches.astype(np.float64).round(DECIMALS).reshape(grid, grid).tolist(),
            }
            changes.append(Change.model_validate(fields))
        return sorted(changes, key=lambda change: -change.score)


def steps(model: ServedModel) -> list[Step]:
    return [*encoding_steps(model), step(model, "decoder", ParagraphDecoder), step(model, "result", ParagraphResult)]
