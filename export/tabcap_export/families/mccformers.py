"""MCCFormers: the decoder reads the pair's tokens directly, and tells where it looked for each word."""

from collections.abc import Sequence

from torch import Tensor, nn

from tabcap_export.graphs import DecoderStep, Graph, encoder_graphs, numbered
from tabcap_training.models.mccformers import MccNetwork, ParagraphDecoder


class _Start(nn.Module):
    def __init__(self, model: MccNetwork) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Tensor) -> tuple[Tensor, ...]:
        memory = self.model.language.remember(tokens)
        return *memory, self.model.unchanged(memory).unsqueeze(1)


class _Step(DecoderStep):
    extra_outputs = ("attention",)

    def __init__(self, language: ParagraphDecoder) -> None:
        super().__init__()
        self.language = language

    def step(
        self, token: Tensor, position: Tensor, past: list[Tensor], memory: list[Tensor]
    ) -> tuple[Sequence[Tensor], list[Tensor]]:
        logits, attention, present = self.language.step(token, position, past, memory)
        return (*self.best_word(logits), attention.float()), present


def graphs(model: MccNetwork) -> dict[str, Graph]:
    encoders, tokens = encoder_graphs(model)
    memories = numbered("memory", len(model.language.layers))
    start = Graph(_Start(model), {"tokens": tokens}, (*memories, "unchanged"))
    started = start.run(start.example)
    step = _Step(model.language).graph([started[name] for name in memories])
    return encoders | {"decoder_start": start, "decoder_step": step}
