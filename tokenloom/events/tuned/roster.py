"""A number for every subject, so that no later pass handles ids."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated.dataset import TRAINING_SPLIT
from tokenloom.support.arrays import Ints, Mask

STRANGER = -1


@dataclass(frozen=True)
class Roster:
    """A subject's number is its row in `subjects`, which is in the order of the output."""

    subjects: pa.Table
    trains: Mask
    sorted_ids: pa.Array
    sorted_numbers: Ints

    def __len__(self) -> int:
        return len(self.trains)

    def numbers(self, ids: pa.Array) -> Ints:
        if not len(self):
            return np.full(len(ids), STRANGER)
        places = np.minimum(pc.search_sorted(self.sorted_ids, ids).to_numpy(), len(self) - 1)
        known = pc.equal(self.sorted_ids.take(places), ids).to_numpy(zero_copy_only=False)
        return np.where(known, self.sorted_numbers[places], STRANGER)


def make_roster(splits: pa.Table, strangers: pa.Array, shuffle: bool) -> Roster:
    """The subjects of `splits`, and `strangers` with no split, whose type the ids take."""
    subjects = splits.select(
        [c for c in ("subject_id", "split", "start_time", "end_time") if c in splits.column_names]
    )
    ids = subjects["subject_id"]
    if ids.type == pa.string() and strangers.type == pa.int64():
        # Text such as "007" or "A1" is not how any integer id is spelled, so it has no events.
        subjects = subjects.filter(_spells_int64(ids))
    subjects = subjects.set_column(0, "subject_id", subjects["subject_id"].cast(strangers.type))
    subjects = pa.concat_tables(
        [subjects, pa.table({"subject_id": strangers})], promote_options="default"
    )
    subjects = subjects.take(pc.sort_indices(subjects["subject_id"])).combine_chunks()
    sorted_ids = subjects["subject_id"].combine_chunks()
    order = _shuffled(sorted_ids) if shuffle else np.arange(len(subjects))
    subjects = subjects.take(order)
    trains = pc.equal(subjects["split"], TRAINING_SPLIT).fill_null(False).to_numpy()
    return Roster(subjects, trains, sorted_ids, np.argsort(order))


def _spells_int64(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    digits = pc.match_substring_regex(ids, r"^(0|-?[1-9][0-9]{0,18})$")
    numbers = pc.if_else(digits, ids, None).cast(pa.decimal128(19))
    limit = pa.scalar(np.iinfo(np.int64).max).cast(pa.decimal128(19))
    return pc.less_equal(pc.abs(numbers), limit).fill_null(False)


def _shuffled(ids: pa.Array) -> Ints:
    # A hash of the id alone keeps two subjects in the same order as the data grows.
    digests = b"".join(
        hashlib.blake2b(str(subject).encode(), digest_size=8).digest()
        for subject in ids.to_pylist()
    )
    return np.argsort(np.frombuffer(digests, ">u8"), kind="stable")
