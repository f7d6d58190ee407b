import csv
import io
import json

import pytest

from tokenloom import TokenloomError
from tokenloom.views.formats import as_csv, as_json, as_table, for_terminal
from tokenloom.views.query import open_query


def written(outputs, writer, query):
    with open_query(outputs, query) as rows:
        return "".join(writer(rows))


def test_json_is_valid_for_every_kind_of_value(outputs):
    query = """SELECT 'nan'::FLOAT AS a, ['0.1', 'inf']::FLOAT[] AS b, 'NaN' AS c, sum(2) AS d,
        TIMESTAMP '2024-01-02 03:04:05' AS e, {x: '-inf'::DOUBLE} AS f, 1 AS a"""
    assert json.loads(written(outputs, as_json, query), parse_constant=pytest.fail) == [
        {
            "a": None,
            "b": [0.1, None],
            "c": "NaN",
            "d": 2,
            "e": "2024-01-02 03:04:05",
            "f": {"x": None},
            "a_1": 1,
        }
    ]


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_csv_and_json_hold_every_row_in_order(outputs, count):
    query = f"SELECT range AS n FROM range({count}) ORDER BY n DESC"
    numbers = list(reversed(range(count)))
    assert json.loads(written(outputs, as_json, query)) == [{"n": n} for n in numbers]
    assert written(outputs, as_csv, query).split() == ["n", *map(str, numbers)]


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(outputs):
    query = """SELECT '=1+1' AS "@a", '-x' AS b, ' +y' AS c, -1.5 AS d, -2 AS e,
        'a,"b' || chr(13) AS f"""
    assert list(csv.reader(io.StringIO(written(outputs, as_csv, query), newline=""))) == [
        ["'@a", "b", "c", "d", "e", "f"],
        ["'=1+1", "'-x", "' +y", "-1.5", "-2", 'a,"b\r'],
    ]


def test_a_table_says_when_it_is_cut(outputs):
    assert "Only" not in written(outputs, as_table, "FROM range(100)")
    assert "Only the first 100 rows" in written(outputs, as_table, "FROM range(100_000_000_000)")
    assert "Long values are cut" in written(outputs, as_table, "SELECT range(1000) AS list")


def test_text_is_shown_and_never_obeyed(outputs):
    query = "SELECT '[red]x' || chr(27) || '[2J' AS text, 5 AS number"
    assert written(outputs, as_table, query).splitlines()[2] == r"[red]x\u001b[2J       5"
    assert for_terminal("a\x9b\r\n") == "a\\u009b\n"


@pytest.mark.parametrize("writer", [as_table, as_csv, as_json])
@pytest.mark.parametrize("query", ["DESCRIBE tokens", "SHOW TABLES", "SELECT 1; SELECT 'tokens';"])
def test_statements_other_than_a_plain_select_are_written_too(outputs, writer, query):
    assert "token" in written(outputs, writer, query)


@pytest.mark.parametrize("writer", [as_csv, as_json])
def test_rows_are_written_before_the_query_ends_and_a_late_failure_is_reported(outputs, writer):
    query = "SELECT if(range < 5_000_000, range, error('late')) AS n FROM range(6_000_000)"
    with open_query(outputs, query) as rows:
        assert "2000" in next(writer(rows))
    with pytest.raises(TokenloomError, match="late"):
        written(outputs, writer, query.replace("5_000_000", "200_000"))
