"""The one training loop, for every model and objective."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from filelock import FileLock, Timeout
from safetensors.torch import load_file
from torch.utils.tensorboard import SummaryWriter

from tabcap.errors import SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap.spec import CompactSpec
from tabcap_training.checkpoint import WEIGHTS, recover_checkpoint, save_checkpoint
from tabcap_training.config import TrainConfig
from tabcap_training.data.pairs import Pair, read_pairs
from tabcap_training.objectives.base import Example, Objective, Start
from tabcap_training.optimizers import build_optimizers, set_rates
from tabcap_training.run_state import BEST, FORMAT_VERSION, Progress, RunState
from tabcap_training.runs import is_first_process, open_run, with_origin
from tabcap_training.stored import runs as stored

REPORT_EVERY = 25


def train(config: TrainConfig, report: Callable[[str], None]) -> Path:
    """Train, or go on where `config.out` was left, and return the folder of the best checkpoint."""
    deadline = time.monotonic() + 60 * (config.minutes or math.inf)
    with _claimed(config.out) if is_first_process() else nullcontext():
        accelerator = _accelerator(config)
        with accelerator.main_process_first():
            run = _prepare(config, accelerator, report)
        checkpoint = run if isinstance(run, Path) else run.train(deadline)
        accelerator.wait_for_everyone()
        return checkpoint


def leave_other_processes() -> None:
    """After the last run, since those that torchrun started cannot find each other again."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    """The system drops the lock with the process, so a killed run leaves none behind."""
    lock = FileLock(out / ".tabcap.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise SetupError(f"another run is training in {out}; wait for it, or set another `out`") from None
    try:
        yield
    finally:
        lock.release()


def _accelerator(config: TrainConfig) -> Accelerator:
    # The other processes wait while the first one fills the feature cache or validates.
    patience = InitProcessGroupKwargs(timeout=timedelta(hours=12))
    # Unless told `cpu`, accelerate lets torchrun's processes on a machine with no GPU each train alone.
    cpu = not torch.accelerator.is_available()
    AcceleratorState._reset_state()  # or a command's later runs would have to use the precision of its first
    accelerator = Accelerator(mixed_precision=config.precision, cpu=cpu, kwargs_handlers=[patience])
    parts = config.accumulate * accelerator.num_processes
    if config.batch % parts:
        raise SetupError(f"batch: {config.batch} does not divide into {parts} parts (accumulate × processes)")
    return accelerator


def _prepare(config: TrainConfig, accelerator: Accelerator, report: Callable[[str], None]) -> "_Run | Path":
    """The run, or its checkpoint if nothing is left to do."""
    recover_checkpoint(config.out / BEST)
    earlier = Progress.read(config.out)
    if earlier and earlier.format_version < FORMAT_VERSION:
        if stored.cannot_resume(config.out):
            return stored.convert(earlier, config, report)
        earlier = stored.upgraded(earlier, config)
    config, progress = open_run(config, earlier, report)
    return config.out / BEST if progress.is_finished(config.out) else _Run(config, progress, accelerator, report)


class _Run:
    def __init__(
        self, config: TrainConfig, progress: Progress, accelerator: Accelerator, report: Callable[[str], None]
    ) -> None:
        self.config, self.progress = config, progress
        self.accelerator, self.report = accelerator, report
        self.best = config.out / BEST
        training, validation = _read_data(config)
        start = Start(config.model, config.start_from, training, config.cache)
        if isinstance(start.origin().architecture, CompactSpec):
            raise SetupError('the `compact` family is no longer trained; set start_from = "bundled"')
        torch.manual_seed(config.seed)
        self.objective = config.objective.build(start).to(accelerator.device)
        self.objective.model.spec = with_origin(self.objective.model.spec, config, progress)
        self.training, self.validation = _choose_pairs(self.objective, training, validation, config)
        self.steps = config.step_count(len(self.training))
        self.optimizers = build_optimizers(self.objective, config.optimizer)
        self.state = RunState(config.out, self.objective, self.optimizers, accelerator)
        if progress.step:
            self.state.restore(progress)
        with accelerator.autocast():
            pairs = self.training + self.validation
            self.objective.features.prepare(path for pair in pairs for path in self.objective.images(pair))

    def train(self, deadline: float) -> Path:
        config, progress, main = self.config, self.progress, self.accelerator.is_main_process
        wrapped, *optimizers = self.accelerator.prepare(self.objective, *self.optimizers.values())
        self.curves = SummaryWriter(str(config.out / "curves"), purge_step=progress.step + 1) if main else None
        began, first = time.monotonic(), progress.step
        recent: list[dict[str, float]] = []
        reached: float = self.steps if progress.out_of_time else progress.step  # the position in the schedule
        while reached < self.steps:
            set_rates(optimizers, reached, self.steps, config.optimizer)
            recent += self._step(wrapped.train(), optimizers)
            progress.step += 1
            spent = time.monotonic() - began
            reached = max(progress.step, first + (self.steps - first) * self._share(spent, deadline - began))
            last = reached >= self.steps
            if last or progress.step % REPORT_EVERY == 0:
                minutes = spent / (reached - first) * max(0, self.steps - reached) / 60
                means = {name: fmean(losses[name] for losses in recent) for name in recent[0]}
                self._record("loss", means, f"; {minutes:.0f} min left")
                recent = []
            if main and (last or progress.step % config.validate_every == 0):
                self._validate()
            if self.curves and (last or progress.step % config.save_every == 0):
                self.curves.flush()  # a resumed run does not draw these steps again
                progress.out_of_time = last and progress.step < self.steps
                progress.chosen = checkpoint_hash(self.best) if last else ""
                self.state.save(progress)
        if self.curves:
            self.curves.close()
            self._calibrate()
        return self.best

    def _share(self, spent: float, allowed: float) -> float:
        """Of the time that the run may take. All processes must agree on it."""
        if not self.config.minutes:
            return 0
        share = torch.tensor(spent / max(allowed, 1e-3), device=self.accelerator.device)
        return float(self.accelerator.reduce(share, "mean"))

    def _step(self, wrapped: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> list[dict[str, float]]:
        """Returns the losses of each accumulated part."""
        config, accelerator, step = self.config, self.accelerator, self.progress.step
        size = config.batch // (config.accumulate * accelerator.num_processes)
        examples = self.objective.draw(_examples(self.training, step, config))
        self.objective.features.prefetch(
            path
            for coming in (step, step + 1)
            for index, (pair, _) in enumerate(_examples(self.training, coming, config))
            if index // size % accelerator.num_processes == accelerator.process_index
            for path in self.objective.images(pair)
        )
        parts = []
        for accumulated in range(config.accumulate):
            part = accumulated * accelerator.num_processes + accelerator.process_index
            torch.manual_seed(int(np.random.default_rng([config.seed, step, part, 1]).integers(2**63)))
            with accelerator.no_sync(wrapped) if accumulated < config.accumulate - 1 else nullcontext():
                losses = wrapped(examples[part * size : (part + 1) * size])
                accelerator.backward(sum(losses.values()) / config.accumulate)
            parts.append({name: loss.item() for name, loss in losses.items()})
        # The norm covers every part and process. float16's scaler skips a step that overflows, and halves its scale.
        norm = accelerator.clip_grad_norm_(self.objective.parameters(), config.optimizer.clip)
        if not math.isfinite(norm) and (accelerator.scaler is None or accelerator.scaler.get_scale() < 1):
            raise SetupError(f"the gradient is not finite at step {step + 1}; lower optimizer.rate")
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return parts

    def _validate(self) -> None:
        with torch.no_grad():
            figures = self.objective.eval().validate(self.validation)
        self._record("validation", figures)
        if figures["quality"] >= self.progress.best_quality or not self.best.exists():
            self.progress.best_quality = figures["quality"]
            save_checkpoint(self.objective.checkpoint, self.best)

    def _calibrate(self) -> None:
        if self.best.exists():
            self.objective.model.load_state_dict(load_file(self.best / WEIGHTS), strict=False)
        self.objective.eval().calibrate(self.validation)
        save_checkpoint(self.objective.checkpoint, self.best)

    def _record(self, group: str, figures: dict[str, float], note: str = "") -> None:
        if self.curves:
            for name, value in figures.items():
                self.curves.add_scalar(f"{group}/{name}", value, self.progress.step)
            listed = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
            self.report(f"step {self.progress.step}/{self.steps} {group}: {listed}{note}")


def _read_data(config: TrainConfig) -> tuple[list[Pair], list[Pair]]:
    pairs = [pair for folder in config.data for pair in read_pairs(folder)]
    training, validation = ([pair for pair in pairs if pair.split == split] for split in ("train", "val"))
    if not training or not validation:
        raise SetupError(
            f"data: there are {len(training)} training and {len(validation)} validation pairs; both are needed"
        )
    return training, validation


def _choose_pairs(
    objective: Objective, training: list[Pair], validation: list[Pair], config: TrainConfig
) -> tuple[list[Pair], list[Pair]]:
    training, validation = (list(filter(objective.learns_from, pairs)) for pairs in (training, validation))
    if not training or not validation:
        raise SetupError(f"data: a split has no pair that the {config.objective.kind} objective can learn from")
    if config.validate_on:
        validation = [validation[index] for index in _shuffle(len(validation), config.seed, 0)[: config.validate_on]]
    return training, validation


def _examples(pairs: Sequence[Pair], step: int, config: TrainConfig) -> list[Example]:
    """A step's pairs depend only on the seed and the step, so there is no loader state to save."""
    examples = []
    for drawn in range(step * config.batch, (step + 1) * config.batch):
        epoch, index = divmod(drawn, len(pairs))
        pair = pairs[_shuffle(len(pairs), config.seed, epoch)[index]]
        examples.append((pair, np.random.default_rng([config.seed, drawn, 2])))
    return examples


@lru_cache(maxsize=2)
def _shuffle(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)
