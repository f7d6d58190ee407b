"""Training a subword tokenizer on the training documents of a corpus.

`tokenizers` is imported inside functions, so that `import tokenloom.text` does not load it.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import polars as pl
import pyarrow as pa
from pydantic import Field

from tokenloom.config.settings import Integer, Settings, one_of, parse_settings
from tokenloom.io.spill import KeptTable, read_table, temporary_store
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning.steps import clean_batch, without_breaks
from tokenloom.text.config import (
    Config,
    Count,
    PreprocessConfiguration,
    apply_profile,
    load_text_config,
)
from tokenloom.text.documents import Documents, Source
from tokenloom.text.preprocessing import read_batches
from tokenloom.text.subwords.tokenizer import SPACE_MARK, SubwordTokenizer
from tokenloom.text.vocabulary import no_training_documents, training_mask

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Training takes quadratic time in the length of a word, so longer ones are cut to this for it.
MAX_WORD_CHARACTERS = 100
_SPECIAL = {"pad": "<pad>", "unk": "<unk>", "bos": "<bos>", "eos": "<eos>", "mask": "<mask>"}
_BERT_SPECIAL = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}

MAX_VOCAB_SIZE = 1_000_000
VOCAB_SIZE = 8_000
MIN_FREQUENCY = 2
Model = Literal["bpe", "byte_bpe", "wordpiece", "unigram"]


class TrainingSettings(Settings):
    model: Annotated[Model, one_of(*get_args(Model))] = "bpe"
    vocab_size: Annotated[Integer, Field(ge=1, le=MAX_VOCAB_SIZE)] = VOCAB_SIZE
    min_frequency: Count = MIN_FREQUENCY


def train_tokenizer(
    documents: Source,
    model: str = "bpe",
    vocab_size: int = VOCAB_SIZE,
    *,
    min_frequency: int = MIN_FREQUENCY,
    config: Config = None,
) -> SubwordTokenizer:
    """Train a subword tokenizer on the training documents, cleaned as in `preprocess_corpus`.

    Args:
        documents, config: As in `preprocess_corpus`.
        model: "bpe", "byte_bpe", "wordpiece" or "unigram".
        vocab_size: The most pieces to keep, special tokens included.
        min_frequency: How often a piece of several characters must occur to be kept.
    """
    given = {"model": model, "vocab_size": vocab_size, "min_frequency": min_frequency}
    settings = parse_settings(TrainingSettings, given, "train_tokenizer")
    cleaning = apply_profile(load_text_config(config), with_subwords=True)
    return train_on_cleaned(_read_texts(documents, cleaning), settings)


def training_texts(config: PreprocessConfiguration, documents: Cleaned) -> list[str]:
    return list(documents.texts.filter(training_mask(config, documents)).to_pylist())


def _read_texts(documents: Source, config: PreprocessConfiguration) -> Iterator[list[str]]:
    def of_training(batch: Documents) -> list[str]:
        return training_texts(config, clean_batch(without_breaks(config), batch))

    count = 0
    for texts in Compute().stream(of_training, read_batches(documents, config)):
        count += len(texts)
        yield texts
    if not count and config.split_column:
        raise no_training_documents(config)


def train_on_cleaned(
    texts: Iterable[list[str]], settings: TrainingSettings, scratch: Path | None = None
) -> SubwordTokenizer:
    """Train on batches of cleaned texts, which wait in a temporary file in `scratch`."""
    from tokenloom.text.subwords.hugging_face import HuggingFaceTokenizer

    with temporary_store(scratch) as store:
        has_text, kept = False, []
        for number, batch in enumerate(texts):
            table = pa.table({"text": pa.array(batch, pa.large_string())})
            kept.append(store.keep(f"texts-{number}", texts=table)["texts"])
            has_text = has_text or any(map(str.strip, batch))
        if not has_text:
            raise TokenloomError(
                "The training documents hold no text after cleaning, so no tokenizer can be "
                "trained. Check the documents and the cleaning settings."
            )
        trained = train(
            _KeptTexts(kept), settings.model, settings.vocab_size, settings.min_frequency
        )
    return HuggingFaceTokenizer(
        trained, f"trained {settings.model}", "hf_tokenizer_json", _special_tokens(settings.model)
    )


@dataclass(frozen=True)
class _KeptTexts:
    """Batches of texts in the spill store, which can be read more than once."""

    tables: list[KeptTable]

    def __iter__(self) -> Iterator[list[str]]:
        return (read_table(table)["text"].to_pylist() for table in self.tables)


def train(
    texts: Iterable[list[str]], model: str, vocab_size: int, min_frequency: int
) -> "Tokenizer":
    """Run the library's trainer. `texts` is read more than once, so it cannot be an iterator."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    splitter: pre_tokenizers.PreTokenizer
    decoder: decoders.Decoder
    if model == "byte_bpe":
        splitter, decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    elif model == "wordpiece":
        splitter, decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    else:
        steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(SPACE_MARK)]
        splitter, decoder = pre_tokenizers.Sequence(steps), decoders.Metaspace(SPACE_MARK)
    special, alphabet = list(_special_tokens(model).values()), _alphabet(texts, model, splitter)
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
    # One by one, because the library reads 256 items ahead, however large they are.
    learner.train_from_iterator(chain.from_iterable(texts), trainer)

    learned = learner.model
    if model == "unigram":
        pieces = _without_rare_pieces(learner, texts, min_frequency)
        learned = models.Unigram(pieces, unk_id=list(_SPECIAL).index("unk"))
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


def _special_tokens(model: str) -> dict[str, str]:
    """Give the special tokens by role, in id order. The third opens a text, the fourth ends it."""
    return _BERT_SPECIAL if model == "wordpiece" else _SPECIAL


def _alphabet(texts: Iterable[list[str]], model: str, splitter: Any) -> list[str]:
    """List the pieces of one character, which are kept however rare they are."""
    if model == "byte_bpe":
        return sorted(splitter.alphabet())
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
    learner: "Tokenizer", texts: Iterable[list[str]], min_frequency: int
) -> list[tuple[str, float]]:
    """Apply `min_frequency` to a Unigram model, whose trainer has no such setting."""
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
    kept = sorted(learned.keys() - rare - {*_SPECIAL.values()})
    return [*map(tuple, special), *((piece, learned[piece]) for piece in kept)]


def _occurrences(pieces: list[str], texts: list[str]) -> dict[str, int]:
    marked = pl.col("text").str.replace_all(r"^\s*|\s+", f" {SPACE_MARK}")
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
