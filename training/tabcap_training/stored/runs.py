"""Run states of formats 1 and 2. A run resumes as it began, or becomes a checkpoint if its training is gone."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer

from tabcap.errors import SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap.spec import ModelSpec
from tabcap_training.checkpoint import SPEC, TOKENIZER, Checkpoint, load_checkpoint, locate, save_checkpoint
from tabcap_training.config import TrainConfig
from tabcap_training.data.pairs import Pair, read_pairs, set_hash
from tabcap_training.models import build_model
from tabcap_training.objectives.base import Start, word_model
from tabcap_training.run_state import BEST, FORMAT_VERSION, START, STATE, Progress, read_tensors

_BUNDLED = Path(__file__).with_name("bundled")
_COMPACT_ONLY = "model.pair_encoder.grouping.out.weight"
_REGIONS_ONLY = "classifier.weight"  # of the objective that taught `compact`, and TAB4IDC, to describe regions
_REGION_WORDS = "there is no change has have appeared disappeared in at on the top bottom left right centre"


def upgraded(progress: Progress, config: TrainConfig) -> Progress:
    """As format 3 has it. The file itself changes with the run's next save."""
    objective = progress.settings["objective"]
    if objective["kind"] == "captioning" and progress.format_version == 1:
        objective["teach_edits"] = False
    if objective["kind"] == "grounded":
        objective["keep"] = False
        steps = config.steps or config.step_count(len(_training_pairs(config)))
        if (progress.out_of_time or progress.step >= steps) and _checkpoint_is_newer(config.out):
            progress.chosen = "not recorded"
    _rebuild_bundled_start(progress, config.out)
    return replace(progress, format_version=FORMAT_VERSION)


def cannot_resume(out: Path) -> bool:
    return bool({_COMPACT_ONLY, _REGIONS_ONLY} & read_tensors(out / STATE)["weights"].keys())


def convert(progress: Progress, config: TrainConfig, report: Callable[[str], None]) -> Path:
    """Make a checkpoint of the run's last weights. One that validation chose is never overwritten."""
    report(
        f"{config.out} holds a run of a kind that is no longer trained, as the `compact` family is not. It ends at "
        f"step {progress.step}, as a checkpoint that exports and serves. To train further, fine-tune the bundled model."
    )
    best = config.out / BEST
    if _checkpoint_is_newer(config.out):
        return best
    weights = read_tensors(config.out / STATE)["weights"]
    checkpoint = load_checkpoint(best) if best.is_dir() else _as_it_started(progress, config, _COMPACT_ONLY in weights)
    try:
        checkpoint.model.load_state_dict({key.removeprefix("model."): weights[key] for key in weights}, strict=False)
    except RuntimeError as error:
        raise SetupError(f"{config.out / STATE} does not fit the model that it began from: {error}") from error
    folder = config.out / f"{BEST}-step-{progress.step}" if best.is_dir() else best
    save_checkpoint(checkpoint, folder)
    return folder


def _checkpoint_is_newer(out: Path) -> bool:
    """These formats do not say whether the calibration, which follows the last save, was done."""
    spec = out / BEST / SPEC
    return spec.exists() and spec.stat().st_mtime >= (out / STATE).stat().st_mtime


def _training_pairs(config: TrainConfig) -> list[Pair]:
    return [pair for folder in config.data for pair in read_pairs(folder, "train")]


def _rebuild_bundled_start(progress: Progress, out: Path) -> None:
    """The state has every trained weight, so it needs only a model of the right shape to be read into."""
    described = _BUNDLED / progress.settings.get("start_from", "none")[:12]
    if not described.is_dir() or (out / START).exists():
        return
    spec = ModelSpec.read(described / SPEC)
    if (out / BEST).is_dir():  # it also has the naming's probe, and any weights that were frozen
        start = load_checkpoint(out / BEST)
        start.model.spec = start.spec.model_copy(update={"terms": spec.terms})
    elif 0 in progress.settings["optimizer"].get("rates", {}).values():
        raise SetupError(
            f"{out} froze some weights of a model that is no longer bundled, and has saved no checkpoint that holds "
            "them; set another `out` to start again"
        )
    else:
        start = Checkpoint(build_model(spec), Tokenizer.from_file(str(described / TOKENIZER)))
    save_checkpoint(start, out / START)


def _as_it_started(progress: Progress, config: TrainConfig, compact: bool) -> Checkpoint:
    """A state holds no vocabulary. That follows from the starting model and the training pairs."""
    pairs, settings = _training_pairs(config), progress.settings
    if [set_hash(folder) for folder in config.data] != settings["data"]:
        raise SetupError(f"{config.out} has saved no checkpoint, so set `data` to the sets that it was trained on")
    _rebuild_bundled_start(progress, config.out)
    if model := settings.get("model"):
        architecture = model["architecture"] | {"kind": "compact" if compact else "tab4idc"}
        start = Start(ModelSpec.model_validate(model | {"architecture": architecture}), None, pairs, config.cache)
    elif (config.out / START).is_dir():
        start = Start(None, str(config.out / START), pairs, config.cache)
    elif config.start_from and checkpoint_hash(locate(config.start_from)) == settings["start_from"]:
        start = Start(None, config.start_from, pairs, config.cache)
    else:
        raise SetupError(f"{config.out} has saved no checkpoint, so set `start_from` to the one that it began from")
    words = [_REGION_WORDS]
    for pair in pairs:
        words += pair.captions
        for change in pair.changes:
            noun = change.object or "object"
            words += ["an" if noun[0] in "aeiou" else "a", noun, _plural(noun), change.event]
    return word_model(start, words)


def _plural(noun: str) -> str:
    """As those runs spelt it, rightly or not."""
    if noun == "person":
        return "people"
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")
