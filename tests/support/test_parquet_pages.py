"""Pages that we encode ourselves read back as Arrow's own do, in three independent readers."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom import TokenloomError
from tokenloom.io.parquet_input import plain_type
from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.parquet_pages import encode_part, read_lists

NUMBERS = [pa.bool_(), pa.uint32(), pa.int64(), pa.float32(), pa.float64(), pa.int8()]
KINDS = [*NUMBERS, pa.timestamp("us"), pa.timestamp("ms"), pa.timestamp("s"), pa.string()]


def random_table(rows):
    random, columns = np.random.default_rng(rows), {}

    def values(kind, count, nulls):
        numbers = random.integers(0, 2 if kind == pa.bool_() else 100, count)
        return pa.array(numbers, mask=random.random(count) < nulls).cast(kind)

    for kind in KINDS:
        for nulls in (0, 0.3, 1):
            columns[f"{kind}.{nulls}"] = values(kind, rows, nulls)
        for least, most, nulls in [(1, 30, 0), (0, 2, 0), (0, 0, 0), (0, 3, 0.3)]:
            offsets = np.cumsum([0, *random.integers(least, most + 1, rows)])
            lists = pa.ListArray.from_arrays(offsets, values(kind, offsets[-1], nulls))
            columns[f"é{kind} {least} to {most}"] = lists
    for nulls in (0, 0.3, 1):
        columns[f"dictionary {nulls}"] = values(pa.string(), rows, nulls).dictionary_encode()
    columns["wide dictionary"] = pa.array(["é" * row for row in range(rows)]).dictionary_encode()
    columns["null lists"] = pa.array([[row] if row % 2 else None for row in range(rows)])
    columns["struct"] = pa.array([{"a": row, "b": [row]} for row in range(rows)])
    required = pa.field("required", pa.int64(), nullable=False)
    return pa.table(columns).append_column(required, pa.array(range(rows)))


@pytest.mark.parametrize(("rows", "codec"), [(4, "zstd"), (11, "snappy"), (300, "zstd")])
def test_every_kind_of_column_reads_back_as_if_arrow_had_written_it(tmp_path, rows, codec):
    table, ours, theirs = random_table(rows), tmp_path / "ours", tmp_path / "theirs"
    plain = pa.schema(field.with_type(plain_type(field.type)) for field in table.schema)
    pq.write_table(table.cast(plain), theirs)
    parts = [encode_part(each, codec) for each in (table[:3], table[3:])]
    join_parts(map(memoryview, parts), plain, ours)
    assert pq.read_table(ours).equals(pq.read_table(theirs))
    assert pl.read_parquet(ours).equals(pl.read_parquet(theirs))
    with duckdb.connect() as database:
        found, expected = (database.read_parquet(str(p)).fetchall() for p in (ours, theirs))
    assert found == expected


@pytest.mark.parametrize("rows", [4, 11, 300])
def test_lists_are_read_as_arrow_reads_them_whoever_wrote_them(tmp_path, rows):
    table, ours, theirs = random_table(rows), tmp_path / "ours", tmp_path / "theirs"
    table = table.select([field.name for field in table.schema if pa.types.is_list(field.type)])
    pq.write_table(table, theirs, compression="zstd", use_dictionary=False, row_group_size=rows - 3)
    parts = [encode_part(each, "zstd") for each in (table[:3], table[3:])]
    join_parts(map(memoryview, parts), table.schema, ours)
    for path in (ours, theirs):
        metadata, expected = pq.read_metadata(path), pq.read_table(path)
        groups = range(metadata.num_row_groups)
        for name in table.column_names:
            found = [read_lists(path, metadata, group, name) for group in groups]
            assert pa.chunked_array(found).equals(expected[name])


def test_our_own_lists_are_read_without_arrow_and_damage_is_reported(tmp_path, monkeypatch):
    table, path = pa.table({"tokens": [[1, 2], [3]]}), tmp_path / "ours"
    join_parts([memoryview(encode_part(table, "zstd"))], table.schema, path)
    metadata, whole = pq.read_metadata(path), path.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr(pq.ParquetFile, "read_row_group")
        assert read_lists(path, metadata, 0, "tokens").to_pylist() == [[1, 2], [3]]
    for start in (4, whole.index(b"\x28\xb5\x2f\xfd")):  # the page's header, and zstd's
        path.write_bytes(whole[:start] + b"\xff" * 8 + whole[start + 8 :])
        with pytest.raises(TokenloomError, match="cannot be read as Parquet"):
            read_lists(path, metadata, 0, "tokens")


def test_dictionaries_and_statistics_are_kept(tmp_path):
    plain = pa.table({"flag": [True, False, True], "word": ["a", "b", "a"], "id": [7, 3, 5]})
    table = plain.set_column(1, "word", plain["word"].dictionary_encode())
    part = encode_part(table, "zstd", statistics=["id"])
    join_parts([memoryview(part)] * 2, plain.schema, path := tmp_path / "joined")
    assert pq.read_table(path).equals(pa.concat_tables([plain] * 2))
    group = pq.read_metadata(path).row_group(1)
    assert group.column(1).has_dictionary_page
    assert (group.column(2).statistics.min, group.column(2).statistics.max) == (3, 7)


def encoded(indices, texts):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), pa.array(texts, "string"))


def lists(*lengths):
    return pa.ListArray.from_arrays(np.cumsum([0, *lengths]), np.arange(sum(lengths), dtype="u4"))


AWKWARD = {
    "a text twice in its dictionary": lambda: encoded([0, 1, 2, 1], ["a", "a", "b", "c"]),
    "an empty dictionary": lambda: encoded([None] * 9, []),
    "indices of four bytes": lambda: encoded(range(70_000), [*map(str, range(70_000))]),
    "a long list between empty ones": lambda: lists(0, 200_001, 0, 1, 0),
    "the ends of a type": lambda: pa.array([0, 2**31, None, 2**32 - 1], pa.uint32()),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_columns_read_back_whole_and_under_a_filter(tmp_path, case):
    column, path = AWKWARD[case](), tmp_path / "ours"
    table = pa.table({"id": np.arange(len(column)), "c": column})
    plain = table.set_column(1, "c", column.cast(plain_type(column.type)))
    parts = [encode_part(each, "zstd", ["id"]) for each in (table[:1], table[1:])]
    join_parts(map(memoryview, parts), plain.schema, path)
    # Events are read with their text still in dictionaries.
    assert pq.read_table(path, read_dictionary=["c"]).cast(plain.schema).equals(plain)
    assert pl.scan_parquet(path).filter(pl.col("id") >= 1).collect().equals(pl.DataFrame(plain[1:]))
    with duckdb.connect() as database:
        found = database.read_parquet(str(path)).filter("id >= 1").to_arrow_table()
    assert found.cast(plain.schema).equals(plain[1:])
