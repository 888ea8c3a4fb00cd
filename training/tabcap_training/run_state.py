"""Everything that a run needs to go on exactly where it stopped, in one file that is replaced atomically."""

import json
import math
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from tabcap.bundled import RELEASE_1_CHECKPOINT
from tabcap.errors import SetupError
from tabcap.files import file_hash
from tabcap.fingerprints import checkpoint_hash
from tabcap_training.checkpoint import locate
from tabcap_training.config import TrainConfig
from tabcap_training.data.pairs import PAIRS
from tabcap_training.objectives.base import Objective

FORMAT_VERSION = 1
_FILE = "state.safetensors"
_FREE = {"out", "cache", "save_every", "validate_every", "accumulate"}  # may change between two parts of a run


class RunState:
    def __init__(
        self, config: TrainConfig, objective: Objective, optimizer: torch.optim.Optimizer, accelerator: Accelerator
    ) -> None:
        self.path = config.out / _FILE
        self.settings = config.model_dump(mode="json", exclude=_FREE, exclude_defaults=True)
        # A set or a stage 1 that was made again has the same path, and a run must not pass for one trained on it.
        self.settings["data"] = [file_hash(folder / PAIRS) for folder in config.data]
        if config.start_from:
            self.settings["start_from"] = checkpoint_hash(locate(config.start_from))
        self.weights = {name: weight for name, weight in objective.named_parameters() if weight.requires_grad}
        self.optimizer, self.scaler = optimizer, accelerator.scaler
        self.step, self.best_quality = 0, -math.inf

    def save(self) -> None:
        tensors = {f"weights/{name}": weight.detach() for name, weight in self.weights.items()}
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        progress = {
            "format_version": FORMAT_VERSION,
            "step": self.step,
            "best_quality": self.best_quality,
            "settings": self.settings,
            "scaler": self.scaler.state_dict() if self.scaler else None,
        }
        draft = self.path.with_suffix(".partial")
        save_file({key: value.contiguous() for key, value in tensors.items()}, draft, {"run": json.dumps(progress)})
        draft.replace(self.path)

    def restore(self) -> None:
        if not self.path.exists():
            return
        progress = _progress(self.path)
        earlier = progress["settings"]
        if differing := sorted(key for key in earlier | self.settings if earlier.get(key) != self.settings.get(key)):
            raise SetupError(
                f"{self.path.parent} holds a run with another value of {', '.join(differing)} "
                "(files count by their contents); set another `out`, or remove it"
            )
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in load_file(self.path).items():
            kind, _, name = key.partition("/")
            if kind == "weights":
                self.weights[name].data.copy_(value)
            else:
                index, _, name = name.partition("/")
                moments.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if self.scaler:
            self.scaler.load_state_dict(progress["scaler"])
        self.step, self.best_quality = progress["step"], progress["best_quality"]


def as_it_began(config: TrainConfig) -> TrainConfig:
    """A run that started from "compact" when that was release 1's model goes on from that model."""
    path = config.out / _FILE
    started_from = path.exists() and config.start_from == "compact" and _progress(path)["settings"].get("start_from")
    if started_from and started_from == checkpoint_hash(RELEASE_1_CHECKPOINT):
        return config.model_copy(update={"start_from": str(RELEASE_1_CHECKPOINT)})
    return config


def _progress(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            progress = json.loads(file.metadata()["run"])
    except SafetensorError as error:
        raise SetupError(f"{path} is damaged ({error}); remove it to start the run again") from error
    if progress["format_version"] > FORMAT_VERSION:
        raise SetupError(f"{path} was written by a later release: upgrade tabcap")
    return progress
