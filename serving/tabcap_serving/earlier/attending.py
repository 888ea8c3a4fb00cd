"""The first stage of TAB4IDC on a GPU in repositories of format 2, whose decoder is a stage of its own."""

from tabcap.tensors import Signature, Tensors, chunks, join
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.encoder import Encoder
from tabcap_serving.stages.on_device import attending_inputs, encoded


class AttendingEncoder(Stage):
    graphs = (*Encoder.graphs, "bottleneck")

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        return Signature(inputs=attending_inputs(model), outputs=model.graphs["bottleneck"].outputs)

    def __call__(self, batch: Tensors) -> Tensors:
        attend = self.sessions["bottleneck"].run_on_device
        return join([attend(encoded(self.sessions, part)) for part in chunks(batch, self.model.max_batch)])
