"""The decoder words each region, and the pair as a whole. Where it writes a slot, the region's noun is put in."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tabcap import wording
from tabcap.categories import OTHER
from tabcap.findings import ONE, OTHER_COVER, SEVERAL, Findings, ninth
from tabcap.results import UNNAMED
from tabcap.tensors import Signature, TensorRow, Tensors, row_count, tensor, texts
from tabcap_serving.families.outliner.naming import NAMES
from tabcap_serving.families.outliner.regions import region_tensors
from tabcap_serving.families.outliner.vocabulary import Names
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.decoder import GreedyDecoder


@dataclass(frozen=True)
class _Subject:
    findings: Findings
    noun: str = UNNAMED
    other_cover: str = "ground"


class SlotDecoder(GreedyDecoder):
    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        vectors, regions = model.graphs["bottleneck"].outputs["vectors"], region_tensors(model.spec)
        return Signature(
            inputs={
                "vectors": vectors,
                "region_vectors": vectors,
                "region_names": tensor("BYTES", 1),
                "regions_forced": tensor("INT64", 1),
                "on_land": tensor("INT64", 1),
                **regions,
            },
            outputs={
                "sentence": tensor("BYTES", 1),
                "confidence": tensor("FP32", 1),
                "region_sentences": tensor("BYTES", *regions["region_scores"].shape),
            },
        )

    def __call__(self, batch: Tensors) -> Tensors:
        count, used = row_count(batch), batch["region_scores"] > 0
        each = [_subjects({name: values[row] for name, values in batch.items()}) for row in range(count)]
        subjects = [*(whole for whole, _ in each), *(region for _, regions in each for region in regions)]
        vectors = np.concatenate([batch["vectors"], batch["region_vectors"].reshape(*used.shape, 2, -1)[used]])
        findings = np.array([subject.findings.ids() for subject in subjects], np.int64)
        sentences = self.generate({"vectors": vectors, "findings": findings})
        words = texts([self._filled(one.ids, subject) for one, subject in zip(sentences, subjects, strict=True)])
        region_sentences = np.full(used.shape, b"", object)
        region_sentences[used] = words[count:]
        return {
            "sentence": words[:count, None],
            "confidence": np.array([[sentence.confidence] for sentence in sentences[:count]], np.float32),
            "region_sentences": region_sentences,
        }

    def _filled(self, ids: list[int], subject: _Subject) -> str:
        slots = {
            ONE: wording.one(subject.noun),
            SEVERAL: wording.several(subject.noun),
            OTHER_COVER: wording.one(subject.other_cover),
        }
        return " ".join(slots.get(word, word) for word in filter(None, map(self.tokenizer.id_to_token, ids)))


def _subjects(row: TensorRow) -> tuple[_Subject, list[_Subject]]:
    """The pair's, and each region's. The pair is told of by the kind of change that covers most of it."""
    names = NAMES.validate_json(row["region_names"][0])
    if not names:
        return _Subject(Findings()), []
    # A move is placed where it ends.
    shown = [
        np.argwhere(row["region_cells"][int(one.event != "disappeared")] == number)[:, ::-1]
        for number, one in enumerate(names, 1)
    ]
    centres = np.array([cells.mean(axis=0) + 0.5 for cells in shown]) / row["region_cells"].shape[-1]
    areas = np.array([len(cells) for cells in shown])

    def subject(members: list[int]) -> _Subject:
        """Placed at the member nearest to their common centre, since at that centre itself there is often nothing."""
        first = names[members[areas[members].argmax()]]
        middle = np.average(centres[members], axis=0, weights=areas[members])
        x, y = min(centres[members].tolist(), key=lambda centre: float(np.linalg.norm(centre - middle)))
        other = first.after_object if first.event == "disappeared" else first.before_object
        has_other = bool(row["on_land"][0] or first.event == "changed") and first.before_object != first.after_object
        noun = first.object if len({names[member].object for member in members}) == 1 else _common_noun(first)
        return _Subject(Findings(first.event, len(members) > 1, has_other, ninth(x, y)), noun, other or "ground")

    groups = defaultdict(list)
    for index, one in enumerate(names[: row["regions_forced"][0] or None]):
        groups[one.category, one.event].append(index)
    return subject(max(groups.values(), key=lambda members: areas[members].sum())), [
        subject([i]) for i in range(len(names))
    ]


def _common_noun(names: Names) -> str:
    return UNNAMED if names.category == OTHER else names.category
