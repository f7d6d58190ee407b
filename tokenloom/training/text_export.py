"""Exporting a saved bundle as tensors, with a document in place of a subject's timeline."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.events.stored import footer_for
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import POSITIONS, Ints, Ragged
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.text import stored
from tokenloom.text.bundles import storage
from tokenloom.text.bundles.bundle import splits_of
from tokenloom.text.bundles.levels import lower_level_ids
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, main_level
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, FLAGS, SCHEMAS
from tokenloom.text.inputs.windows import added_tokens
from tokenloom.text.vocabulary import Vocabulary
from tokenloom.training import export_format as files
from tokenloom.training.export import (
    ExportSummary,
    Sequences,
    word_level_json,
    write_sequences,
    write_tokenizer,
)

_END_OF_TEXT = "<|endoftext|>"
_ROLES = ("unk", "pad", "bos", "eos", "cls", "sep", "mask")  # those that `transformers` knows


def write_text_export(folder: Path, staging: Staging, compute: Compute) -> ExportSummary:
    """Export the bundle in `folder` into `staging`. Each document ends with one end-of-text token.

    That is the token with which the tokenizer closed it, such as [SEP], or else the vocabulary's
    `eos`. A vocabulary with none gets a new token after its last.
    """
    manifest = storage.read_manifest(folder)
    config = storage.configuration_of(folder, manifest)
    level, documents = main_level(config), storage.documents_path(folder, manifest)
    vocabulary = storage.read_vocabularies(folder, manifest)[level]
    path = folder / stored.level_file(level) if level in SCHEMAS else documents
    groups = stored.row_group_handles(path)

    def read(group: int) -> Ragged:
        if level in SCHEMAS:
            return Ragged.from_arrow(groups[group].read(pa.schema({"tokens": POSITIONS}))["tokens"])
        texts = groups[group].read(pa.schema([DOCUMENTS_SCHEMA.field("cleaned")]))
        return lower_level_ids(Cleaned(texts), level, vocabulary)

    closing = _closing_token(groups) if level == "subword" else None
    pieces, roles = _with_end_of_text(vocabulary, closing)

    def read_ended(group: int, _tensor: str) -> pa.Array:
        tokens, offsets = read(group)
        if closing is None:
            tokens = np.insert(tokens, offsets[1:], roles["eos"])
            offsets = offsets + np.arange(len(offsets))
        return Ragged(tokens, offsets).to_arrow()

    def measure(group: int) -> Ints:
        return np.diff(read(group).offsets) + (closing is None)

    lengths = list(compute.map("Measuring documents", measure, range(len(groups))))
    about = stored.read_table(documents, pa.schema(list(DOCUMENTS_SCHEMA)[:2]))
    splits = splits_of(config, about)
    sequences = Sequences(about["document_id"], splits, "The bundle", lengths, read_ended)
    index = files.ExportIndex(
        format_version=files.FORMAT_VERSION,
        tokenizer_fingerprint=hashlib.sha256(json.dumps(pieces).encode()).hexdigest(),
        vocab_size=len(pieces),
        time_zone=None,
        splits=[],
        end_of_text_token=roles["eos"],
    )
    footer = footer_for(index.tokenizer_fingerprint)
    summary = write_sequences(sequences, index, footer, staging, compute)

    special = {role: pieces[token] for role, token in roles.items() if role in _ROLES}
    own, notices = _own_tokenizer_json(config, manifest, special["eos"])
    settings: dict[str, Any] = {f"{role}_token": piece for role, piece in special.items()}
    settings.setdefault("pad_token", special["eos"])
    if own is None or (config.subword and config.subword.split_special_tokens):
        settings["split_special_tokens"] = True
    write_tokenizer(own or word_level_json(pieces, special.get("unk")), settings, staging)
    return replace(summary, other_notices=notices)


def _closing_token(groups: list[stored.RowGroup]) -> int | None:
    """Find the token that the tokenizer put at the end of every document, if it did."""
    for group in groups:
        table = group.read(pa.schema({"tokens": POSITIONS, "is_added": FLAGS}))
        # With no text, a token that opens a document cannot be told from one that closes it.
        if not Ragged.from_arrow(table["is_added"]).values.all():
            _, after = added_tokens(table)
            return int(table["tokens"][0][-1].as_py()) if after else None
    return None


def _with_end_of_text(
    vocabulary: Vocabulary, closing: int | None
) -> tuple[list[str], dict[str, int]]:
    """Return the pieces and the special tokens' ids, with the end of a text as `eos`."""
    pieces, roles = vocabulary.id_to_token_strings, vocabulary.special_tokens
    end = roles.get("eos", roles.get("sep")) if closing is None else closing
    if end is not None:
        return pieces, roles | {"eos": end}
    piece = _END_OF_TEXT
    while piece in vocabulary.token_to_id_map:
        piece = f"<{piece}>"
    return [*pieces, piece], roles | {"eos": len(pieces)}


def _own_tokenizer_json(
    config: PreprocessConfiguration, manifest: dict[str, Any], end_of_text: str
) -> tuple[str | None, list[Notice]]:
    """Give the bundle's tokenizer as a `tokenizer.json`, if one can give the bundle's ids."""
    from tokenizers import Tokenizer

    if config.subword is None or config.subword.mode != "tokenizer_native":
        return None, []
    if manifest["tokenizer"]["format"] in ("sentencepiece", "tiktoken"):
        return None, []
    try:
        tokenizer = Tokenizer.from_str(
            storage.own_tokenizer(config, manifest["tokenizer"])._as_json()
        )
    except TokenloomError as error:
        message = (
            f"The tensors are whole, but {files.VOCABULARY_FILE} only lists the pieces, and cannot "
            f"cut new text, since the bundle's tokenizer did not load. {error.shareable}"
        )
        return None, [Notice("exported_without_tokenizer", 1, message)]
    if tokenizer.token_to_id(end_of_text) is None:
        tokenizer.add_special_tokens([end_of_text])
    return str(tokenizer.to_str()), []
