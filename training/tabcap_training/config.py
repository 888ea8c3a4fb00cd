"""A training configuration: a TOML file, checked whole before any work starts."""

import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from tabcap.documents import Strict
from tabcap.errors import SetupError, explain
from tabcap.spec import ModelSpec
from tabcap_training.data.recipe import Recipe
from tabcap_training.objectives import ObjectiveConfig

CONFIGS = Path(__file__).parent / "configs"
_Share = Annotated[float, Field(ge=0, lt=1)]


class OptimizerConfig(Strict):
    """AdamW, with a linear warm-up over a share of the steps."""

    rate: PositiveFloat
    rates: dict[str, NonNegativeFloat] = {}
    """Other rates, by the start of a parameter's name; the longest match wins, and 0 freezes."""
    muon: tuple[str, ...] = ()
    """The matrices whose names start so are stepped by Muon, which needs fewer pairs. It suits narrow models."""
    betas: tuple[_Share, _Share] = (0.9, 0.98)
    weight_decay: NonNegativeFloat = 0.01
    warmup: _Share = 0.1
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    clip: PositiveFloat = 1.0


class TrainConfig(Strict):
    out: Path
    data: list[Path] = Field(min_length=1)
    recipe: Recipe | None = None
    """Makes the first set of `data`, unless it is there already."""
    model: ModelSpec | None = None
    start_from: str | None = None
    """A checkpoint to go on from, in place of `model`."""
    name: str | None = Field(default=None, pattern=r"^[\w][\w .+-]{0,63}$")
    """Of the trained model. By default that of `model`, or with `start_from` that of the folder `out`."""
    terms: str | None = None
    """The terms of use that this run's data adds to those of the model that it starts from."""
    objective: ObjectiveConfig
    optimizer: OptimizerConfig
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    """Passes over the training pairs; used unless `steps` is given."""
    minutes: PositiveFloat | None = None
    """If the steps would not end within this time of the command's start, the schedule is shortened to fit."""
    batch: PositiveInt
    """Pairs per step, over all processes and accumulated parts."""
    accumulate: PositiveInt = 1
    precision: Literal["no", "bf16", "fp16"] = "no"
    validate_every: PositiveInt = 500
    validate_on: PositiveInt | None = None
    """The most validation pairs to use, drawn once."""
    save_every: PositiveInt = 100
    seed: NonNegativeInt = 0
    cache: Path = Path("build/features")

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.model is None) == (self.start_from is None):
            raise ValueError("give either [model] or start_from")
        return self

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("give steps or epochs")
        return self

    @model_validator(mode="after")
    def _can_skip_an_overflow(self) -> Self:
        if self.optimizer.muon and self.precision == "fp16":
            raise ValueError("optimizer.muon: it does not work with float16's loss scaling; use bf16")
        return self

    @model_validator(mode="after")
    def _has_sizes_that_fit(self) -> Self:
        if self.model is None:
            return self
        outer = self.model.architecture
        for key, sizes in (("model.architecture", outer), ("model.architecture.language", outer.language)):
            if sizes.width % getattr(sizes, "heads", 1):
                raise ValueError(f"{key}.heads: it must divide the width, {sizes.width}")
            if not 0 <= getattr(sizes, "dropout", 0) < 1:
                raise ValueError(f"{key}.dropout: it must be at least 0 and below 1")
        if self.model.preprocessing.size % outer.patch:
            raise ValueError(f"model.preprocessing.size: it must be a multiple of the patch size, {outer.patch}")
        return self

    def step_count(self, pairs: int) -> int:
        return self.steps or math.ceil((self.epochs or 1) * pairs / self.batch)


def read_config(name: str | Path, settings: Sequence[str] = ()) -> TrainConfig:
    """Read a file, or a bundled configuration by name, and apply `key.path=value` settings to it.

    `NAME:RUN` lays the file's table [runs.RUN] over its other keys.
    """
    fields = _read(str(name), Path(), ())
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise SetupError(f'--set takes key=value, not "{setting}"')
        try:
            fields = _merged(fields, tomllib.loads(f"{key} = {value}"))
        except tomllib.TOMLDecodeError:  # a bare word or path
            nested: Any = value
            for part in reversed(key.split(".")):
                nested = {part: nested}
            fields = _merged(fields, nested)
    try:
        return TrainConfig.model_validate(fields)
    except ValidationError as error:
        raise SetupError(f"{name}: {explain(error)}") from error


def _locate(name: str | Path, beside: Path) -> Path:
    for path in (beside / name, CONFIGS / f"{name}.toml"):
        if path.is_file():
            return path
    bundled = sorted(path.relative_to(CONFIGS).with_suffix("").as_posix() for path in CONFIGS.rglob("*.toml"))
    raise SetupError(f'"{name}" is neither a file nor a bundled configuration ({", ".join(bundled)})')


def _read(name: str, beside: Path, children: tuple[tuple[Path, str], ...]) -> dict[str, Any]:
    file, run = name.rsplit(":", 1) if re.search(r".{2}:[\w-]+$", name) else (name, "")
    path = _locate(file, beside)
    if (path.resolve(), run) in children:
        raise SetupError(f"{path}: base leads back to this file")
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SetupError(f"{path} is not TOML: {error}") from error
    runs = fields.pop("runs", {})
    if not isinstance(runs, dict) or not all(isinstance(table, dict) for table in runs.values()):
        raise SetupError(f"{path}: runs: each run is a table, such as [runs.first]")
    if (run or runs) and run not in runs:
        raise SetupError(f"choose a run of {file}: {', '.join(f'{file}:{each}' for each in runs) or 'it has none'}")
    fields = _merged(fields, runs.get(run, {}))
    if "base" not in fields:
        return fields
    return _merged(_read(str(fields.pop("base")), path.parent, (*children, (path.resolve(), run))), fields)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    nested = {
        k: _merged(base[k], v) for k, v in changes.items() if isinstance(v, dict) and isinstance(base.get(k), dict)
    }
    return base | changes | nested
