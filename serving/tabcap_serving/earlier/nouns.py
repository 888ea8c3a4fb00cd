"""The noun that the decoder chose for a region, from the ids of its words.

A checkpoint with patch regions has no head for categories. It was trained on sentences of one form, "a NOUN has …" or
"NOUNS have …", in a vocabulary of whole words, so its noun is what it generated before the verb.
"""

import math

from pydantic import BaseModel
from tokenizers import Tokenizer

from tabcap.results import UNNAMED
from tabcap.spec import ModelSpec
from tabcap_serving.decoding.sentence import Sentence

_ARTICLES, _VERBS = ("a", "an"), ("has", "have")
_OTHER_WORDS = "there is no change appeared disappeared moved in on at the top bottom left right centre"
_ANYTHING = "object"  # what training calls a change without a class


class Noun(BaseModel):
    category: str
    object: str
    score: float


class NounReader:
    def __init__(self, tokenizer: Tokenizer) -> None:
        vocabulary = tokenizer.get_vocab()
        grammar = {*_ARTICLES, *_VERBS, *_OTHER_WORDS.split()}
        words = [word for word in sorted(vocabulary) if word not in grammar and word[0].isalnum()]
        singular = {_trained_plural(word): word for word in words}
        self._nouns = {vocabulary[word]: singular.get(word, word) for word in words}
        self._articles, self._verbs = ({vocabulary.get(word) for word in kind} for kind in (_ARTICLES, _VERBS))

    def categories(self) -> tuple[str, ...]:
        return tuple(sorted({"other" if noun == _ANYTHING else noun for noun in self._nouns.values()}))

    def read(self, sentence: Sentence) -> Noun | None:
        """None if the sentence has another form. The category of a noun of several words is its last."""
        ids = sentence.ids
        start = int(bool(ids) and ids[0] in self._articles)
        stop = next((index for index, word in enumerate(ids) if word in self._verbs), 0)
        if stop <= start or any(word not in self._nouns for word in ids[start:stop]):
            return None
        words = [self._nouns[word] for word in ids[start:stop]]
        score = math.exp(sum(sentence.steps["log_probability"][start:stop]))
        if words == [_ANYTHING]:
            return Noun(category="other", object=UNNAMED, score=score)
        return Noun(category="other" if words[-1] == _ANYTHING else words[-1], object=" ".join(words), score=score)


def categories(spec: ModelSpec, tokenizer: Tokenizer) -> tuple[str, ...]:
    return NounReader(tokenizer).categories() if spec.regions else ()


def _trained_plural(noun: str) -> str:
    """As it stands in such a checkpoint's vocabulary."""
    if noun == "person":
        return "people"
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")
