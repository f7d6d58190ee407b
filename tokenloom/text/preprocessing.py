"""The Python entry points: documents to one bundle, or to a stream of bundles."""

import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np

from tokenloom.io.spill import SpillStore, temporary_store
from tokenloom.support.arrays import Ints, list_offsets, offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.text.bundles.bundle import PreprocessBundle
from tokenloom.text.bundles.levels import assemble
from tokenloom.text.cleaning import clean
from tokenloom.text.cleaning.steps import without_breaks
from tokenloom.text.config import (
    Config,
    PreprocessConfiguration,
    apply_profile,
    load_text_config,
    main_level,
)
from tokenloom.text.documents import Documents, Source, notices_of, read_documents
from tokenloom.text.encoded import CHARACTERS_PER_BATCH, Encoded, join
from tokenloom.text.passes.both_passes import encode
from tokenloom.text.vocabulary import Vocabulary

CHUNK_TOKENS = 500_000


def clean_documents(documents: Source, config: Config = None) -> list[str]:
    """Return the cleaned text of each document. The arguments are as in `preprocess_corpus`."""
    settings = without_breaks(_settings(config))
    batches = read_batches(documents, settings)
    tables = Compute().stream(lambda batch: clean(batch.texts, settings), batches)
    return [text for table in tables for text in table["cleaned"].to_pylist()]


def preprocess_corpus(
    documents: Source, config: Config = None, vocab: Vocabulary | None = None
) -> PreprocessBundle:
    """Clean and tokenize documents, and return their token ids as a bundle.

    Args:
        documents: A list of texts, of `Path`s, or of namedtuples or mappings with a `text`. Or one
            file, folder or glob: a lone string is a path.
        config: A `PreprocessConfiguration`, a mapping of its settings, or a YAML file.
        vocab: The vocabulary to use. By default, one is learned from the training documents.

    >>> bundle = preprocess_corpus(["No fever.", "Fever!"])
    >>> words = bundle.levels["word"]
    >>> words.corpus.token_ids.tolist(), words.vocabulary.id_to_token_strings
    ([3, 2, 2], ['<UNK>', '<PAD>', 'fever', 'no'])
    """
    return assemble(join(list(_encode(documents, _settings(config), vocab, SpillStore()))))


def preprocess_corpus_streaming(
    documents: Source,
    config: Config = None,
    vocab: Vocabulary | None = None,
    chunk_tokens: int = CHUNK_TOKENS,
    *,
    cfg: Config = None,
) -> Iterator[PreprocessBundle]:
    """Yield bundles of whole documents, one in memory at a time, that share their vocabularies.

    Args:
        documents, config, vocab: As in `preprocess_corpus`.
        chunk_tokens: The most tokens in one bundle. A longer document gets a bundle of its own.
        cfg: Another name for `config`.
    """
    chunks = _chunks(documents, _settings(config, cfg), vocab, _checked_chunk_size(chunk_tokens))
    return (assemble(chunk) for chunk in chunks if len(chunk))


def preprocess_corpus_streaming_chunks(
    documents: Source,
    config: Config = None,
    vocab: Vocabulary | None = None,
    chunk_tokens: int = CHUNK_TOKENS,
    *,
    cfg: Config = None,
) -> list[PreprocessBundle]:
    """List the bundles that `preprocess_corpus_streaming` yields for the same arguments."""
    return list(preprocess_corpus_streaming(documents, config, vocab, chunk_tokens, cfg=cfg))


def preprocess_corpus_streaming_full(
    documents: Source,
    config: Config = None,
    vocab: Vocabulary | None = None,
    chunk_tokens: int = CHUNK_TOKENS,
    *,
    cfg: Config = None,
) -> PreprocessBundle:
    """Merge the bundles that `preprocess_corpus_streaming` yields for the same arguments.

    The result equals that of `preprocess_corpus`.
    """
    chunks = _chunks(documents, _settings(config, cfg), vocab, _checked_chunk_size(chunk_tokens))
    return assemble(join(list(chunks)))


def _encode(
    documents: Source, config: PreprocessConfiguration, vocab: Vocabulary | None, store: SpillStore
) -> Iterator[Encoded]:
    batches = read_batches(documents, config)
    return encode(batches, config, Compute(), store, vocab, defer_breaks=bool(config.subword))


def read_batches(documents: Source, config: PreprocessConfiguration) -> Iterator[Documents]:
    """Read the documents in batches, and then warn of anything that the caller should mend."""
    noticed = Counter[str]()
    # Subwords take less time for each character, so a batch's fixed costs count for more.
    size = CHARACTERS_PER_BATCH * (2 if config.subword else 1)
    for batch in read_documents(documents, config, size):
        noticed.update(batch.notices)
        yield batch
    for notice in notices_of(noticed):
        if notice.needs_action:
            warnings.warn(notice.message, TokenloomWarning, stacklevel=2)


def _chunks(
    documents: Source, config: PreprocessConfiguration, vocab: Vocabulary | None, most_tokens: int
) -> Iterator[Encoded]:
    """Regroup the encoded batches into chunks of whole documents, up to `most_tokens` each."""
    held: list[Encoded] = []
    held_tokens = 0
    with temporary_store() as store:
        for part in _encode(documents, config, vocab, store):
            held.append(part)
            held_tokens += int(_token_counts(part).sum())
            if held_tokens <= most_tokens:
                continue
            whole = join(held)
            ends, start = offsets_of(_token_counts(whole)), 0
            while ends[-1] - ends[start] > most_tokens:
                end = max(int(ends.searchsorted(ends[start] + most_tokens, "right")) - 1, start + 1)
                yield whole.slice(start, end)
                start = end
            held, held_tokens = [whole.slice(start, len(whole))], int(ends[-1] - ends[start])
    yield join(held)


def _token_counts(part: Encoded) -> Ints:
    """Count each document's tokens at the main level."""
    level = main_level(part.config)
    if level in part.tokens:
        return np.diff(list_offsets(part.tokens[level]["tokens"]))
    return np.diff(part.documents.byte_offsets) if level == "byte" else part.documents.lengths


def _settings(config: Config, cfg: Config = None) -> PreprocessConfiguration:
    if config is not None and cfg is not None:
        raise TokenloomError("config and cfg are one argument. Give only one of them.")
    return apply_profile(load_text_config(cfg if config is None else config))


def _checked_chunk_size(chunk_tokens: int) -> int:
    if not isinstance(chunk_tokens, int | np.integer) or chunk_tokens < 1:
        raise TokenloomError(f"chunk_tokens must be a whole number from 1, not {chunk_tokens!r}.")
    return chunk_tokens
