import math
from datetime import datetime

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom import TokenloomError
from tokenloom.views.query import VIEWS, connect, run_query, view_statements

NOON = datetime(2024, 7, 1, 12)


def store(outputs, name, fingerprint=None, **columns):
    path = outputs.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"tokenloom.tokenizer": fingerprint} if fingerprint else None
    pq.write_table(pa.table(columns, metadata=metadata), path)


def store_lookup(outputs, name, fingerprint="one", tokens=(0, 1, 2)):
    columns = {"word": ["UNK", "BOS", "EOS"], "token": list(tokens), "count": [0, 1, 1]}
    store(outputs, f"tokenizers/{name}/lookup.parquet", fingerprint, **columns)


def store_timeline(outputs, name, kind=None, time=NOON, tokens=(1, 0, 2)):
    store(
        outputs,
        f"timelines/{name}@{name}/tokens_times.parquet",
        "one",
        subject_id=[7],
        tokens=pa.array([tokens], pa.large_list(pa.uint32())),
        times=pa.array([[time] * 3], pa.large_list(kind or pa.timestamp("us"))),
    )


def rows(outputs, query):
    return [tuple(row.values()) for row in run_query(outputs, query).to_pylist()]


@pytest.mark.parametrize("view", VIEWS, ids=lambda view: view.name)
def test_a_view_without_files_is_empty_and_has_its_columns(outputs, view):
    with connect(outputs) as connection:
        found = connection.sql(f"FROM {view.name}")
        assert found.columns == view.names
        assert list(map(str, found.types)) == [column.kind for column in view.columns]
        assert found.fetchall() == []


def test_datasets_of_different_shapes_share_a_view_and_undeclared_ones_stay_out(outputs):
    plain = {"subject_id": [7], "time": pa.array([NOON], pa.timestamp("ms")), "code": ["X"]}
    store(outputs, "datasets/a/meds.parquet", **plain)
    store(outputs, "datasets/left_over/meds.parquet", **plain)
    store(
        outputs,
        "datasets/b/meds.parquet",
        Subject_ID=["007"],
        Time=pa.array([NOON], pa.timestamp("ns", "Asia/Tokyo")),
        code=pa.array(["Y"]).dictionary_encode(),
        numeric_value=[1.5],
        text_value=["high"],
    )
    assert rows(outputs, "FROM events ORDER BY dataset") == [
        ("a", "7", NOON, "X", None, None, None),
        ("b", "007", NOON.replace(hour=21), "Y", 1.5, "high", NOON),
    ]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
@pytest.mark.parametrize(
    ("zone", "wall"), [("UTC", "12:00"), ("America/Chicago", "07:00"), ("-03:30", "08:30")]
)
def test_times_are_on_the_datasets_wall_clock_in_any_session_zone(outputs, unit, zone, wall):
    store_lookup(outputs, "a")
    store_timeline(outputs, "a", pa.timestamp(unit, zone))
    expected = (datetime.fromisoformat(f"2024-07-01 {wall}"), NOON)
    with connect(outputs) as connection:
        connection.execute("SET TimeZone = 'Asia/Tokyo'")
        assert connection.sql("SELECT time, time_utc FROM tokens").fetchall()[0] == expected
        assert (
            connection.sql("SELECT times[1], times_utc[1] FROM tokens_times").fetchall()[0]
            == expected
        )


@pytest.mark.parametrize("zone", ["America/Chicago", "Australia/Sydney"])
@pytest.mark.parametrize("year", [2099, 2100, 2150])
def test_far_future_times_agree_with_polars(outputs, zone, year):
    times = pa.array([NOON.replace(year=year)], pa.timestamp("us", zone))
    store(outputs, "datasets/a/meds.parquet", subject_id=[1], time=times, code=["X"])
    expected = pl.Series(times).dt.replace_time_zone(None).item()
    assert rows(outputs, "SELECT time FROM events") == [(expected,)]


def test_bins_cover_every_number(outputs):
    store(outputs, "tokenizers/a/bins.parquet", code=["X"], breaks=[[1.0, 2.0]], counts=[[4, 5, 6]])
    assert rows(outputs, "SELECT bin, lower, upper, count FROM bins") == [
        (0, -math.inf, 1, 4),
        (1, 1, 2, 5),
        (2, 2, math.inf, 6),
    ]


def test_tokens_are_decoded_in_order_even_when_the_lookup_skips_numbers(outputs):
    store_lookup(outputs, "a", tokens=(0, 5, 3))
    store_timeline(outputs, "a", tokens=(5, 0, 3))
    assert rows(outputs, "SELECT position, token, word FROM tokens WHERE subject_id = '7'") == [
        (0, 5, "BOS"),
        (1, 0, "UNK"),
        (2, 3, "EOS"),
    ]


@pytest.mark.parametrize("fingerprint", ["another", None, "no lookup"])
def test_a_pair_with_another_lookup_is_refused_and_the_rest_still_answer(outputs, fingerprint):
    store_timeline(outputs, "a")
    store_timeline(outputs, "b")
    store_lookup(outputs, "a")
    if fingerprint != "no lookup":
        store_lookup(outputs, "b", fingerprint)
    for query in ["FROM tokens", "SELECT count(*) FROM tokens WHERE word = 'gone'"]:
        with pytest.raises(TokenloomError, match=r"b@b.*tokenloom run"):
            run_query(outputs, query)
    for others in ["dataset = 'a'", "tokenizer <> 'b'", "dataset IN ('a', 'c')"]:
        assert rows(outputs, f"SELECT count(word) FROM tokens WHERE {others}") == [(3,)]
    assert rows(outputs, "SELECT count(*) FROM tokens_times") == [(2,)]


def test_views_in_a_database_file_notice_a_lookup_that_changes_later(outputs, tmp_path):
    store_lookup(outputs, "a")
    store_timeline(outputs, "a")
    with duckdb.connect(tmp_path / "views.duckdb") as connection:
        connection.execute(";".join(view_statements(outputs)))
    with duckdb.connect(tmp_path / "views.duckdb", read_only=True) as connection:
        assert connection.sql("SELECT word FROM tokens").fetchall()[0] == ("BOS",)
        store_lookup(outputs, "a", "two")
        with pytest.raises(duckdb.Error, match="tokenloom run"):
            connection.sql("SELECT word FROM tokens").fetchall()


def test_a_damaged_output_is_named(outputs):
    store_lookup(outputs, "a")
    (outputs.root / "tokenizers/a/lookup.parquet").write_text("cut short")
    with pytest.raises(TokenloomError, match=r"lookup\.parquet cannot be read"):
        run_query(outputs, "FROM lookup")


def test_bad_sql_gets_one_line_that_stays_out_of_logs(outputs):
    with pytest.raises(TokenloomError, match=r'Did you mean "tokens"') as caught:
        run_query(outputs, "SELECT *\nFROM tokns")
    assert "\n" not in str(caught.value)
    assert "tokns" not in caught.value.shareable


def test_extensions_are_never_fetched(outputs):
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert rows(outputs, query) == [("false",), ("false",)]
