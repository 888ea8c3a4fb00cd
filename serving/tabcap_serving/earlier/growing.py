"""The loop for repositories of format 1, whose step takes one `token` and lengthens the cache by one.

That step picks the rows that are still running by itself, from `memory_rows` and `past_rows`.
"""

from collections import Counter
from typing import Any

import numpy as np

from tabcap.tensors import NUMPY_TYPES, Tensors, row_count
from tabcap_serving.decoding.sentence import Sentence
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes import Session


def generate(
    model: ServedModel, start: Session, step: Session, context: Tensors, counts: Counter[str]
) -> list[Sentence]:
    decoding, count = model.spec.decoding, row_count(context)
    kept = [name for name in model.graphs["decoder_start"].outputs if name.startswith("memory_")]
    started = start.run_on_device(context, keep=kept)
    memory = {name: started.pop(name) for name in kept}
    past: dict[str, Any] = {
        name: np.zeros((count, *(max(0, length) for length in spec.shape)), NUMPY_TYPES[spec.dtype])
        for name, spec in model.graphs["decoder_step"].inputs.items()
        if name.startswith("past_") and name != "past_rows"
    }
    present = {name: name.replace("past", "present") for name in past}
    sentences = [Sentence(start={name: values[row] for name, values in started.items()}) for row in range(count)]
    running = survivors = np.arange(count, dtype=np.int64)
    token = np.full(count, decoding.start_id, np.int64)
    for position in range(decoding.max_tokens):
        where = {"position": np.array([position], np.int64), "memory_rows": running, "past_rows": survivors}
        outputs = step.run_on_device({"token": token, **where, **memory, **past}, keep=present.values())
        counts["decoder_steps"] += 1
        past = {name: outputs.pop(present[name]) for name in past}
        token = outputs.pop("next_token")
        for index, (row, word) in enumerate(zip(running.tolist(), token.tolist(), strict=True)):
            for name, values in outputs.items():
                sentences[row].steps[name].append(values[index])
            if word != decoding.end_id:
                sentences[row].ids.append(word)
        survivors = np.flatnonzero(token != decoding.end_id)
        if not len(survivors):
            break
        running, token = running[survivors], token[survivors]
    return sentences
