"""The decoder words each region, and the pair as a whole. Where it writes a slot, the region's noun is put in."""

import numpy as np

from tabcap.tensors import Signature, TensorRow, Tensors, each_row, tensor, texts
from tabcap_serving.decoding.sentence import Sentence
from tabcap_serving.families.outliner.naming import NAMES
from tabcap_serving.families.outliner.regions import region_tensors
from tabcap_serving.families.outliner.splitting import sizes_of
from tabcap_serving.families.outliner.subjects import Subject, Subjects, Told
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.decoder import GreedyDecoder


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
        """Every pair's first sentence is written ahead of all the others, since export compares it as the caption."""
        count, limit = batch["region_scores"].shape
        region_vectors = batch["region_vectors"].reshape(count, limit, 2, -1)
        firsts, seconds = {}, {}
        regions: dict[tuple[int, int], Subject] = {}
        for row, tensors in enumerate(each_row(batch)):
            whole, own = self._subjects(tensors)
            firsts[row] = whole[0]
            if len(whole) > 1:
                seconds[row] = whole[1]
            regions |= {(row, index): subject for index, subject in own.items()}

        subjects = [*firsts.values(), *seconds.values(), *regions.values()]
        vectors = np.stack([*batch["vectors"][[*firsts, *seconds]], *(region_vectors[place] for place in regions)])
        findings = np.array([subject.findings.ids(sizes_of(self.spec).detailed) for subject in subjects], np.int64)
        sentences = self.generate({"vectors": vectors, "findings": findings})
        words = [self._filled(one, subject) for one, subject in zip(sentences, subjects, strict=True)]

        captions, confidences = words[:count], [one.confidence for one in sentences[:count]]
        for index, row in enumerate(seconds, count):
            captions[row] += f". {words[index]}"
            confidences[row] = _joint_confidence([sentences[row], sentences[index]])
        region_sentences = np.full((count, limit), b"", object)
        for index, place in enumerate(regions, count + len(seconds)):
            region_sentences[place] = words[index].encode()
        return {
            "sentence": texts(captions, 1),
            "confidence": np.array(confidences, np.float32)[:, None],
            "region_sentences": region_sentences,
        }

    def _subjects(self, row: TensorRow) -> tuple[list[Subject], dict[int, Subject]]:
        """The pair's, and each region's by its index. If the caller painted some, the pair's are of those alone."""
        changes = {
            index: Told(names, row["region_cells"][int(names.event != "disappeared")] == index + 1)
            for index, names in enumerate(NAMES.validate_json(row["region_names"][0]))
            if not names.is_nothing
        }
        subjects = Subjects(list(changes.values()), bool(row["on_land"][0]), sizes_of(self.spec))
        chosen = list(changes.values())[: row["regions_forced"][0] or None]
        return subjects.of_pair(chosen), {index: subjects.of_change(change) for index, change in changes.items()}

    def _filled(self, sentence: Sentence, subject: Subject) -> str:
        words = filter(None, map(self.tokenizer.id_to_token, sentence.ids))
        return "".join("," if word == "," else f" {subject.slots.get(word, word)}" for word in words).lstrip()


def _joint_confidence(sentences: list[Sentence]) -> float:
    return float(np.exp(np.concatenate([sentence.steps["log_probability"] for sentence in sentences]).mean()))
