"""The ensemble of each model family. Triton's configuration and the in-process pipeline both follow it."""

from pathlib import Path
from pkgutil import resolve_name

from tabcap_serving.families.wiring import Step
from tabcap_serving.options import Options
from tabcap_serving.repository import MODEL_FILE, ServedModel
from tabcap_serving.stages.base import Stage


def ensemble_steps(model: ServedModel) -> list[Step]:
    """In running order. The first step's inputs and the last one's outputs are the ensemble's."""
    return resolve_name(model.spec.family.steps)(model)


def stage_classes(model: ServedModel) -> dict[str, type[Stage]]:
    """Each stage once, though it may be several steps."""
    return {step.name: step.stage for step in ensemble_steps(model)}


def load_stage(name: str, folder: Path, options: Options | None = None) -> Stage:
    """A stage from its own folder, `<name>_v<N>/1`."""
    model = ServedModel.read(folder / MODEL_FILE)
    return stage_classes(model)[name].load(folder, model, options or Options.from_environment())
