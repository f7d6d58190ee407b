"""Writing timelines as flat tensors, one safetensors file for each split."""

import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tokenloom.events.learned import Learned, Lookup
from tokenloom.events.stored import footer_for, require_made_by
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

    @property
    def counts(self) -> dict[str, int]:
        splits = self.index.splits
        return {
            "timelines": sum(entry.subjects for entry in splits),
            "tokens": sum(entry.tokens for entry in splits),
            "splits": sum(entry.split is not None for entry in splits),
            "timelines_without_split": sum(e.subjects for e in splits if e.split is None),
        }

    @property
    def notices(self) -> list[Notice]:
        count = self.counts["timelines_without_split"]
        message = (
            f"{plural(count, 'timeline')} with no split went into {files.file_name(None)}. "
            "Give their subjects a split in subject_splits.parquet, or take out their events."
        )
        return [Notice("exported_without_split", count, message)] if count else []

    def describe(self) -> str:
        lines = [
            f"{entry.file}: {plural(entry.subjects, 'timeline')}, {plural(entry.tokens, 'token')}"
            for entry in self.index.splits
        ]
        return "\n".join(lines) or "0 timelines"


def write_export(
    timelines: Path, splits: Path, learned: Learned, staging: Staging, compute: Compute
) -> ExportSummary:
    """Export stored timelines into `staging`: tensors, the subject list, vocabulary and index.

    It reads them twice, since a file's header gives its sizes: once to measure, and once to copy.
    """
    footer = require_made_by(timelines, learned.fingerprint)
    metadata = pq.read_metadata(timelines)
    schema, groups = metadata.schema.to_arrow_schema(), range(metadata.num_row_groups)

    def measure(group: int) -> tuple[pa.Array, Ints]:
        with opened(timelines, metadata) as file:
            ids = file.read_row_group(group, ["subject_id"], use_threads=False)["subject_id"]
        tokens = read_lists(timelines, metadata, group, "tokens")
        return ids.combine_chunks(), pc.list_value_length(tokens).to_numpy()

    measured = list(compute.map("Measuring timelines", measure, groups))
    ids = pa.chunked_array([ids for ids, _ in measured], schema.field("subject_id").type)
    lengths = np.concatenate([np.zeros(0, np.int64), *(lengths for _, lengths in measured)])
    names, split_indices = _assign_splits(ids, splits)
    rows = [np.flatnonzero(split_indices == split) for split in range(len(names))]
    ages = AGE_WORDS if learned.settings.insert_age else ()
    index = ExportIndex(
        format_version=files.FORMAT_VERSION,
        tokenizer_fingerprint=learned.fingerprint,
        vocab_size=len(learned.lookup),
        time_zone=schema.field("times").type.value_type.tz,
        splits=[
            SplitEntry(
                split=name,
                file=files.file_name(name),
                subjects=len(own),
                tokens=int(lengths[own].sum()),
            )
            for name, own in zip(names, rows, strict=True)
        ],
        has_numeric_values="numeric_values" in schema.names,
        age_tokens=[*filter(None, map(learned.lookup.token, ages))],
        note_start_token=learned.notes.opening if learned.notes else None,
    )
    ends = np.cumsum([len(ids) for ids, _ in measured], dtype=np.int64)
    splits_of_group = np.split(split_indices, ends)

    def flatten(group: int) -> list[_Part]:
        return [
            (split, name, values)
            for name in index.tensors
            if name != "offsets"
            for split, values in _flatten(
                read_lists(timelines, metadata, group, name), splits_of_group[group]
            )
        ]

    parts = compute.map("Writing tensors", flatten, groups)
    _write_tensors(chain.from_iterable(parts), [lengths[own] for own in rows], index, staging)

    ranks = np.empty(len(split_indices), np.int64)
    for own in rows:
        ranks[own] = np.arange(len(own))
    subjects = pa.table(
        {
            "subject_id": ids,
            "split": pa.array(names, pa.string()).take(split_indices),
            "row": ranks,
            "length": lengths,
        },
        # Labels that were made from these timelines have the same footer.
        metadata=dict(sorted((footer | footer_for()).items())),
    )
    pq.write_table(subjects, staging.path(files.SUBJECTS_FILE), compression="zstd")
    staging.path(files.VOCABULARY_FILE).write_text(_tokenizer_json(learned.lookup), "utf-8")
    staging.path(files.TRANSFORMERS_FILE).write_text(_transformers_json(learned.lookup), "utf-8")
    staging.path(files.INDEX_FILE).write_text(index.model_dump_json(indent=2) + "\n", "utf-8")
    return ExportSummary(index)


def _assign_splits(ids: pa.ChunkedArray, path: Path) -> tuple[list[str | None], Ints]:
    """Find the names of the splits that have timelines, and each timeline's index among them."""
    listed = read_splits(path, others=False)
    known = listed["subject_id"].cast(pa.string()).combine_chunks()
    splits = listed["split"].take(pc.index_in(ids.cast(pa.string()), value_set=known))
    names = pc.unique(splits).sort()
    if len(names) > MAX_SPLITS:
        raise TokenloomError(
            f'{path}, column "split" gives the timelines {len(names):,} different splits, and an '
            f"export holds at most {MAX_SPLITS}. Use a few names, such as train and held_out."
        )
    return names.to_pylist(), pc.index_in(splits, value_set=names).to_numpy()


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


def _tokenizer_json(lookup: Lookup) -> str:
    """Write the lookup as a Hugging Face `tokenizer.json`.

    It has no pre-tokenizer and no special tokens: either would cut up words, which hold any
    character.
    """
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel

    vocabulary = {word: token for token, word in enumerate(lookup.words)}
    return str(Tokenizer(WordLevel(vocabulary, unk_token=lookup.words[0])).to_str(pretty=True))


def _transformers_json(lookup: Lookup) -> str:
    """Write the `tokenizer_config.json` from which `AutoTokenizer` learns the special tokens."""
    # No word is for padding, so `transformers` gives this one the id after the last word's.
    padding = "[PAD]"
    while lookup.token(padding):
        padding = f"[{padding}]"
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": UNKNOWN,
        "bos_token": BEGIN,
        "eos_token": END,
        "pad_token": padding,
        # Or UNK would be found inside LAB//220001//UNK, and cut it. Whole words are still found.
        "split_special_tokens": True,
        "clean_up_tokenization_spaces": False,
        # With "attention_mask" listed, a Trainer that is given this tokenizer would add a mask of
        # ones to packed windows, and models would then attend from one subject to another.
        "model_input_names": ["input_ids"],
    }
    return json.dumps(config, indent=2) + "\n"
