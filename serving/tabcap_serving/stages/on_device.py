"""The paper's model on a GPU, where features, tokens and vectors go from graph to graph without leaving it."""

from collections.abc import Mapping
from typing import Any

from tabcap.request import SIDES
from tabcap.tensors import Signature, Tensors, chunks, join, row_count
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes import Session
from tabcap_serving.stages.decoder import Decoder
from tabcap_serving.stages.encoder import Encoder


class OnDevice(Decoder):
    """It has no caches: a GPU encodes a pair in less time than the copies to and from one would take."""

    graphs = (*Encoder.graphs, "bottleneck", *Decoder.graphs)

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        maps = {"attention": model.graphs["bottleneck"].outputs["attention"]}
        return Signature(inputs=attending_inputs(model), outputs=super().signature(model).outputs | maps)

    def __call__(self, batch: Tensors) -> Tensors:
        return join([self._caption(part) for part in chunks(batch, self.model.max_batch)])

    def _caption(self, batch: Tensors) -> Tensors:
        count = row_count(batch)
        maps = self.sessions["bottleneck"].run_into(encoded(self.sessions, batch), self.loop.context(count))
        return maps | self.captions(self.record(self.loop.write(count, self.counts)))


def attending_inputs(model: ServedModel) -> dict[str, Any]:
    edits = {name: spec for name, spec in model.graphs["bottleneck"].inputs.items() if name != "tokens"}
    return Encoder.signature(model).inputs | edits


def encoded(sessions: Mapping[str, Session], batch: Tensors) -> dict[str, Any]:
    """The bottleneck's inputs: the batch's edits, and in place of its images their tokens, still on the device."""
    edits, features = dict(batch), {}
    for side in SIDES:
        pixels = {"pixels": edits.pop(f"{side}_image")}
        features[f"{side}_features"] = sessions["image_encoder"].run_on_device(pixels, ["features"])["features"]
    return edits | sessions["pair_encoder"].run_on_device(features, ["tokens"])
