"""Opening a run's folder: what the run starts from, whether it may resume there, and its sets."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tabcap.errors import SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap.spec import ModelSpec
from tabcap_training.checkpoint import BUNDLED_NAMES, is_bundled, locate
from tabcap_training.config import TrainConfig
from tabcap_training.data.pairs import set_hash
from tabcap_training.data.recipe import is_made
from tabcap_training.data.sets import changed_folders, make_traced_set
from tabcap_training.run_state import START, Progress

_FREE = {"out", "cache", "save_every", "validate_every", "accumulate", "minutes"}  # may change on resuming


def is_first_process() -> bool:
    """Of those that torchrun started, on all machines."""
    return os.environ.get("RANK", "0") == "0"


def open_run(
    config: TrainConfig, earlier: Progress | None, report: Callable[[str], None]
) -> tuple[TrainConfig, Progress]:
    """The configuration as the run began with it, and its progress. A refusal comes before any set is replaced."""
    if earlier:
        config = _with_earlier_defaults(config, earlier)
    settings = config.model_dump(mode="json", exclude=_FREE, exclude_defaults=True)
    if config.start_from:
        # A stage 1 or a set that was made again has the same path, so these count by their contents.
        config, settings["start_from"] = _with_lasting_start(config, config.start_from, earlier)
    if earlier:
        earlier.require(settings | {"data": earlier.settings["data"]}, config.out)
    _bring_sets_up_to_date(config, earlier is not None, report)
    settings["data"] = [set_hash(folder) for folder in config.data]
    if earlier:
        earlier.require(settings, config.out)
    return config, earlier or Progress(settings)


def with_origin(spec: ModelSpec, config: TrainConfig, progress: Progress) -> ModelSpec:
    """The starting model's spec, with the name, the origin and the terms of the weights that this run makes."""
    fields = {"name": config.name or spec.name, "terms": " ".join(filter(None, [spec.terms, config.terms])) or None}
    if config.start_from:
        fields["name"] = config.name or _name_after(config.out)
        fields["derived_from"] = f"{spec.name} ({progress.settings['start_from'][:12]})"
    return spec.model_copy(update=fields)


def _name_after(out: Path) -> str:
    name = "-".join(re.findall(r"\w+", out.resolve().name))[:64]
    return name if name not in ("", *BUNDLED_NAMES) else "fine-tuned"


def _bring_sets_up_to_date(config: TrainConfig, begun: bool, report: Callable[[str], None]) -> None:
    """The recipe's set is made again if its labels have changed. Of any other set, that can only be said."""
    first, *others = dict.fromkeys(config.data)
    if config.recipe is None:
        others.insert(0, first)
    elif not is_made(config.recipe, first):
        make_traced_set(config.recipe, first)
    elif changed := ", ".join(changed_folders(first)):
        if begun:
            raise SetupError(
                f"the files in {changed} have changed since the run in {config.out} began; "
                "set another `out`, or remove it, to train on them"
            )
        report(f"The files in {changed} have changed, so {first} is made again")
        make_traced_set(config.recipe, first)
    for folder in others:
        if changed := ", ".join(changed_folders(folder)):
            report(f"warning: the files in {changed} have changed since {folder} was made; run `tabcap data` again")


def _with_earlier_defaults(config: TrainConfig, earlier: Progress) -> TrainConfig:
    """A run that began without one of these parts of the loss goes on without it, unless it is asked for."""
    objective = config.objective
    unstated = {"teach_edits", "keep"} & type(objective).model_fields.keys() - objective.model_fields_set
    off: dict[str, Any] = {key: False for key in unstated if earlier.settings["objective"].get(key) is False}
    return config.model_copy(update={"objective": objective.model_copy(update=off)})


def _with_lasting_start(config: TrainConfig, name: str, earlier: Progress | None) -> tuple[TrainConfig, str]:
    """Also the hash of the checkpoint that the run starts from."""
    copy = config.out / START
    if is_bundled(name) and earlier and copy.is_dir():
        return config.model_copy(update={"start_from": str(copy)}), earlier.settings["start_from"]
    folder = locate(name)
    if is_bundled(name) and not earlier and is_first_process():
        shutil.copytree(folder, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return config, checkpoint_hash(folder)
