"""Greedy decoding in steps of fixed shapes, each of which can check a draft of several words.

`decoder_start` runs once and gives `memory_0`, `memory_1`, … `decoder_step` takes those, the cache `past_0`, …, and
`tokens` with their `positions`, both [rows, window]. It gives the `next_token` after each, its `log_probability`, and
the cache `present_0`, … with the tokens written in. A row's first token is certain, and the others are a draft. A draft
word counts only if the step chose it too, so a sentence is what one word at a time would have given.
"""

from collections import Counter
from itertools import cycle

import numpy as np

from tabcap.ngrams import Ngrams
from tabcap.spec import Decoding
from tabcap.tensors import NUMPY_TYPES, Tensors, row_count, rows
from tabcap_serving.decoding.sentence import Sentence
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes import Session
from tabcap_serving.runtimes.replay import Replay, allocate
from tabcap_serving.runtimes.session import Buffer, fill

WIDEST_WINDOW = 12
TOKENS_A_STEP = {"cuda": 768, "cpu": 6, "cpu int8": 4}
"""A step with this many costs little more than one with a single token, which waits for weights or for launches.

The CPU's are the quickest for TAB4IDC's decoder. The GPU's is an estimate.
"""


def bucket_sizes(max_batch: int) -> list[int]:
    """The numbers of rows that a step is run with. A batch is padded to the next."""
    return [*(2**power for power in range((max_batch - 1).bit_length())), max_batch]


class FixedSteps:
    def __init__(self, model: ServedModel, start: Session, step: Session, ngrams: Ngrams) -> None:
        self.start, self.step = start, step
        self._model, self._ngrams = model, ngrams
        self._buckets: dict[int, _Bucket] = {}
        self._tokens = TOKENS_A_STEP.get(f"{step.device} {model.precision}", TOKENS_A_STEP[step.device])

    def generate(self, context: Tensors, counts: Counter[str]) -> list[Sentence]:
        most = self._model.max_batch
        parts = (rows(context, first, first + most) for first in range(0, row_count(context), most))
        sentences = []
        for part in parts:
            for name, buffer in self.context(row_count(part)).items():
                fill(buffer, part[name])
            sentences += self.write(row_count(part), counts)
        return sentences

    def context(self, count: int) -> dict[str, Buffer]:
        """The start graph's inputs, on the device. Put `count` rows first in each, and then call `write`."""
        return self._bucket(count).context

    def write(self, count: int, counts: Counter[str]) -> list[Sentence]:
        bucket, decoding = self._bucket(count), self._model.spec.decoding
        size = bucket.size
        window = min(WIDEST_WINDOW, max(1, self._tokens // size)) if self._ngrams.following else 1
        started = bucket.start({})
        writers = [_Writer(decoding, {name: values[row] for name, values in started.items()}) for row in range(count)]
        steps = cycle(bucket.steps)
        while running := {row: writer for row, writer in enumerate(writers) if not writer.done}:
            # The position after the last is nowhere: a token there writes nothing to the cache.
            tokens = np.full((size, window), decoding.start_id, np.int64)
            positions = np.full((size, window), decoding.max_tokens, np.int64)
            for row, writer in running.items():
                tokens[row], positions[row] = writer.propose(self._ngrams, window)
            outputs = next(steps)({"tokens": tokens, "positions": positions})
            counts["decoder_steps"] += 1
            for row, writer in running.items():
                writer.accept(tokens[row].tolist(), {name: values[row] for name, values in outputs.items()})
        return [writer.sentence for writer in writers]

    def _bucket(self, count: int) -> "_Bucket":
        size = next(size for size in bucket_sizes(self._model.max_batch) if size >= count)
        if size not in self._buckets:
            self._buckets[size] = _Bucket(self._model, self.start, self.step, size)
        return self._buckets[size]


class _Bucket:
    """The buffers for one number of rows. There are two caches, and each step reads one and writes the other."""

    def __init__(self, model: ServedModel, start: Session, step: Session, size: int) -> None:
        def buffers(graph: str, prefix: str = "") -> dict[str, Buffer]:
            return {
                name: allocate(step, np.zeros((size, *spec.shape), NUMPY_TYPES[spec.dtype]))
                for name, spec in model.graphs[graph].inputs.items()
                if name.startswith(prefix)
            }

        self.size, self.context = size, buffers("decoder_start")
        memory, caches = buffers("decoder_step", "memory_"), [buffers("decoder_step", "past_") for _ in range(2)]
        self.start = Replay(start, self.context, memory)
        self.steps = [
            Replay(step, memory | read, {name.replace("past", "present"): buffer for name, buffer in written.items()})
            for read, written in (caches, caches[::-1])
        ]


class _Writer:
    """One row's sentence so far."""

    def __init__(self, decoding: Decoding, start: Tensors) -> None:
        self.sentence, self.done = Sentence(start=start), False
        self._decoding = decoding
        self._hints: list[int] = []

    def propose(self, ngrams: Ngrams, window: int) -> tuple[list[int], np.ndarray]:
        known = [self._decoding.start_id, *self.sentence.ids]
        positions = np.minimum(len(known) - 1 + np.arange(window), self._decoding.max_tokens)
        return [known[-1], *ngrams.draft(known, window - 1, self._hints)], positions

    def accept(self, tokens: list[int], outputs: Tensors) -> None:
        """Take the step's words up to the first that the draft did not foresee."""
        words = outputs.pop("next_token").tolist()
        for place, word in enumerate(words):
            for name, values in outputs.items():
                self.sentence.steps[name].append(values[place])
            if word != self._decoding.end_id:
                self.sentence.ids.append(word)
            self.done = word == self._decoding.end_id or len(self.sentence.ids) == self._decoding.max_tokens
            if self.done or tokens[place + 1 : place + 2] != [word]:
                self._hints = words[place + 1 :]
                return
