"""Greedy decoding with a key/value cache, from which finished rows are dropped.

`decoder_start` runs once and gives `memory_0`, `memory_1`, … `decoder_step` takes those, the cache `past_0`, …, the
last `token` and its `position`, and gives `next_token`, its `log_probability` and the longer cache `present_0`, …
The step picks the rows that are still running by itself (`memory_rows`, `past_rows`), so that the cache never has to
leave the GPU.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tokenizers import Tokenizer

from tabcap.tensors import NUMPY_TYPES, Signature, Tensors, row_count, tensor, texts
from tabcap_serving.options import Options
from tabcap_serving.repository import TOKENIZER, ServedModel
from tabcap_serving.stages.base import Stage


@dataclass
class Sentence:
    ids: list[int] = field(default_factory=list)
    """Without the start and end tokens."""
    steps: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    """The step graph's other outputs, such as `log_probability`, at each step; the end token's is included."""
    start: Tensors = field(default_factory=dict)
    """The start graph's outputs other than the memory."""

    @property
    def confidence(self) -> float:
        return float(np.exp(np.mean(self.steps["log_probability"])))


class GreedyDecoder(Stage):
    """The loop that every model family's decoder stage shares."""

    graphs = ("decoder_start", "decoder_step")
    files: ClassVar[tuple[str, ...]] = (TOKENIZER,)

    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self.counts.update(tokens_generated=0)
        self.transcript: list[Sentence] | None = None
        """Export sets this to a list, to see each sentence word by word."""
        inputs = model.graphs["decoder_step"].inputs
        self._past = {name: spec for name, spec in inputs.items() if name.startswith("past_") and name != "past_rows"}

    def text(self, ids: list[int]) -> str:
        return self.spec.decoding.finish(self.tokenizer.decode(ids, skip_special_tokens=False))

    def generate(self, context: Tensors) -> list[Sentence]:
        """One sentence for each row of the start graph's inputs."""
        start, step = self.sessions["decoder_start"], self.sessions["decoder_step"]
        decoding, count = self.spec.decoding, row_count(context)
        kept = [name for name in self.model.graphs["decoder_start"].outputs if name.startswith("memory_")]
        started = start.run_on_device(context, keep=kept)
        memory = {name: started.pop(name) for name in kept}
        past: dict[str, Any] = {
            name: np.zeros((count, *(max(0, length) for length in spec.shape)), NUMPY_TYPES[spec.dtype])
            for name, spec in self._past.items()
        }
        present = {name: name.replace("past", "present") for name in past}
        sentences = [Sentence(start={name: values[row] for name, values in started.items()}) for row in range(count)]
        running = survivors = np.arange(count, dtype=np.int64)
        token = np.full(count, decoding.start_id, np.int64)
        for position in range(decoding.max_tokens):
            where = {"position": np.array([position], np.int64), "memory_rows": running, "past_rows": survivors}
            outputs = step.run_on_device({"token": token, **where, **memory, **past}, keep=present.values())
            past = {name: outputs.pop(present[name]) for name in past}
            token = outputs.pop("next_token")
            self.counts["tokens_generated"] += len(token)
            for index, (row, word) in enumerate(zip(running.tolist(), token.tolist(), strict=True)):
                for name, values in outputs.items():
                    sentences[row].steps[name].append(values[index])
                if word != decoding.end_id:
                    sentences[row].ids.append(word)
            survivors = np.flatnonzero(token != decoding.end_id)
            if not len(survivors):
                break
            running, token = running[survivors], token[survivors]
        if self.transcript is not None:
            self.transcript += sentences
        return sentences


class Decoder(GreedyDecoder):
    """One sentence for the vectors that were read through the whole maps."""

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        return Signature(
            inputs={"vectors": model.graphs["bottleneck"].outputs["vectors"]},
            outputs={"sentence": tensor("BYTES", 1), "confidence": tensor("FP32", 1)},
        )

    def __call__(self, batch: Tensors) -> Tensors:
        return self.captions(self.generate({"vectors": batch["vectors"]}))

    def captions(self, sentences: list[Sentence]) -> Tensors:
        return {
            "sentence": texts([self.text(sentence.ids) for sentence in sentences], 1),
            "confidence": np.array([[sentence.confidence] for sentence in sentences], np.float32),
        }
