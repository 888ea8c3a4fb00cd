"""The outliner: the graphs of a model with a bottleneck, and those of its namer."""

import io

import numpy as np
import torch
from torch import Tensor, nn

from tabcap.findings import Findings
from tabcap_export.families.tab import bottleneck_graph, decoder_graphs
from tabcap_export.graphs import EXAMPLE_ROWS, Graph, calibration_images, encoder_graphs
from tabcap_serving.families.outliner.naming import NOUNS, TEXT_TOKENIZER
from tabcap_training.models.outliner import Outliner


class _InFloat32(nn.Module):
    """A module whose outputs are a graph's: a tuple, and in float32 whatever it computes in."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self.module(*inputs)
        return tuple(output.float() for output in (outputs if isinstance(outputs, tuple) else (outputs,)))


class _Start(nn.Module):
    def __init__(self, model: Outliner) -> None:
        super().__init__()
        self.prompt, self.language = model.prompt, model.language

    def forward(self, vectors: Tensor, findings: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.language.remember(self.prompt(vectors.to(self.language.word_bias.dtype), findings)))


def graphs(model: Outliner) -> dict[str, Graph]:
    encoders, tokens = encoder_graphs(model)
    bottleneck, vectors = bottleneck_graph(model, tokens)
    decoder = decoder_graphs(model, vectors)
    findings = torch.tensor([Findings().ids(model.sizes.detailed)] * EXAMPLE_ROWS)
    decoder["decoder_start"] = Graph(
        _Start(model), {"vectors": vectors, "findings": findings}, decoder["decoder_start"].outputs
    )
    return encoders | {"bottleneck": bottleneck} | _namer_graphs(model, vectors) | decoder


def _namer_graphs(model: Outliner, vectors: Tensor) -> dict[str, Graph]:
    image, text = model.namer.image, model.namer.text
    patches = image.grid**2
    return {
        "closeup_encoder": Graph(
            _InFloat32(image),
            {"pixels": torch.zeros(EXAMPLE_ROWS, image.side, image.side, 3, dtype=torch.uint8)},
            ("tokens",),
            calibration=lambda: {"pixels": calibration_images(image.side)},
        ),
        "closeup_pooling": Graph(
            _InFloat32(model.namer.pooling),
            {"tokens": torch.zeros(EXAMPLE_ROWS, patches, image.width), "maps": torch.ones(EXAMPLE_ROWS, 3, patches)},
            ("embeddings",),
            {name: {0: "batch", 1: "regions"} for name in ("maps", "embeddings")},
        ),
        "naming": Graph(
            _InFloat32(model.naming),
            {"vectors": vectors, "embeddings": torch.zeros(EXAMPLE_ROWS, 2, image.width)},
            ("categories", "seen"),
        ),
        "text_encoder": Graph(
            _InFloat32(text),
            {"ids": torch.zeros(EXAMPLE_ROWS, len(text.positions), dtype=torch.int64)},
            ("embeddings",),
        ),
    }


def files(model: Outliner) -> dict[str, bytes]:
    np.save(nouns := io.BytesIO(), torch.cat([model.naming.nouns, model.naming.phrases]).numpy())
    return {NOUNS: nouns.getvalue(), TEXT_TOKENIZER: model.namer.tokenizer().to_str().encode()}
