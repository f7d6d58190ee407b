import gzip
from datetime import UTC, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom.io.columns import first_match
from tokenloom.io.parquet_input import utc_int96_columns
from tokenloom.io.tables.finding import find_table, table_names
from tokenloom.io.tables.reading import ROW, ReadOptions, open_table
from tokenloom.io.tables.values import as_number, as_text, infer_decimal_mark
from tokenloom.support.errors import TokenloomError

CLEAN = "id,test,result\n007,NA,1\n7,Cré,\n"
ROWS = [("007", "NA", "1"), ("7", "Cré", None)]
COLUMNS = ["id", "test", "result"]


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def labs(folder, content=None, name="labs.csv", **options):
    if content is not None:
        write(folder, name, content)
    return open_table(find_table(folder, "labs"), ReadOptions(**options), COLUMNS)


def rows(table, columns=COLUMNS):
    batches = table.batches([table.resolve(name) for name in columns], 50_000)
    return [row for batch in batches for row in batch.frame.drop(ROW).rows()]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 1),
        *(CLEAN.replace(",", mark) for mark in (";", "\t", "|", " , ")),
        "\ufeffsep=;\r\n" + CLEAN.replace(",", ";"),
        "Ward 3, all stays\n\n" + CLEAN,
        "Export,,\r\n,,\r\n" + CLEAN,
        '"Two\nlines"\n' + CLEAN,
        CLEAN.replace("\n", "\n\n \n,,\n,\n"),
        CLEAN.replace("\n", ",\n"),
        ' ID ,Test,RESULT\n"007", "NA",1\n7,Cré,"  "\n',
        ",id,x,test,x,result\n0,007,a,NA,b,1\n1,7,a,Cré,b,\n",
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, content):
    assert rows(labs(tmp_path / "it's [a]*", content)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "latin-1", "cp1252"])
def test_a_stated_encoding_is_read_also_inside_gzip(tmp_path, encoding):
    content = gzip.compress(CLEAN.encode(encoding))
    assert rows(labs(tmp_path, content, "LABS.CSV.GZ", encoding=encoding)) == ROWS


@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_a_header_alone_is_a_table_with_no_rows(tmp_path, ending):
    table = labs(tmp_path, "id,test,result" + ending)
    assert (list(table.schema), rows(table)) == (COLUMNS, [])


def test_rows_keep_their_spreadsheet_numbers_and_blank_ones_are_counted(tmp_path):
    table = labs(tmp_path, '"A\ntitle"\nid,test,result\n1,"a\nb",1\n\n \n,x,\n,,\n3,c,3\n,\n')
    batches = list(table.batches(["id"], 2))
    places = [table.locate(row) for batch in batches for row in batch.frame[ROW]]
    assert places == [f"{tmp_path / 'labs.csv'}, row {row}" for row in (3, 6, 8)]
    assert sum(batch.blank_rows for batch in batches) == 4


def test_quotes_and_row_numbers_hold_deep_in_a_file(tmp_path):
    filler = f"1,{'a' * 40},2\n" * 60_000 + " \n"
    table = labs(tmp_path, "id,test,result\n" + filler * 2 + '9,"x,\n""y""",3\n')
    last = list(table.batches(["test"], 50_000))[-1].frame.row(-1)
    assert last == ('x,\n"y"', 120_004)


@pytest.mark.parametrize("before", [0, 3000])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"secret,a", "has 2 field"),
        (b"secret,a,1,", "has 4 field"),
        (b'secret,a,"1\n2,b,3', "opens a quote"),
        (b'secret,a,"1\n2,b,"3"', "opens a quote"),
        (b"secret,\xe9,1", "is not utf-8 text. Set encoding"),
        (b"secret,\xe9,1,too,wide", "is not utf-8 text. Set encoding"),
        (b"secret,\xe9", "is not utf-8 text. Set encoding"),
        (b'secret,"2" long",1', "opens a quote"),
        (rb'secret,"2\" long",1', "writes a quote inside a value as .*Spark"),
        (rb'secret,"2\"",1', "writes a quote inside a value as"),
        (rb'secret,"2\", long",1', "writes a quote inside a value as"),
        (rb"secret,a\,b,1", "has 4 field.*not a backslash"),
        (b"(2 rows)", "closes a SQL client's result, but more rows follow"),
        (b"id,test,result", "repeats the header"),
    ],
)
def test_a_faulty_line_is_refused_by_number_without_sharing_it(tmp_path, line, cause, before):
    content = b"id,test,result\n" + b"1,a,2\n" * before + line + b"\n1,a,2\n"
    with pytest.raises(TokenloomError, match=rf"labs.csv, \w+ {before + 2} {cause}") as caught:
        rows(labs(tmp_path, content))
    assert "secret" not in caught.value.shareable


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labs.csv", "", "is empty"),
        ("labs.csv", "1,a,2\n" + CLEAN, "row 1 looks like data"),
        ("labs.csv", "id,test,result,test\n1,a,2,b\n", '2 columns named "test"'),
        ("labs.csv", CLEAN.encode("utf-16"), "Set encoding"),
        ("labs.csv", CLEAN.encode("utf-16-le"), "Set encoding"),
        ("labs.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        ("labs.parquet", "PAR1", "labs.parquet cannot be read as Parquet"),
        ("labs.xlsx", "PK", "CSV UTF-8"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(tmp_path, name, content, cause):
    with pytest.raises(TokenloomError, match=cause):
        rows(labs(tmp_path, content, name))


def test_a_name_may_have_a_folder_or_a_suffix_but_only_one_meaning(tmp_path):
    for name in ("Hosp/Labs.csv", "Hosp/labs.tsv", "Hosp/stays.csv.gz"):
        write(tmp_path, name, CLEAN)
    assert find_table(tmp_path, "hosp/STAYS").path.name == "stays.csv.gz"
    assert find_table(tmp_path, "hosp/labs.tsv").path.name == "labs.tsv"
    assert find_table(tmp_path, "stays") is None
    assert "Hosp/stays" in table_names(tmp_path)
    with pytest.raises(TokenloomError, match=r"Labs\.csv or .*labs\.tsv"):
        find_table(tmp_path, "hosp/labs")


def test_parts_are_aligned_by_name_and_folder_names_become_columns(tmp_path):
    write(tmp_path, "labs.parquet/site=2/a.parquet", {"id": [1], "test": pa.nulls(1)})
    coded = pa.array(["k"]).dictionary_encode()
    write(tmp_path, "labs.parquet/site=10/a.parquet", {"TEST": coded, "Id": [2.0], "x": [[1]]})
    for name in ("_SUCCESS", ".a.parquet", "_temporary/a.parquet"):
        write(tmp_path, f"labs.parquet/{name}", "")
    table = labs(tmp_path)
    assert rows(table, ["id", "test", "site"]) == [(1, None, "2"), (2, "k", "10")]
    assert table.locate(list(table.batches([], 9))[1].frame[ROW][0]).endswith("a.parquet, row 1")
    with pytest.raises(TokenloomError, match=r'site=2.a\.parquet has no column "x"'):
        rows(table, ["x"])


def test_parts_with_and_without_a_zone_are_refused(tmp_path):
    write(tmp_path, "labs/1.parquet", {"at": [datetime(2020, 1, 1)]})
    write(tmp_path, "labs/2.parquet", {"at": [datetime(2020, 1, 1, tzinfo=UTC)]})
    with pytest.raises(TokenloomError, match="in different parts"):
        rows(labs(tmp_path), ["at"])


def test_int96_placeholders_and_fixed_offsets_keep_their_instants(tmp_path):
    far = datetime(9999, 1, 1)
    pq.write_table(
        pa.table({"at": [far]}), tmp_path / "labs.parquet", use_deprecated_int96_timestamps=True
    )
    assert rows(labs(tmp_path), ["at"]) == [(far,)]
    table = labs(tmp_path, {"at": pa.array([0], pa.timestamp("s", "+05:30"))}, "labs.parquet")
    assert rows(table, ["at"]) == [(datetime(1970, 1, 1, tzinfo=UTC),)]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([123.0, 1.5, float("nan"), 1e17], ["123", "1.5", None, "100000000000000000"]),
        ([Decimal("7.00"), Decimal("7.25")], ["7", "7.25"]),
        (["007", "250.00"], ["007", "250.00"]),
    ],
)
def test_whole_numbers_become_text_with_no_fraction(values, expected):
    frame = pl.DataFrame({"x": values})
    assert frame.select(as_text(pl.col("x"), frame["x"].dtype)).to_series().to_list() == expected


def numbers(folder, cells, **options):
    table = labs(folder, "id;result\n" + "".join(f"1;{cell}\n" for cell in cells), **options)
    number = as_number(pl.col("result"), infer_decimal_mark(table, ["result"]))
    return next(table.batches(["result"], 99)).frame.select(number).to_series().to_list()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,25", "1,234", "1.234,5", "1 234,5", "1.000"], [1.25, 1.234, 1234.5, 1234.5, 1000]),
        (["1.25", "1,234", "1,234.5"], [1.25, 1234, 1234.5]),
        (["1.234", "1e3", "+5", "\u22122", " 3 "], [1.234, 1000, 5, -2, 3]),
        (["\uff11\uff14.5", "10²", "(5)", "2-"], [14.5, None, None, None]),
        (["<0.01", "POS", "inf", "NaN", "", "1,2,3", "-"], [None] * 7),
    ],
)
def test_the_values_decide_the_decimal_mark(tmp_path, cells, expected):
    assert numbers(tmp_path, cells) == expected


@pytest.mark.parametrize("cells", [["1,234", "5"], ["1,5", "2.5"], ["1.020", "1.015", "1,2"]])
def test_a_doubtful_decimal_mark_is_refused(tmp_path, cells):
    with pytest.raises(TokenloomError, match=r"row 2.*decimal_mark"):
        numbers(tmp_path, cells)


def test_a_stated_decimal_mark_settles_it(tmp_path):
    assert numbers(tmp_path, ["1,234", "2.5"], decimal_mark=",") == [1.234, None]
    assert numbers(tmp_path, ["1,234", "2,5"], decimal_mark=".") == [1234, None]


def test_a_table_wider_than_the_limit_is_refused(tmp_path):
    with pytest.raises(TokenloomError, match="20,001 columns"):
        labs(tmp_path, ",".join(map(str, range(20_001))))


@pytest.mark.parametrize(("zone", "in_utc"), [("Europe/Berlin", {"time"}), (None, set())])
def test_int96_times_are_in_utc_unless_arrow_recorded_no_zone(tmp_path, zone, in_utc):
    table = pa.table({"time": pa.array([0], pa.timestamp("us", zone))})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert utc_int96_columns(pq.read_metadata(tmp_path / "a.parquet")) == in_utc


def test_the_exact_column_name_wins_and_then_the_first_of_joined_tables():
    names = ["AGE", "age", " Gro\u0308sse "]
    wanted = ["age", "Age", "gr\u00f6sse", "sex"]
    assert [first_match(name, names) for name in wanted] == ["age", "AGE", names[2], None]


def test_stray_quotes_between_tabs_are_refused_unless_they_are_kept(tmp_path):
    names = ['"open', 'closed 2"', '"a" b', '"', '"x"y"']
    text = "id\ttest\tresult\n" + "".join(f'1\t{name}\t"say ""hi"""\r\n' for name in names)
    assert rows(labs(tmp_path, text, keep_stray_quotes=True)) == [
        ("1", n, 'say "hi"') for n in names
    ]
    with pytest.raises(TokenloomError, match="stray_quotes: keep"):
        rows(labs(tmp_path, 'id\ttest\tresult\n1\t"a" b\t2\n'))


def test_a_link_back_up_does_not_repeat_the_parts(tmp_path):
    write(tmp_path, "labs/2020/a.csv", CLEAN)
    try:
        (tmp_path / "labs/2020/all").symlink_to(tmp_path / "labs", target_is_directory=True)
    except OSError:
        pytest.skip("this account cannot make links")
    assert rows(labs(tmp_path)) == ROWS
