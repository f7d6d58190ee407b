import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom.io.parquet_joining import join_parts
from tokenloom.io.parquet_pages import encode_part

SCHEMA = pa.schema({"id": pa.string(), "n": pa.list_(pa.uint32())}, metadata={"mark": "é" * 200})


@pytest.mark.parametrize("statistics", [[], ["id", "n"]])
@pytest.mark.parametrize("parts", [0, 1, 14, 15, 200])
def test_joined_parts_read_as_one_table_in_every_library(tmp_path, parts, statistics):
    tables = [
        pa.table([[f"s{n}", None], [list(range(n * 9)), None]], schema=SCHEMA) for n in range(parts)
    ]
    encoded = (encode_part(each, "zstd", statistics) for each in tables)
    join_parts(map(memoryview, encoded), SCHEMA, path := tmp_path / "joined.parquet")
    expected = pa.concat_tables([SCHEMA.empty_table(), *tables]).to_pylist()
    assert pq.read_table(path).to_pylist() == expected
    assert pl.read_parquet(path).to_dicts() == expected
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pylist() == expected
    assert pq.read_metadata(path).num_row_groups == parts
    assert pq.read_schema(path).metadata[b"mark"].decode() == "é" * 200
