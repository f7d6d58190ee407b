"""Training a subword tokenizer on the training documents of a corpus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pyarrow as pa
from pydantic import Field

from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.settings import Integer, Settings, one_of, parse_settings
from tokenloom.text.config import (
    Config,
    Count,
    PreprocessConfiguration,
    apply_profile,
    load_text_config,
)
from tokenloom.text.documents import Documents, Source
from tokenloom.text.passes.batch_cleaning import clean_batch, without_breaks
from tokenloom.text.passes.learning import no_training_documents, training_mask
from tokenloom.text.passes.spool import Spool, disk_spool
from tokenloom.text.preprocessing import read_batches
from tokenloom.text.subwords.tokenizer import SubwordTokenizer

MAX_VOCAB_SIZE = 1_000_000
VOCAB_SIZE = 8_000
MIN_FREQUENCY = 2


class TrainingSettings(Settings):
    model: Annotated[
        Literal["bpe", "byte_bpe", "wordpiece", "unigram"],
        one_of("bpe", "byte_bpe", "wordpiece", "unigram"),
    ] = "bpe"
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
    """Learn from the training documents, read and cleaned as `preprocess_corpus` would."""
    given = {"model": model, "vocab_size": vocab_size, "min_frequency": min_frequency}
    settings = parse_settings(TrainingSettings, given, "train_tokenizer")
    cleaning = apply_profile(load_text_config(config), with_subwords=True)
    return train_on_cleaned(_training_texts(documents, cleaning), settings)


def train_on_cleaned(
    texts: Iterable[list[str]], settings: TrainingSettings, scratch: Path | None = None
) -> SubwordTokenizer:
    """The batches are read once, and wait in a temporary file in the folder `scratch`."""
    from tokenloom.text.subwords.hugging_face import HuggingFaceTokenizer
    from tokenloom.text.subwords.trainers import special_tokens_of, train

    with disk_spool(scratch) as spool:
        has_text = False
        for batch in texts:
            spool.write({"texts": pa.table({"text": pa.array(batch, pa.large_string())})})
            has_text = has_text or any(map(str.strip, batch))
        if not has_text:
            raise TokenloomError(
                "The training documents hold no text after cleaning, so no tokenizer can be "
                "trained. Check the documents and the cleaning settings."
            )
        trained = train(
            _Rereadable(spool), settings.model, settings.vocab_size, settings.min_frequency
        )
    return HuggingFaceTokenizer(
        trained, f"trained {settings.model}", "hf_tokenizer_json", special_tokens_of(settings.model)
    )


@dataclass(frozen=True)
class _Rereadable:
    on_disk: Spool

    def __iter__(self) -> Iterator[list[str]]:
        return (tables["texts"]["text"].to_pylist() for tables in self.on_disk.read())


def _training_texts(documents: Source, config: PreprocessConfiguration) -> Iterator[list[str]]:
    def of_training(batch: Documents) -> list[str]:
        cleaned = clean_batch(without_breaks(config), batch)
        texts: list[str] = cleaned.texts.filter(training_mask(config, cleaned)).to_pylist()
        return texts

    count = 0
    for texts in Compute().stream(of_training, read_batches(documents, config)):
        count += len(texts)
        yield texts
    if not count and config.split_column:
        raise no_training_documents(config)
