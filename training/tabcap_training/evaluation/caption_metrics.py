"""Caption metrics as the field computes them, through pycocoevalcap, and on the papers' scale (times 100)."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from statistics import fmean

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer import ptbtokenizer
from pydantic import BaseModel, ValidationError

from tabcap.errors import SetupError, TabcapError, explain

DEFAULT_METRICS = ("bleu4", "meteor", "rouge_l", "cider", "sentence_accuracy", "sentence_mae")
METRICS = (*DEFAULT_METRICS, "spice", "bertscore")  # the last two download a model

Texts = dict[int, list[str]]


@dataclass(frozen=True)
class CaptionScores:
    scores: dict[str, float | None]  # None where a metric could not run
    notes: list[str]  # why not, and anything else that bears on the figures


def score_captions(
    predictions: Mapping[str, str], references: Mapping[str, Sequence[str]], metrics: Sequence[str] = DEFAULT_METRICS
) -> CaptionScores:
    """Score each prediction against the references with its id. References with no prediction are left out."""
    if unknown := [name for name in metrics if name not in METRICS]:
        raise SetupError(f'there is no metric "{unknown[0]}"; choose from {", ".join(METRICS)}')
    if not predictions:
        raise SetupError("there are no predictions to score")
    if missing := [id for id in predictions if not references.get(id)]:
        raise SetupError(
            f'{len(missing)} of {len(predictions)} predictions have no reference; the first is "{missing[0]}"'
        )
    notes = []
    if unanswered := len(references.keys() - predictions.keys()):
        notes.append(f"{unanswered} of {len(references)} pairs have references but no prediction, and are not scored")
    written = {number: [predictions[id]] for number, id in enumerate(predictions)}
    wanted = {number: list(references[id]) for number, id in enumerate(predictions)}
    try:
        tokenized, java = _tokenize(wanted, written, _ptb_words), True
    except SetupError as error:
        tokenized, java = _tokenize(wanted, written, plain_words), False
        notes.append(f"{error}, so a simpler tokenizer stands in for PTB's; the figures may differ slightly")

    scores: dict[str, float | None] = dict.fromkeys(metrics)
    for name in metrics:
        if name in ("meteor", "spice") and not java:
            notes.append(f"{name} needs Java: install a runtime such as default-jre-headless")
            continue
        try:
            with redirect_stdout(StringIO()):  # pycocoevalcap prints, and stdout is for results
                value = _ON_WORDS[name](*tokenized) if name in _ON_WORDS else _ON_TEXT[name](wanted, written)
            scores[name] = float(value) * (1 if name == "sentence_mae" else 100)
        except (TabcapError, OSError, ValueError, subprocess.SubprocessError) as error:
            notes.append(f"{name} could not be computed: {error}")
    return CaptionScores(scores, notes)


def quick_cider(predictions: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """CIDEr without starting Java, for choosing among checkpoints."""
    wanted, written = dict(enumerate(map(list, references))), {i: [text] for i, text in enumerate(predictions)}
    return 100 * float(_ON_WORDS["cider"](*_tokenize(wanted, written, plain_words)))


def count_sentences(text: str) -> int:
    return sum(bool(re.search(r"\w", part)) for part in re.split(r"[.!?](?!\w)", text))


def plain_words(lines: list[str]) -> list[str]:
    return [" ".join(re.findall(r"\w+?(?=n't\b)|n't\b|'\w+|\w+(?:[-./]\w+)*", line.lower())) for line in lines]


def _ptb_words(lines: list[str]) -> list[str]:
    if not shutil.which("java"):
        raise SetupError("Java is not on PATH")
    # pycocoevalcap's own wrapper writes into its installed folder, which is often read-only.
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    command = ["java", "-cp", str(jar), "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    run = subprocess.run(command, input="\n".join(lines) + "\n", capture_output=True, encoding="utf-8")
    found = run.stdout.split("\n")[:-1]
    if run.returncode or len(found) != len(lines):
        raise SetupError(f"Java failed ({' '.join((run.stderr or run.stdout).split())[:200]})")
    # Split on plain spaces alone: PTB joins the parts of "1 1/2" with a non-breaking one.
    return [" ".join(w for w in line.rstrip().split(" ") if w not in ptbtokenizer.PUNCTUATIONS) for line in found]


def _tokenize(wanted: Texts, written: Texts, split: Callable[[list[str]], list[str]]) -> tuple[Texts, Texts]:
    lines = iter(split([" ".join(text.split()) for texts in (*wanted.values(), *written.values()) for text in texts]))
    first, second = ({key: [next(lines) for _ in texts] for key, texts in each.items()} for each in (wanted, written))
    return first, second


class _Meteor(Meteor):
    def __del__(self) -> None:  # the original waits for a lock that stays held for ever after a failure
        self.meteor_p.kill()
        self.meteor_p.wait()


def _meteor(wanted: Texts, written: Texts) -> float:
    try:
        return _Meteor().compute_score(wanted, written)[0]
    except (OSError, ValueError) as error:
        raise SetupError("its Java process stopped; it needs 2 GB of memory") from error


def _spice(wanted: Texts, written: Texts) -> float:
    from pycocoevalcap.spice.spice import Spice

    try:
        scorer = Spice()
    except OSError as error:
        raise SetupError(f"it needs Stanford CoreNLP 3.6.0, which could not be downloaded ({error})") from error
    return scorer.compute_score(wanted, written)[0]


def _bertscore(wanted: Texts, written: Texts) -> float:
    """F1 against the best reference, on roberta-large and rescaled by its baseline."""
    from bert_score import BERTScorer
    from transformers import AutoTokenizer

    # bert_score fails on an empty text.
    candidates = [texts[0].strip() or "." for texts in written.values()]
    references = [[text.strip() or "." for text in texts] for texts in wanted.values()]
    try:
        scorer = BERTScorer(lang="en", rescale_with_baseline=True)
        # bert_score asks for this space at each call, which transformers 5 ignores; scores then move by two points.
        scorer._tokenizer = AutoTokenizer.from_pretrained(scorer.model_type, add_prefix_space=True)
    except OSError as error:
        cause = str(error).partition("\n")[0]
        raise SetupError(f"it needs roberta-large (1.4 GB), which could not be downloaded ({cause})") from error
    return scorer.score(candidates, references)[2].mean().item()


def _count_errors(wanted: Texts, written: Texts) -> list[int]:
    """How many sentences each prediction is from its nearest reference."""
    return [min(abs(count_sentences(text) - count_sentences(written[i][0])) for text in wanted[i]) for i in wanted]


_ON_WORDS: dict[str, Callable[[Texts, Texts], float]] = {
    "bleu4": lambda *texts: Bleu(4).compute_score(*texts)[0][3],
    "meteor": _meteor,
    "rouge_l": lambda *texts: Rouge().compute_score(*texts)[0],
    "cider": lambda *texts: Cider().compute_score(*texts)[0],
    "spice": _spice,
}
_ON_TEXT: dict[str, Callable[[Texts, Texts], float]] = {
    "sentence_accuracy": lambda *texts: fmean(error == 0 for error in _count_errors(*texts)),
    "sentence_mae": lambda *texts: fmean(_count_errors(*texts)),
    "bertscore": _bertscore,
}


class _Caption(BaseModel, coerce_numbers_to_str=True):
    image_id: str
    caption: str


def read_coco(predictions: Path, references: Path) -> tuple[dict[str, str], dict[str, list[str]]]:
    """A COCO results file and a COCO caption annotations file, by image id."""
    written, wanted = _read_captions(predictions), _read_captions(references)
    if repeated := [id for id, captions in written.items() if len(captions) > 1]:
        raise SetupError(
            f'{predictions} has several captions for image "{repeated[0]}"; give one, or check that the '
            "predictions and the references are not swapped"
        )
    return {id: captions[0] for id, captions in written.items()}, wanted


def _read_captions(path: Path) -> dict[str, list[str]]:
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from error
    records = document.get("annotations") if isinstance(document, dict) else document
    if not isinstance(records, list) or not records:
        raise SetupError(f'{path} needs a list of {{"image_id", "caption"}}, alone or under "annotations"')
    captions: dict[str, list[str]] = {}
    for number, record in enumerate(records, 1):
        try:
            entry = _Caption.model_validate(record)
        except ValidationError as error:
            raise SetupError(f"{path}, caption {number}: {explain(error)}") from error
        captions.setdefault(entry.image_id, []).append(entry.caption)
    return captions
