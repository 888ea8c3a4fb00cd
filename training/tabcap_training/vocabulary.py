"""Tokenizers: whole words for models trained here, and CLIP's byte-level BPE for the authors' checkpoints."""

import gzip
import zlib
from collections.abc import Iterable
from pathlib import Path

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from tabcap.errors import SetupError
from tabcap.spec import Decoding

_SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unknown>")
_CLIP_MERGES = 48894
_CLIP_MARKERS = ["<|startoftext|>", "<|endoftext|>"]
_CLIP_PIECES = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"


def word_decoding(max_tokens: int) -> Decoding:
    return Decoding(pad_id=0, start_id=1, end_id=2, max_tokens=max_tokens, cut_at=None)


def word_tokenizer(captions: Iterable[str], known: Tokenizer | None = None) -> Tokenizer:
    """One id for each word of the captions. The words of `known` keep their ids, so fine-tuning only adds rows."""
    lower, split = normalizers.Lowercase(), pre_tokenizers.Split(Regex(r"\w[\w'-]*|\S"), "removed", invert=True)
    ids = known.get_vocab() if known else {word: index for index, word in enumerate(_SPECIAL_WORDS)}
    words = {word for caption in set(captions) for word, _ in split.pre_tokenize_str(lower.normalize_str(caption))}
    for word in sorted(words - ids.keys()):
        ids[word] = len(ids)
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token="<unknown>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = lower, split
    return tokenizer


def clip_tokenizer(merges_file: Path) -> Tokenizer:
    """Build CLIP's tokenizer from `bpe_simple_vocab_16e6.txt.gz`, or from the same table unpacked."""
    try:
        with (gzip.open if merges_file.suffix == ".gz" else open)(merges_file, "rt", encoding="utf-8") as file:
            lines = file.read().split("\n")[1 : 1 + _CLIP_MERGES]
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise SetupError(f"the vocabulary {merges_file} cannot be read: {error}") from error
    merges = [(parts[0], parts[1]) for line in lines if len(parts := line.split()) == 2]
    # Another model's merges.txt, such as GPT-2's, is long enough too, and would spell every caption wrongly.
    if len(merges) != _CLIP_MERGES or merges[:3] != [("i", "n"), ("t", "h"), ("a", "n")]:
        raise SetupError(f"{merges_file} is not CLIP's table of merges; give bpe_simple_vocab_16e6.txt.gz")
    symbols = sorted(pre_tokenizers.ByteLevel.alphabet())
    pieces = [*symbols, *(symbol + "</w>" for symbol in symbols), *(a + b for a, b in merges), *_CLIP_MARKERS]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, end_of_word_suffix="</w>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_CLIP_PIECES), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Replace("</w>", " ")])
    tokenizer.add_special_tokens(_CLIP_MARKERS)
    return tokenizer
