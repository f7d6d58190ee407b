"""What follows from collating tables in pieces, and text in dictionaries."""

import gzip

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from tests.sources.raw_tables import LABS, REFERENCE, STAYS, Collation, day
from tokenloom import TokenloomError
from tokenloom.io.tables import csv_files, parquet_files
from tokenloom.sources.collating.jobs import collate_events, collate_splits
from tokenloom.sources.config import load_collation
from tokenloom.support.compute import Compute
from tokenloom.support.run_cache import RunCache

ROWS = pl.DataFrame(
    {
        "id": ["1", "2", None, "3", "9"] * 6,
        "test": ["Na", "K", "na", None, "K", "Mg"] * 5,
        "value": ["1.5", "<2", None] * 10,
        "at": [day(3, hour % 7) for hour in range(30)],
    }
)
ENTRIES = [
    LABS | {"numeric_value": "value", "filter_expr": 'pl.col("test").str.len_chars() > 1'},
    LABS | {"with_col_expr": 'pl.concat_str("test", "value").alias("test")', "text_value": "value"},
    LABS | {"agg_expr": ['pl.col("at").max()', 'pl.col("test").last()']},
]


def collate_parquet(folder, rows, entries, compute=None, **options):
    (folder / "raw").mkdir(parents=True)
    pq.write_table(rows.to_arrow(), folder / "raw" / "labs.parquet", **options)
    return Collation(folder, {}, entries, compute)


@pytest.mark.parametrize(
    ("group", "task"),
    [(4, 9), (8, 3), (30, 7)],
    ids=["several groups a piece", "several batches a piece", "a group that is staged"],
)
def test_row_groups_and_dictionaries_change_nothing(tmp_path, monkeypatch, group, task):
    plain = collate_parquet(tmp_path / "plain", ROWS, ENTRIES, use_dictionary=False)
    monkeypatch.setattr(parquet_files, "_LARGEST_GROUP", 10)
    compute = Compute(rows_per_task=task)
    cut = collate_parquet(tmp_path / "cut", ROWS, ENTRIES, compute, row_group_size=group)
    assert_frame_equal(cut.events, plain.events, check_row_order=False)
    assert cut.totals == plain.totals
    assert cut.report.notices == plain.report.notices
    assert plain.totals.dropped == {"filtered_out": 15, "no_subject": 10, "no_code": 12}


def test_a_bad_time_in_a_later_piece_is_named_by_its_row_in_the_file(tmp_path):
    rows = ROWS.with_columns(at=pl.Series(["2020-01-03"] * 28 + ["soon", "2020-01-03"]))
    with pytest.raises(TokenloomError, match=r'labs.parquet, row 29, column "at"'):
        collate_parquet(tmp_path, rows, [LABS], Compute(rows_per_task=4), row_group_size=4)


def test_values_of_filtered_rows_reach_neither_the_file_nor_a_warning(tmp_path):
    rows = pl.DataFrame({"id": ["1", "77"], "test": ["mU", "MU"], "note": ["a", "secret"]})
    entry = LABS | {"text_value": "note", "filter_expr": 'pl.col("id") == "1"'}
    run = collate_parquet(tmp_path, rows.with_columns(at=day(3)), [entry])
    texts = ["subject_id", "code", "text_value"]
    stored = pq.ParquetFile(run.out / "meds.parquet", read_dictionary=texts).read_row_group(0)
    assert [stored[name].chunk(0).dictionary.to_pylist() for name in texts] == [
        ["1"],
        ["L//mu"],
        ["a"],
    ]
    assert not {"letter_case", "subject_not_in_reference"} & {n.kind for n in run.report.notices}


@pytest.fixture
def parsed(monkeypatch):
    """The name of a CSV file for each time that its rows are parsed."""
    names, batches = [], csv_files.CsvPart.batches

    def recording(part, *arguments):
        names.append(part.path.name)
        return batches(part, *arguments)

    monkeypatch.setattr(csv_files.CsvPart, "batches", recording)
    return names


def test_a_csv_file_is_parsed_once_though_its_formats_are_inferred(tmp_path, parsed):
    (tmp_path / "raw").mkdir()
    text = 'id,test,at,value\n1,Na,03/01/2020,"1,5"\n2,K,13/01/2020,"2,5"\n'
    (tmp_path / "raw" / "labs.csv.gz").write_bytes(gzip.compress(text.encode()))
    run = Collation(tmp_path, {}, [LABS | {"numeric_value": "value"}, LABS | {"prefix": "M"}])
    assert run.rows("time", "numeric_value")[1::2] == [(day(3), 1.5), (day(13), 2.5)]
    assert parsed.count("labs.csv.gz") == 1


def test_events_and_splits_of_one_run_read_the_reference_once_unless_it_changes(tmp_path, parsed):
    (tmp_path / "stays.csv").write_text(STAYS)
    entry = {"table": "REFERENCE", "prefix": "P", "code": "patient", "time": "admitted"}
    config = load_collation({"subject_id": "id", "reference": REFERENCE, "entries": [entry]})
    compute, splits = Compute(cache=RunCache(tmp_path, 10**6)), tmp_path / "splits.parquet"
    collate_events(config, tmp_path, tmp_path / "events.parquet", compute)
    collate_splits(config, tmp_path, splits, compute)
    assert parsed == ["stays.csv"]
    (tmp_path / "stays.csv").write_text(STAYS + "4,r,2020-02-01 00:00,2020-02-02 00:00\n")
    collate_splits(config, tmp_path, splits, compute)
    assert pl.read_parquet(splits)["subject_id"].to_list() == ["1", "2", "3", "4"]
