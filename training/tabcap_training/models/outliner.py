"""The outliner: masks from a comparison, the paper's bottleneck, a namer, and a decoder that says the name's slot."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.findings import choices
from tabcap.spec import ModelSpec, OutlinerSpec
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.language import LanguageModel
from tabcap_training.models.network import TabNetwork
from tabcap_training.models.outlining import OutliningComparison, PatchFeatures, swapped
from tabcap_training.models.siglip import Siglip

CLS_BIAS = 5.0  # about ln(patches): an untrained map starts half on CLS
CONTRAST = 0.5  # of the other date's embedding is taken away, and with it the surroundings that both share
DOUBT = 0.01  # added to each chance that the bottleneck gives, since it is far too sure on cameras that it never saw


class Naming(nn.Module):
    """A change's category, from three readings that all look through its map.

    They are the bottleneck's vector, the likeness of the namer's embedding to each category's nouns, and a linear
    probe of that embedding. `trust` weighs them, as fitted to held-back pairs.
    """

    nouns: Tensor
    phrases: Tensor
    members: Tensor
    probe: Tensor
    trust: Tensor

    def __init__(self, spec: OutlinerSpec, namer: Siglip) -> None:
        super().__init__()
        count, width, self.scale = len(spec.categories), namer.image.width, namer.scale
        self.reader = nn.Linear(spec.language.width, count)
        self.register_buffer("nouns", torch.zeros(len(spec.nouns), width))
        self.register_buffer("probe", torch.zeros(count, width + 1))
        self.register_buffer("trust", torch.tensor([1.0, 0, 0]).repeat(count, 1))
        self.register_buffer("phrases", torch.zeros(len(spec.phrases), width), persistent=bool(spec.phrases))
        members = F.one_hot(torch.tensor([index for _, index in spec.nouns + spec.looks])).float()
        self.register_buffer("members", members / members.sum(0), persistent=False)

    def contrasted(self, embeddings: Tensor) -> Tensor:
        """[changes, 2, width], zero where a date was not looked at. Products with text embeddings are then logits."""
        return self.scale * (embeddings - CONTRAST * swapped(embeddings))

    def readings(self, vectors: Tensor, embeddings: Tensor) -> Tensor:
        """Logits [changes, 2, categories, 3]."""
        contrasted = self.contrasted(embeddings)
        nouns = contrasted @ torch.cat([self.nouns, self.phrases])[: len(self.members)].T
        worded = ((nouns - nouns.amax(-1, keepdim=True)).exp() @ self.members + 1e-12).log()
        probed = F.linear(contrasted, self.probe[:, 1:], self.probe[:, 0])
        read = (self.reader(vectors).softmax(-1) + DOUBT).log()
        return torch.stack([read, worded, probed], dim=-1)

    def forward(self, vectors: Tensor, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """For each change and date: the categories' logits, and the contrasted embedding."""
        return (self.readings(vectors, embeddings) * self.trust).sum(-1), self.contrasted(embeddings)


class Prompt(nn.Module):
    """What the decoder reads: the bottleneck's vectors [batch, 2, width], marked with `Findings.ids`."""

    def __init__(self, spec: OutlinerSpec) -> None:
        super().__init__()
        self.findings = nn.Embedding(sum(choices(spec.detailed)), spec.language.width)

    def forward(self, vectors: Tensor, findings: Tensor) -> Tensor:
        return vectors + self.findings(findings).sum(1, keepdim=True)


class Outliner(TabNetwork):
    cached_bits = 8
    borrowed = ("namer.",)

    def __init__(self, spec: ModelSpec) -> None:
        sizes = spec.architecture
        assert isinstance(sizes, OutlinerSpec)
        backbone = PatchFeatures(sizes, spec.grid)
        super().__init__(
            spec,
            backbone,
            OutliningComparison(sizes, backbone.width, spec.grid),
            Bottleneck(sizes.width, sizes.language.width, CLS_BIAS),
            LanguageModel(sizes.language, ordered=True),
            frozen=True,
        )
        self.sizes = sizes
        self.namer = Siglip(sizes.namer, sizes.closeup)
        self.naming = Naming(sizes, self.namer)
        self.prompt = Prompt(sizes)
