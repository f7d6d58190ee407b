"""The four kinds of tokenizer that can be trained, put together from Hugging Face's parts."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tokenloom.support.errors import TokenloomError

# Training takes quadratic time in the length of a word, so longer ones are cut to this for it.
MAX_WORD_CHARACTERS = 100
WORD_START = "▁"
_SPECIAL = {"pad": "<pad>", "unk": "<unk>", "bos": "<bos>", "eos": "<eos>", "mask": "<mask>"}
_BERT_SPECIAL = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}


def special_tokens_of(model: str) -> dict[str, str]:
    """By role, in the order of their ids. The third opens a text and the fourth closes it."""
    return _BERT_SPECIAL if model == "wordpiece" else _SPECIAL


def train(texts: Iterable[list[str]], model: str, vocab_size: int, min_frequency: int) -> Tokenizer:
    """`texts` is read more than once, so it cannot be an iterator."""
    special = list(special_tokens_of(model).values())
    splitter, decoder = _splitter_and_decoder(model)
    alphabet = _alphabet(texts, model, splitter)
    if vocab_size < (least := len(special) + len(alphabet)):
        raise TokenloomError(
            f"vocab_size is {vocab_size:,}, but the special tokens and the alphabet alone take "
            f"{least:,} pieces. Raise it above that."
        )

    trainer: trainers.Trainer
    shared: dict[str, Any] = {"vocab_size": vocab_size, "show_progress": False}
    if model == "unigram":
        learner = Tokenizer(models.Unigram())
        trainer = trainers.UnigramTrainer(**shared, special_tokens=special, unk_token=special[1])
    elif model == "wordpiece":
        learner = Tokenizer(models.WordPiece(unk_token=special[1]))
        # Left to itself it numbers the ## pieces in a random order, which then breaks ties.
        trainer = trainers.WordPieceTrainer(
            **shared, special_tokens=special + alphabet, min_frequency=min_frequency
        )
    else:
        learner = Tokenizer(models.BPE(unk_token=special[1]))
        trainer = trainers.BpeTrainer(
            **shared, special_tokens=special, min_frequency=min_frequency, initial_alphabet=alphabet
        )
    cutter = pre_tokenizers.FixedLength(MAX_WORD_CHARACTERS)
    learner.pre_tokenizer = pre_tokenizers.Sequence([splitter, cutter])
    learner.train_from_iterator(_each(texts), trainer)

    learned = learner.model
    if model == "unigram":
        learned = _without_rare_pieces(learner, texts, min_frequency)
    tokenizer = Tokenizer(learned)
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoder
    tokenizer.add_special_tokens(special)
    first, last = special[2:4]
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{first} $A {last}",
        pair=f"{first} $A {last} $B:1 {last}:1",
        special_tokens=[(token, tokenizer.token_to_id(token)) for token in (first, last)],
    )
    return tokenizer


def _each(texts: Iterable[list[str]]) -> Iterator[str]:
    # One by one, because the library reads 256 items ahead, however large they are.
    for batch in texts:
        yield from batch


def _splitter_and_decoder(model: str) -> tuple[pre_tokenizers.PreTokenizer, decoders.Decoder]:
    if model == "byte_bpe":
        return pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    if model == "wordpiece":
        return pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(WORD_START)]
    return pre_tokenizers.Sequence(steps), decoders.Metaspace(WORD_START)


def _alphabet(
    texts: Iterable[list[str]], model: str, splitter: pre_tokenizers.PreTokenizer
) -> list[str]:
    """The pieces of one character, which are kept however rare they are."""
    if model == "byte_bpe":
        return sorted(pre_tokenizers.ByteLevel.alphabet())
    seen = set[str]()
    for batch in texts:
        seen.update(*batch)
    words = [word for word, _ in splitter.pre_tokenize_str(" ".join(seen))]
    alphabet = sorted(set("".join(words)))
    if model != "wordpiece":
        return alphabet
    inner = [each for each in alphabet if len(splitter.pre_tokenize_str(f"a{each}")) == 1]
    return alphabet + [f"##{each}" for each in inner]


def _without_rare_pieces(
    learner: Tokenizer, texts: Iterable[list[str]], min_frequency: int
) -> models.Model:
    """The Unigram trainer has no least frequency of its own."""
    vocabulary = json.loads(learner.to_str())["model"]["vocab"]
    special, learned = vocabulary[: len(_SPECIAL)], dict(vocabulary[len(_SPECIAL) :])
    rare = {piece for piece in learned if len(piece) > 1}
    counts = Counter[str]()
    for batch in texts:
        if not rare:
            break
        counts.update(_occurrences(list(rare), batch))
        rare = {piece for piece in rare if counts[piece] < min_frequency}
    # In the order of their strings, because scores vary a little from run to run.
    kept = [
        (piece, learned[piece]) for piece in sorted(learned.keys() - rare - {*_SPECIAL.values()})
    ]
    return models.Unigram([*map(tuple, special), *kept], unk_id=list(_SPECIAL).index("unk"))


def _occurrences(pieces: list[str], texts: list[str]) -> dict[str, int]:
    marked = pl.col("text").str.replace_all(r"^\s*|\s+", f" {WORD_START}")
    words = marked.str.extract_all(f"[^ ]{{1,{MAX_WORD_CHARACTERS}}}")
    found = (
        pl.DataFrame({"text": texts}, schema={"text": pl.String})
        .select(words)
        .explode("text")
        .group_by("text")
        .len()
        .with_columns(pl.col("text").str.extract_many(pieces, overlapping=True))
        .explode("text")
        .drop_nulls()
    )
    return dict(found.group_by("text").sum().iter_rows())
