"""Tables, corpora and code maps as databases, Spark and spreadsheets export them."""

import csv
import io
import random
import subprocess
import sys
import uuid
from collections import Counter
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tokenloom.events.code_maps.table import read_rows
from tokenloom.io.tables import csv_files, workbooks
from tokenloom.io.tables.finding import find_table
from tokenloom.io.tables.reading import ROW, ReadOptions, open_table
from tokenloom.support.errors import TokenloomError
from tokenloom.text.config import PreprocessConfiguration
from tokenloom.text.documents import read_documents

HEADER = "id,text\n"
MAP_COLUMNS = ["code", "new_code", "scale", "offset", "reason"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(path, *sheets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for cells in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(cells):
                sheet.write_row(number, 0, row)
    return path


def batches(folder, columns=("id", "text"), **options):
    table = open_table(find_table(folder, "labs"), ReadOptions(**options), columns)
    return list(table.batches(columns, 1000))


def rows(folder, columns=("id", "text"), **options):
    found = batches(folder, columns, **options)
    return [row for batch in found for row in batch.frame.drop(ROW).rows()]


def documents(path, extra=(), **settings):
    (batch,) = read_documents(path, PreprocessConfiguration(**settings), 10**9, extra)
    return batch


def test_every_data_file_in_a_folder_is_a_part(tmp_path):
    write(tmp_path / "labs/1.csv", HEADER + "1,a\n")
    write(tmp_path / "labs/2.txt", "id|text\n2|b\n")
    workbook(tmp_path / "labs/3.xlsx", [["id", "text"], [3, "c"]])
    write(tmp_path / "labs/_4.csv", HEADER + "4,d\n")
    for name in ("README.txt", "export.sql", "SHA256SUMS.txt", "Thumbs.db", "_SUCCESS", "manifest"):
        write(tmp_path / "labs" / name, b"\xff")
    assert rows(tmp_path) == [("1", "a"), ("2", "b"), ("3", "c"), ("4", "d")]


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("2.csv.zip", "Unpack it"),
        ("2.sas7bdat", "PROC EXPORT"),
        ("000000_0", "with that suffix"),
        ("2.json", "Parquet or CSV"),
        ("2.parquet", "one format"),
        ("1.xlsx", "may hold the same rows"),
    ],
)
def test_a_part_that_cannot_be_read_is_never_skipped(tmp_path, name, remedy):
    write(tmp_path / "labs/1.csv", HEADER)
    write(tmp_path / "labs" / name, "")
    with pytest.raises(TokenloomError, match=remedy) as caught:
        find_table(tmp_path, "labs")
    assert ("1.csv" if name == "2.parquet" else name) in str(caught.value)


@pytest.mark.parametrize("suffix", ["txt", "psv", "dat", "tab", "csv.txt"])
def test_delimited_text_is_a_table(tmp_path, suffix):
    write(tmp_path / f"labs.{suffix}", "id|text\n1|a, b\n")
    assert rows(tmp_path) == [("1", "a, b")]


@pytest.mark.parametrize("suffix", ["sas7bdat", "xpt", "dta", "csv.zst", "json"])
def test_another_file_of_the_name_is_refused_unless_its_export_is_there(tmp_path, suffix):
    write(tmp_path / f"labs.{suffix}", "")
    with pytest.raises(TokenloomError, match=rf"labs\.{suffix} cannot be read"):
        find_table(tmp_path, "labs")
    write(tmp_path / "labs.xlsx", "")
    write(tmp_path / "labs.csv", "")
    assert find_table(tmp_path, "labs").path.name == "labs.csv"


def test_a_workbook_reads_as_its_csv_would(tmp_path):
    cells = [5081, "007", 0.1, datetime(2024, 1, 3, 9, 30), date(2024, 1, 3), True, "NULL", 'a,\n"']
    sheet = [[], ["Export"], ["id", "text"], *([n, cell] for n, cell in enumerate(cells))]
    workbook(tmp_path / "labs.xlsx", [], sheet)
    texts = ["5081", "007", "0.1", "2024-01-03 09:30:00", "2024-01-03", "TRUE", None, 'a,\n"']
    (batch,) = batches(tmp_path, delimiter=";", encoding="utf-16")
    assert batch.frame.rows() == [(str(n), text, n + 4) for n, text in enumerate(texts)]
    assert rows(tmp_path, decimal_mark=",")[2] == ("2", "0,1")


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ([[["id", "text"]], [["more"]]], "has 2 sheets with data"),
        ([[["id", "text"], [12345678901234567, "a"]]], "row 2 has a number of over 15 digits"),
        ([[]], "is empty"),
    ],
)
def test_a_workbook_that_would_lose_data_is_refused(tmp_path, sheets, cause):
    workbook(tmp_path / "labs.xlsx", *sheets)
    with pytest.raises(TokenloomError, match=cause):
        rows(tmp_path)


def test_a_workbook_may_have_a_rounded_number_in_a_column_that_is_not_read(tmp_path):
    workbook(tmp_path / "labs.xlsx", [["id", "barcode", "text"], [1, 12345678901234567, 1 / 3]])
    assert rows(tmp_path) == [("1", "0.3333333333333333")]


@pytest.mark.parametrize("limit", ["_MAX_MIB", "_MAX_CELLS"])
def test_a_workbook_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(workbooks, limit, 0)
    workbook(tmp_path / "labs.xlsx", [["id", "text"], [1, "a"]])
    with pytest.raises(TokenloomError, match="over the limit of 0"):
        rows(tmp_path)


def test_unquoted_null_texts_are_missing_and_counted(tmp_path):
    write(tmp_path / "labs.csv", HEADER + '1,NULL\n2,\\N\n3,"NULL"\n4,NA\nNULL,  NULL\n6,\n')
    assert [text for _, text in rows(tmp_path)] == [None, None, "NULL", "NA", None, None]
    counts = sum((Counter(batch.null_texts) for batch in batches(tmp_path)), Counter())
    assert counts == {"id": 1, "text": 3}
    texts = [text for _, text in rows(tmp_path, null_values=("NA",))]
    assert texts == ["NULL", "\\N", "NULL", None, "NULL", None]


@pytest.mark.parametrize("header", ["id", "id,text"])
@pytest.mark.parametrize(
    ("ending", "count"),
    [
        ("(1 row)\n", 1),
        ("\r\n(2 rows affected)\r\n\r\nCompletion time: 2024-05-01T10:11:12.1234567-05:00\r\n", 2),
        ("(2 row(s) affected),", 1),
        ("(2 Zeilen betroffen)", 1),
        ("\n2 rows selected.\n\nElapsed: 00:00:00.01\nSQL> spool off\n", 3),
        ("2 rows in set, 1 warning (0.00 sec)\n", 1),
        ("  2 record(s) selected.\n", 1),
        ("Time taken: 0.1 seconds, Fetched: 2 row(s)\n", 1),
    ],
)
def test_the_closing_lines_of_sql_clients_are_skipped_and_counted(tmp_path, header, ending, count):
    row = header.upper().replace("ID", "1").replace("TEXT", "a")
    write(tmp_path / "labs.csv", f"{header}\n{row}\n{ending}")
    assert rows(tmp_path, ["id"]) == [("1",)]
    assert sum(batch.closing_lines for batch in batches(tmp_path, ["id"])) == count


def test_the_dashes_under_a_header_are_no_row(tmp_path):
    write(tmp_path / "labs.csv", "id ,text\n---,----\n1  ,NULL\n\n(1 rows affected)\n")
    (batch,) = batches(tmp_path)
    assert (batch.frame.rows(), batch.closing_lines) == ([("1", None, 3)], 2)


def test_a_backslash_before_a_closing_quote_is_text(tmp_path):
    write(tmp_path / "labs.csv", HEADER + '1,"C:\\dir\\"\n2,5" long\n')
    assert rows(tmp_path) == [("1", "C:\\dir\\"), ("2", '5" long')]


@pytest.mark.parametrize(
    ("zone", "stores_schema", "expected"),
    [(None, False, UTC), (UTC, True, UTC), (None, True, None)],
)
def test_int96_is_utc_unless_the_file_says_that_it_has_no_zone(
    tmp_path, zone, stores_schema, expected
):
    path = tmp_path / "labs.parquet"
    table = pa.table({"text": ["a"], "at": [datetime(2024, 1, 3, 15, tzinfo=zone)]})
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=stores_schema)
    time = datetime(2024, 1, 3, 15, tzinfo=expected)
    assert rows(tmp_path, ["at"]) == [(time,)]
    assert documents(path, ["at"]).extra["at"].to_pylist() == [time]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_wrong_bytes_are_found_past_a_real_replacement_character(tmp_path, encoding):
    wrong = b"\x00\xdc" if encoding == "utf-16" else b"\x81"
    above = HEADER + "1,\ufffd\r\n" * 3000
    write(tmp_path / "labs.csv", above.encode(encoding, "replace") + wrong)
    with pytest.raises(TokenloomError, match=f"line 3002 is not {encoding}"):
        rows(tmp_path, encoding=encoding)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_rows_and_their_lines_are_the_same_wherever_blocks_end(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(csv_files, "_BLOCK_CHARACTERS", 37)
    monkeypatch.setattr(csv_files, "_TAIL_CHARACTERS", 12)
    chance = random.Random(0)
    pieces = ["a", "é", ",", '"', "\\", "\ufeff", ending]
    texts = [f"x{''.join(chance.choices(pieces, k=chance.randrange(9)))}x" for _ in range(200)]
    expected, line = [], 2
    for number, text in enumerate(texts):
        expected.append((str(number), text, line))
        line += 1 + text.count(ending)
    out = io.StringIO()
    csv.writer(out, lineterminator=ending).writerows([("id", "text"), *enumerate(texts)])
    path = write(tmp_path / "labs.csv", out.getvalue() + "(200 rows)")
    assert [row for b in batches(tmp_path, by_line=True) for row in b.frame.rows()] == expected
    assert documents(path).texts == texts


def test_a_corpus_from_a_database_has_its_nulls_and_closing_lines_counted(tmp_path):
    content = (
        'id,text,split,who\n1,NULL,NULL,\\N\n2,"NULL",train,7\n3,NULL result,train,7\n(3 rows)'
    )
    batch = documents(write(tmp_path / "a.csv", content), ["who"], split_column="split")
    assert batch.texts == ["", "NULL", "NULL result"]
    assert batch.splits == [None, "train", "train"]
    assert batch.extra["who"].to_pylist() == [None, "7", "7"]
    assert (batch.notices["null_documents"], batch.notices["closing_lines"]) == (1, 1)


@pytest.mark.parametrize(
    ("row", "cause"), [("NULL,a", "line 2 has no id"), (r'1,"2\" long"', "line 2 .* as Spark")]
)
def test_a_corpus_with_a_null_id_or_spark_quotes_is_refused(tmp_path, row, cause):
    with pytest.raises(TokenloomError, match=cause):
        documents(write(tmp_path / "a.csv", HEADER + row))


def test_a_corpus_may_be_a_workbook(tmp_path):
    batch = documents(workbook(tmp_path / "a.xlsx", [["ID", "Text"], [7, " a,\nb "]]))
    assert (batch.ids, batch.texts) == (["7"], [" a,\nb "])


@pytest.mark.parametrize(
    ("first_line", "warnings"), [("id|text", 1), ('"id","text"', 1), ("Text, then call", 0)]
)
def test_delimited_text_read_as_one_document_draws_a_warning(tmp_path, first_line, warnings):
    batch = documents(write(tmp_path / "a.txt", first_line + "\n1"))
    assert batch.notices["tables_as_text"] == warnings


def test_parquet_documents_have_uuids_as_ids_and_bad_text_refused_by_row(tmp_path):
    path, name = tmp_path / "a.parquet", uuid.UUID(int=7)
    pq.write_table(pa.table({"id": pa.array([name.bytes], pa.uuid()), "text": ["a"]}), path)
    assert documents(path).ids == [str(name)]
    pq.write_table(pa.table({"text": pa.array([b"a", b"\xe9"]).view(pa.string())}), path)
    with pytest.raises(TokenloomError, match="row 2 is not UTF-8"):
        documents(path)


def test_a_code_map_may_come_from_a_database_or_a_workbook(tmp_path):
    paths = [
        write(tmp_path / "map.txt", "code|new_code|scale|offset\n7|b|0.5|NULL\n(1 row)\n"),
        workbook(tmp_path / "map.xlsx", [MAP_COLUMNS[:4], [7, "b", 0.5]]),
    ]
    for path in paths:
        assert list(read_rows(path, MAP_COLUMNS)) == [(2, "7", "b", 0.5, 0.0, "")]


def test_importing_the_readers_changes_nothing_in_the_process():
    code = (
        "import codecs, csv; codecs.register_error = csv.field_size_limit = None; "
        "import tokenloom.io.tables.reading, tokenloom.text.documents"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
