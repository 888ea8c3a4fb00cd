"""The stages that make a change of each region: its override, its sentence and its fields."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel

from tabcap.results import Change, Transition
from tabcap.tensors import Signature, TensorRow, Tensors, TensorSpec, row_count, tensor, texts
from tabcap_serving.decoding.sentence import Sentence
from tabcap_serving.earlier.nouns import Noun, NounReader
from tabcap_serving.earlier.splitting import split_regions
from tabcap_serving.families.wiring import Step, attention_steps, second_pass, step
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.decoder import Decoder
from tabcap_serving.stages.result import DECIMALS, BottleneckResult, patch_change

HINTS = ("appearance", "centres")  # only the compact model gives them


class _Said(BaseModel):
    """An element of `region_sentences`. Repositories of format 1 wire no other tensor from the decoder's regions."""

    caption: str
    noun: Noun | None


class Regions(Stage):
    """Turns a pair's attention into one override for each change, for the bottleneck's second pass."""

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        limit, tokens = _limit(model), model.spec.tokens
        encoded = model.graphs["pair_encoder"].outputs
        return Signature(
            inputs={"maps": tensor("FP32", -1, tokens)} | {name: encoded[name] for name in HINTS if name in encoded},
            outputs={
                "region_maps": tensor("FP32", 2 * limit, tokens),
                "region_weights": tensor("FP32", 2 * limit),
                "region_scores": tensor("FP32", limit),
            },
        )

    def __call__(self, batch: Tensors) -> Tensors:
        looks, centres = (batch.get(name, [None] * len(batch["maps"])) for name in HINTS)
        split = [split_regions(maps, looks[row], centres[row], self.spec) for row, maps in enumerate(batch["maps"])]
        maps = np.stack([overrides.reshape(-1, self.spec.tokens) for overrides, _ in split])
        return {
            "region_maps": maps,
            "region_weights": np.ones(maps.shape[:2], np.float32),
            "region_scores": np.stack([scores for _, scores in split]),
        }


class RegionDecoder(Decoder):
    """Besides the sentence for the whole maps, one for each region that is not empty, all in one batch."""

    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self._nouns = NounReader(self.tokenizer) if model.spec.family.categories else None

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        whole, limit = super().signature(model), _limit(model)
        return Signature(
            inputs=whole.inputs | {"region_vectors": whole.inputs["vectors"], "region_scores": tensor("FP32", limit)},
            outputs=whole.outputs | {"region_sentences": tensor("BYTES", limit)},
        )

    def __call__(self, batch: Tensors) -> Tensors:
        used, count = batch["region_scores"] > 0, row_count(batch)
        regions = batch["region_vectors"].reshape(*used.shape, 2, -1)[used]
        sentences = self.generate({"vectors": np.concatenate([batch["vectors"], regions])})
        said = np.full(used.shape, b"", object)
        said[used] = texts([self._said(sentence) for sentence in sentences[count:]])
        return self.captions(sentences[:count]) | {"region_sentences": said}

    def _said(self, sentence: Sentence) -> str:
        noun = self._nouns.read(sentence) if self._nouns else None
        return _Said(caption=self.text(sentence.ids), noun=noun).model_dump_json()


class RegionResult(BottleneckResult):
    """A region's event is told by the maps that it lies in."""

    @classmethod
    def more_inputs(cls, model: ServedModel) -> dict[str, TensorSpec]:
        limit = _limit(model)
        return {
            "region_maps": tensor("FP32", 2 * limit, model.spec.tokens),
            "region_scores": tensor("FP32", limit),
            "region_sentences": tensor("BYTES", limit),
        }

    def changes(self, row: TensorRow, size: tuple[int, int], score: float) -> list[Change]:
        patches = row["region_maps"][:, 1:].reshape(-1, 2, self.spec.grid, self.spec.grid) > 0
        changes = []
        for index in np.flatnonzero(row["region_scores"]):
            said = _Said.model_validate_json(row["region_sentences"][index])
            change = patch_change(said.caption, patches[index], size, float(row["region_scores"][index]))
            change.event = _event(change)
            if noun := said.noun:
                change.category, change.object = noun.category, noun.object
                change.object_score = round(noun.score, DECIMALS)
                change.before_object = noun.object if change.before_box else None
                change.after_object = noun.object if change.after_box else None
            changes.append(change)
        return changes or super().changes(row, size, score)  # a score that was rounded up to the threshold


def region_steps(model: ServedModel) -> list[Step]:
    return [
        *attention_steps(model),
        step(model, "regions", Regions),
        second_pass(model),
        step(model, "decoder", RegionDecoder),
        step(model, "result", RegionResult),
    ]


def _event(change: Change) -> Transition:
    if change.before_box and change.after_box:
        return "moved"
    return "disappeared" if change.before_box else "appeared"


def _limit(model: ServedModel) -> int:
    assert model.spec.regions is not None
    return model.spec.regions.limit
