"""Everything that a run needs to go on exactly where it stopped, in one file that is replaced atomically."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from accelerate import Accelerator
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.optim import Optimizer

from tabcap.errors import SetupError
from tabcap.files import replacing
from tabcap.fingerprints import checkpoint_hash
from tabcap_training.objectives.base import Objective

FORMAT_VERSION = 3
STATE, BEST, START = "state.safetensors", "checkpoint", "start"
"""In a run's folder. `start` is a copy of the bundled model, if it began from that, since an upgrade replaces it."""


@dataclass
class Progress:
    settings: dict[str, Any]
    """All that decides the run's result. Sets and checkpoints stand in it by their hashes."""
    step: int = 0
    out_of_time: bool = False
    best_quality: float = -math.inf
    scaler: dict[str, Any] | None = None
    chosen: str = ""
    """After the last step: the hash of the best checkpoint, as it was before its calibration."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, out: Path) -> Self | None:
        if not (path := out / STATE).exists():
            return None
        try:
            with safe_open(path, "pt") as file:
                fields = json.loads(file.metadata()["run"])
        except SafetensorError as error:
            raise SetupError(f"{path} is damaged ({error}); remove it to start the run again") from error
        if fields["format_version"] > FORMAT_VERSION:
            raise SetupError(f"{path} was written by a later release: upgrade tabcap")
        return cls(**fields)

    def is_finished(self, out: Path) -> bool:
        """A second calibration would move the weights again, and a run that began from them could not resume."""
        return bool(self.chosen) and (out / BEST).is_dir() and checkpoint_hash(out / BEST) != self.chosen

    def require(self, settings: dict[str, Any], out: Path) -> None:
        keys = sorted(self.settings | settings)
        if differing := [key for key in keys if self.settings.get(key) != settings.get(key)]:
            raise SetupError(
                f"{out} holds a run with another value of {', '.join(differing)} "
                "(files count by their contents); set another `out`, or remove it"
            )


class RunState:
    """The weights that are trained, their optimisers' moments, and the progress."""

    def __init__(
        self, out: Path, objective: Objective, optimizers: dict[str, Optimizer], accelerator: Accelerator
    ) -> None:
        self.path = out / STATE
        self.weights = {name: weight for name, weight in objective.named_parameters() if weight.requires_grad}
        self.optimizers = optimizers
        self.scaler = accelerator.scaler

    def save(self, progress: Progress) -> None:
        tensors = {f"weights/{name}": weight.detach() for name, weight in self.weights.items()}
        for kind, optimizer in self.optimizers.items():
            for index, moments in optimizer.state_dict()["state"].items():
                tensors |= {f"{kind}/{index}/{name}": value for name, value in moments.items()}
        progress.scaler = self.scaler.state_dict() if self.scaler else None
        tensors = {key: value.contiguous() for key, value in tensors.items()}
        with replacing(self.path) as draft:
            save_file(tensors, draft, {"run": json.dumps(asdict(progress))})

    def restore(self, progress: Progress) -> None:
        stored = read_tensors(self.path)
        weights = stored["weights"]
        for name, value in weights.items():
            rows = torch.atleast_1d(value)  # an upgrade may have added words, which keep their fresh rows
            torch.atleast_1d(self.weights[name].data)[: len(rows)] = rows
        if self.scaler:
            self.scaler.load_state_dict(progress.scaler)
        if any(name not in weights or weights[name].shape != own.shape for name, own in self.weights.items()):
            return  # the moments no longer fit, and are soon gathered again
        for kind, optimizer in self.optimizers.items():
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, value in stored[kind].items():
                index, _, name = key.partition("/")
                moments[int(index)][name] = value
            optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(moments)})


def read_tensors(path: Path) -> dict[str, dict[str, Tensor]]:
    """A state's tensors: the "weights" by name, and the moments of each optimiser."""
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(path).items():
        group, _, name = key.partition("/")
        groups[group][name] = value
    return groups
