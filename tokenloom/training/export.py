"""Writing timelines as flat tensors, one safetensors file for each split.

`text_export.py` writes a bundle's documents with the same functions.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.events.learned import Learned, Lookup
from tokenloom.events.stored import Footer, footer_for, require_made_by
from tokenloom.events.words import AGE_WORDS, BEGIN, END, UNKNOWN
from tokenloom.io.collated import MAX_SPLITS, read_splits
from tokenloom.io.parquet_input import opened
from tokenloom.io.parquet_pages import read_lists
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import Ints, list_offsets, offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural
from tokenloom.training import export_format as files
from tokenloom.training.export_format import DTYPES, ExportIndex, SplitEntry

_Part = tuple[int, str, NDArray[Any]]  # a split's index, a tensor's name, and more of its values


@dataclass(frozen=True)
class ExportSummary:
    """What an export wrote, for summaries and warnings."""

    index: ExportIndex
    other_notices: Sequence[Notice] = ()

    @property
    def counts(self) -> dict[str, int]:
        splits, noun = self.index.splits, self.index.noun
        return {
            f"{noun}s": sum(entry.subjects for entry in splits),
            "tokens": sum(entry.tokens for entry in splits),
            "splits": sum(entry.split is not None for entry in splits),
            f"{noun}s_without_split": sum(e.subjects for e in splits if e.split is None),
        }

    @property
    def notices(self) -> list[Notice]:
        noun = self.index.noun
        count = self.counts[f"{noun}s_without_split"]
        message = f"{plural(count, noun)} with no split went into {files.file_name(None)}. " + (
            "Give them a split, or take them out of the source."
            if self.index.holds_documents
            else "Give their subjects a split in subject_splits.parquet, or take out their events."
        )
        own = [Notice("exported_without_split", count, message)] if count else []
        return [*own, *self.other_notices]

    def describe(self) -> str:
        noun = self.index.noun
        lines = [
            f"{entry.file}: {plural(entry.subjects, noun)}, {plural(entry.tokens, 'token')}"
            for entry in self.index.splits
        ]
        return "\n".join(lines) or plural(0, noun)


@dataclass(frozen=True)
class Sequences:
    """The timelines or documents to export, which are stored in row groups."""

    ids: pa.ChunkedArray
    splits: pa.Array | pa.ChunkedArray
    splits_source: str  # where the splits are from, for a message
    lengths: Sequence[Ints]  # for each group, each sequence's number of tokens
    read: Callable[[int, str], pa.Array]  # for a group and a tensor's name, a list per sequence


def write_export(
    timelines: Path, splits: Path, learned: Learned, staging: Staging, compute: Compute
) -> ExportSummary:
    """Export stored timelines into `staging`: tensors, the subject list, vocabulary and index.

    It reads them twice, since a file's header gives its sizes: once to measure, and once to copy.
    """
    footer = require_made_by(timelines, learned.fingerprint)
    metadata = pq.read_metadata(timelines)
    schema, groups = metadata.schema.to_arrow_schema(), range(metadata.num_row_groups)
    read = partial(read_lists, timelines, metadata)

    def measure(group: int) -> tuple[pa.Array, Ints]:
        with opened(timelines, metadata) as file:
            ids = file.read_row_group(group, ["subject_id"], use_threads=False)["subject_id"]
        return ids.combine_chunks(), pc.list_value_length(read(group, "tokens")).to_numpy()

    measured = list(compute.map("Measuring timelines", measure, groups))
    ids = pa.chunked_array([ids for ids, _ in measured], schema.field("subject_id").type)
    lengths = [lengths for _, lengths in measured]
    sequences = Sequences(ids, _splits_of(ids, splits), f'{splits}, column "split"', lengths, read)
    ages = AGE_WORDS if learned.settings.insert_age else ()
    index = ExportIndex(
        format_version=files.FORMAT_VERSION,
        tokenizer_fingerprint=learned.fingerprint,
        vocab_size=len(learned.lookup),
        time_zone=schema.field("times").type.value_type.tz,
        splits=[],
        has_numeric_values="numeric_values" in schema.names,
        age_tokens=[*filter(None, map(learned.lookup.token, ages))],
        note_start_token=learned.notes.opening if learned.notes else None,
    )
    # Labels that were made from these timelines have the same footer.
    summary = write_sequences(sequences, index, footer | footer_for(), staging, compute)
    words = learned.lookup.words
    write_tokenizer(word_level_json(words, words[0]), _special_words(learned.lookup), staging)
    return summary


def write_sequences(
    sequences: Sequences, index: ExportIndex, footer: Footer, staging: Staging, compute: Compute
) -> ExportSummary:
    """Write the tensors, the list of subjects, and `index` with its splits filled in."""
    distinct = pc.unique(sequences.splits).sort()
    if len(distinct) > MAX_SPLITS:
        raise TokenloomError(
            f"{sequences.splits_source} gives the {index.noun}s {len(distinct):,} different "
            f"splits, and an export holds at most {MAX_SPLITS}. Use a few names, such as train "
            "and held_out."
        )
    names = distinct.to_pylist()
    split_indices = pc.index_in(sequences.splits, value_set=distinct).to_numpy()
    lengths = np.concatenate([np.zeros(0, np.int64), *sequences.lengths])
    rows = [np.flatnonzero(split_indices == split) for split in range(len(names))]
    entries = [
        SplitEntry(
            split=name,
            file=files.file_name(name),
            subjects=len(own),
            tokens=int(lengths[own].sum()),
        )
        for name, own in zip(names, rows, strict=True)
    ]
    index = index.model_copy(update={"splits": entries})
    ends = np.cumsum([len(own) for own in sequences.lengths], dtype=np.int64)
    splits_of_group = np.split(split_indices, ends)

    def flatten(group: int) -> list[_Part]:
        return [
            (split, name, values)
            for name in index.tensors
            if name != "offsets"
            for split, values in _flatten(sequences.read(group, name), splits_of_group[group])
        ]

    parts = compute.map("Writing tensors", flatten, range(len(ends)))
    _write_tensors(chain.from_iterable(parts), [lengths[own] for own in rows], index, staging)

    ranks = np.empty(len(split_indices), np.int64)
    for own in rows:
        ranks[own] = np.arange(len(own))
    subjects = pa.table(
        {
            "subject_id": sequences.ids,
            "split": pa.array(names, pa.string()).take(split_indices),
            "row": ranks,
            "length": lengths,
        },
        metadata=dict(sorted(footer.items())),
    )
    pq.write_table(subjects, staging.path(files.SUBJECTS_FILE), compression="zstd")
    staging.path(files.INDEX_FILE).write_text(index.model_dump_json(indent=2) + "\n", "utf-8")
    return ExportSummary(index)


def _splits_of(ids: pa.ChunkedArray, path: Path) -> pa.ChunkedArray:
    """Look up each timeline's split, which is null for a subject that the file lacks."""
    listed = read_splits(path, others=False)
    known = listed["subject_id"].cast(pa.string()).combine_chunks()
    return listed["split"].take(pc.index_in(ids.cast(pa.string()), value_set=known))


def _write_tensors(
    parts: Iterable[_Part], lengths: Sequence[Ints], index: ExportIndex, staging: Staging
) -> None:
    """Write each split's header and offsets, then append each part to its tensor."""
    with ExitStack() as stack:
        outputs = [stack.enter_context(staging.path(e.file).open("wb")) for e in index.splits]
        cursors = []
        for file, entry, own in zip(outputs, index.splits, lengths, strict=True):
            cursors.append(files.write_header(file, entry, index))
            file.write(offsets_of(own).astype(DTYPES["offsets"]).data)
        for split, name, values in parts:
            outputs[split].seek(cursors[split][name])
            cursors[split][name] += outputs[split].write(values.data)


def _flatten(lists: pa.Array, split_indices: Ints) -> list[tuple[int, NDArray[Any]]]:
    """Join the lists of each split end to end, in the type that an export stores.

    >>> tokens = pa.array([[1, 2], [3], [4]], pa.list_(pa.uint32()))
    >>> [(split, own.tolist()) for split, own in _flatten(tokens, np.array([0, 1, 0]))]
    [(0, [1, 2, 4]), (1, [3])]
    """
    # NumPy turns a missing value into NaN, and a missing time into NaT, which is NO_TIME.
    values = lists.flatten().to_numpy(zero_copy_only=False)
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]", copy=False).view(DTYPES["times"])
    elif values.dtype.kind == "f":
        values = values.astype(DTYPES["numeric_values"], copy=False)
    else:
        values = values.astype("<u4", copy=False).view(DTYPES["tokens"])
    # Arrow filters lists value by value, but copies a string of bytes whole.
    buffers = [None, pa.py_buffer(list_offsets(lists) * values.itemsize), pa.py_buffer(values)]
    rows = pa.Array.from_buffers(pa.large_binary(), len(lists), buffers)
    parts = []
    for split in np.unique(split_indices).tolist():
        own = rows.filter(split_indices == split)
        count = own.total_values_length // values.itemsize
        parts.append((split, np.frombuffer(own.buffers()[2], values.dtype, count)))
    return parts


def word_level_json(words: Sequence[str], unknown: str | None) -> str:
    """Write a vocabulary as a Hugging Face `tokenizer.json`.

    It has no pre-tokenizer and no special tokens: either would cut up words, which hold any
    character.
    """
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel

    vocabulary = {word: token for token, word in enumerate(words)}
    return str(Tokenizer(WordLevel(vocabulary, unk_token=unknown)).to_str(pretty=True))


def write_tokenizer(tokenizer_json: str, settings: Mapping[str, Any], staging: Staging) -> None:
    """Write the two files that `AutoTokenizer` loads. `settings` names the special tokens."""
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        **settings,
        "clean_up_tokenization_spaces": False,
        # With "attention_mask" listed, a Trainer that is given this tokenizer would add a mask of
        # ones to packed windows, and models would then attend from one subject to another.
        "model_input_names": ["input_ids"],
    }
    staging.path(files.VOCABULARY_FILE).write_text(tokenizer_json, "utf-8")
    staging.path(files.TRANSFORMERS_FILE).write_text(json.dumps(config, indent=2) + "\n", "utf-8")


def _special_words(lookup: Lookup) -> dict[str, Any]:
    # No word is for padding, so `transformers` gives this one the id after the last word's.
    padding = "[PAD]"
    while lookup.token(padding):
        padding = f"[{padding}]"
    return {
        "unk_token": UNKNOWN,
        "bos_token": BEGIN,
        "eos_token": END,
        "pad_token": padding,
        # Or UNK would be found inside LAB//220001//UNK, and cut it. Whole words are still found.
        "split_special_tokens": True,
    }
