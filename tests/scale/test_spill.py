"""The spill store gives back what it kept, and trusts only whole files after a crash."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from tokenloom.io.spill import SpillStore, read_table, temporary_store

WORDS = pa.table({"word": ["fever", None, "cough"], "spans": [[0, 5], [], None]})


@pytest.fixture(params=["memory", "folder", "compressed", "temporary"])
def store(request, tmp_path):
    with temporary_store(tmp_path) as temporary:
        yield {
            "memory": SpillStore(),
            "folder": SpillStore(tmp_path),
            "compressed": SpillStore(tmp_path, "lz4"),
            "temporary": temporary,
        }[request.param]


def test_arrays_of_any_length_and_tables_come_back(store):
    kept = store.keep(
        "batch",
        flags=np.array([True, False, True]),
        words=WORDS,
        none=np.empty(0, np.float32),
        odd=np.arange(10, dtype=np.int16)[1::2],
        empty=WORDS.slice(0, 0),
    )
    assert kept["flags"][:].tolist() == [True, False, True]
    assert (kept["none"][:].dtype, len(kept["none"])) == (np.float32, 0)
    assert kept["odd"][1:3].tolist() == [3, 5]
    assert kept["odd"][4:99].tolist() == [9]
    assert read_table(kept["words"]) == WORDS
    assert read_table(kept["empty"]) == WORDS.slice(0, 0)


def test_threads_keep_and_read_at_once_even_under_one_name(store):
    def round_trip(number):
        kept = store.keep(f"batch-{number % 5}", ids=np.full(9999, number % 5), words=WORDS)
        return set(kept["ids"][:].tolist()), read_table(kept["words"])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(round_trip, range(40))) == [({n % 5}, WORDS) for n in range(40)]


def test_a_handle_is_small_enough_to_send_to_a_worker(tmp_path):
    sent = pickle.dumps(SpillStore(tmp_path).keep("batch", ids=np.arange(100_000)))
    assert len(sent) < 1000
    assert pickle.loads(sent)["ids"][-2:].tolist() == [99_998, 99_999]


def test_a_later_run_finds_what_was_kept_until_it_is_discarded(tmp_path):
    SpillStore(tmp_path).keep("batch", ids=np.arange(3), words=WORDS)
    later = SpillStore(tmp_path)
    assert later.find("batch")["ids"][:].tolist() == [0, 1, 2]
    assert read_table(later.find("batch")["words"]) == WORDS
    later.discard("batch")
    assert later.find("batch") is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="empty"),
        pytest.param(lambda data: data[:-20], id="cut short"),
        pytest.param(lambda data: bytes(len(data)), id="all zeros"),
        pytest.param(lambda data: bytes(16) + data[16:], id="zeros in the array"),
        pytest.param(lambda data: data.replace(b"fever", bytes(5)), id="zeros in the table"),
    ],
)
def test_a_damaged_file_is_not_found(tmp_path, damage):
    SpillStore(tmp_path).keep("batch", ids=np.arange(1, 9), words=WORDS)
    (tmp_path / "batch").write_bytes(damage((tmp_path / "batch").read_bytes()))
    assert SpillStore(tmp_path).find("batch") is None


def test_a_file_cut_short_while_in_use_is_an_error(tmp_path):
    kept = SpillStore(tmp_path).keep("batch", ids=np.arange(9))
    (tmp_path / "batch").write_bytes(bytes(8))
    with pytest.raises(OSError, match="cut short"):
        kept["ids"][:]


def test_a_temporary_store_has_no_file_that_a_kill_could_leave(tmp_path):
    with temporary_store(tmp_path) as store:
        store.keep("batch", words=WORDS)
        assert not list(tmp_path.iterdir())


def test_slices_of_a_joined_array_are_gathered_across_its_parts(tmp_path):
    parts = (np.arange(start, start + 4) for start in (10, 20, 30))
    joined = SpillStore(tmp_path).keep_joined("ids", parts, np.dtype(np.int32))
    assert len(joined) == 12
    assert joined.gather(np.array([11, 0, 3]), np.array([1, 0, 2])).tolist() == [33, 13, 20]
