"""The stage that writes sentences."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from tokenizers import Tokenizer

from tabcap.ngrams import NGRAMS, Ngrams
from tabcap.tensors import Signature, Tensors, tensor, texts
from tabcap_serving.decoding.fixed import FixedSteps
from tabcap_serving.decoding.sentence import Sentence
from tabcap_serving.earlier import growing
from tabcap_serving.options import Options
from tabcap_serving.repository import TOKENIZER, ServedModel
from tabcap_serving.stages.base import Stage


class GreedyDecoder(Stage):
    """What every model family's decoder stage shares."""

    graphs: ClassVar[tuple[str, ...]] = ("decoder_start", "decoder_step")
    files: ClassVar[tuple[str, ...]] = (TOKENIZER, NGRAMS)

    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self.tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self.ngrams = Ngrams.read(folder / NGRAMS) if model.format_version > 1 else Ngrams()
        self.counts.update(tokens_generated=0, decoder_steps=0)
        self.transcript: list[Sentence] | None = None
        """Export sets this to a list, to see each sentence word by word."""
        self._loop: FixedSteps | None = None

    def text(self, ids: list[int]) -> str:
        return self.spec.decoding.finish(self.tokenizer.decode(ids, skip_special_tokens=False))

    @property
    def loop(self) -> FixedSteps:
        start, step = self.sessions["decoder_start"], self.sessions["decoder_step"]
        if self._loop is None or self._loop.step is not step:  # export swaps the sessions, to compare them
            self._loop = FixedSteps(self.model, start, step, self.ngrams)
        return self._loop

    def generate(self, context: Tensors) -> list[Sentence]:
        """One sentence for each row of the start graph's inputs."""
        if self.model.format_version == 1:
            start, step = self.sessions["decoder_start"], self.sessions["decoder_step"]
            return self.record(growing.generate(self.model, start, step, context, self.counts))
        return self.record(self.loop.generate(context, self.counts))

    def record(self, sentences: list[Sentence]) -> list[Sentence]:
        self.counts["tokens_generated"] += sum(len(sentence.steps["log_probability"]) for sentence in sentences)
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
