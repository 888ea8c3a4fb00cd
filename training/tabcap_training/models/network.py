"""The shape that every model has, and so the graphs that export writes."""

import torch
from torch import Tensor, nn

from tabcap.spec import ModelSpec
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.language import LanguageModel


class Network(nn.Module):
    """Pixels → features of each image → tokens of the pair. Subclasses turn the tokens into words."""

    mean: Tensor
    std: Tensor
    borrowed: tuple[str, ...] = ()
    """The starts of the names of other frozen weights, which a checkpoint names instead of storing."""
    cached_bits = 16
    """In which a frozen backbone's features are kept on disk: 16, or 8 where they are many."""

    def __init__(self, spec: ModelSpec, image_encoder: nn.Module, pair_encoder: nn.Module, *, frozen: bool) -> None:
        super().__init__()
        self.spec = spec
        self.image_encoder = image_encoder
        self.pair_encoder = pair_encoder
        self.frozen = frozen  # the image encoder is a backbone: never trained or stored, and its features are cached
        self.register_buffer("mean", torch.tensor(spec.preprocessing.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(spec.preprocessing.std).view(3, 1, 1), persistent=False)

    def encode_image(self, pixels: Tensor) -> Tensor:
        """uint8 [batch, size, size, 3] → features [batch, tokens, width]."""
        return self.image_encoder(self.normalise(pixels))

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels.to(self.mean.dtype).permute(0, 3, 1, 2) / 255 - self.mean) / self.std

    def encode_pair(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        """`tokens`, and whatever else the architecture tells the later stages, each with the batch first."""
        return self.pair_encoder(before, after)

    def stored_weights(self) -> dict[str, Tensor]:
        left_out = (*self.borrowed, "image_encoder.") if self.frozen else self.borrowed
        return {key: value for key, value in self.state_dict().items() if not key.startswith(left_out)}


class TabNetwork(Network):
    """A model whose language model sees the images only through the bottleneck."""

    def __init__(
        self,
        spec: ModelSpec,
        image_encoder: nn.Module,
        pair_encoder: nn.Module,
        bottleneck: Bottleneck,
        language: LanguageModel,
        *,
        frozen: bool,
    ) -> None:
        super().__init__(spec, image_encoder, pair_encoder, frozen=frozen)
        self.bottleneck = bottleneck
        self.language = language
