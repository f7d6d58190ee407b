"""Writing timelines as flat tensors, one safetensors file for each split."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.events.learned import Learned, Lookup
from tokenloom.events.stored import footer_for, require_made_by
from tokenloom.io.collated import MAX_SPLITS, read_splits
from tokenloom.io.parquet_input import opened
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import Ints, offsets_of
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, plural
from tokenloom.training import export_format as files
from tokenloom.training.export_format import DTYPES, ExportIndex, SplitEntry

_Part = tuple[int, str, Ints]  # a split's index, a tensor's name, and more of its values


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
    require_made_by(timelines, learned.fingerprint)
    metadata = pq.read_metadata(timelines)
    schema, groups = metadata.schema.to_arrow_schema(), range(metadata.num_row_groups)

    def read(group: int, columns: list[str]) -> pa.Table:
        with opened(timelines, metadata) as file:
            return file.read_row_group(group, columns, use_threads=False)

    def measure(group: int) -> tuple[pa.Array, Ints]:
        ids, tokens = read(group, ["subject_id", "tokens"]).columns
        return ids.combine_chunks(), pc.list_value_length(tokens).to_numpy()

    measured = list(compute.map("Measuring timelines", measure, groups))
    ids = pa.chunked_array([ids for ids, _ in measured], schema.field("subject_id").type)
    lengths = np.concatenate([np.zeros(0, np.int64), *(lengths for _, lengths in measured)])
    names, split_indices = _assign_splits(ids, splits)
    rows = [np.flatnonzero(split_indices == split) for split in range(len(names))]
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
    )
    ends = np.cumsum([len(ids) for ids, _ in measured], dtype=np.int64)
    splits_of_group = np.split(split_indices, ends)
    parts = compute.map(
        "Writing tensors",
        lambda group: _flatten(read(group, ["tokens", "times"]), splits_of_group[group]),
        groups,
    )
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
        metadata=footer_for(learned.fingerprint),
    )
    pq.write_table(subjects, staging.path(files.SUBJECTS_FILE), compression="zstd")
    staging.path(files.VOCABULARY_FILE).write_text(_tokenizer_json(learned.lookup), "utf-8")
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


def _flatten(timelines: pa.Table, split_indices: Ints) -> list[_Part]:
    """Join the timelines of each split end to end.

    >>> times = pa.array([[5, 6], [7], [8]], pa.list_(pa.timestamp("us")))
    >>> timelines = pa.table({"tokens": [[1, 2], [3], [4]], "times": times})
    >>> for split, name, values in _flatten(timelines, np.array([0, 1, 0])):
    ...     print(split, name, values)
    0 tokens [1 2 4]
    0 times [5 6 8]
    1 tokens [3]
    1 times [7]
    """
    parts = []
    for split in np.unique(split_indices).tolist():
        own = timelines.filter(split_indices == split)
        tokens = pc.list_flatten(own["tokens"]).to_numpy()
        # NumPy turns a missing time into NaT, which stays NO_TIME in any unit.
        times = pc.list_flatten(own["times"]).to_numpy().astype("datetime64[us]", copy=False)
        parts.append((split, "tokens", tokens.astype(DTYPES["tokens"])))
        parts.append((split, "times", times.view(DTYPES["times"])))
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
