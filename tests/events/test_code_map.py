import csv
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tokenloom.events.code_maps.applying import apply_code_map
from tokenloom.events.code_maps.drafts import write_draft
from tokenloom.events.code_maps.rules import CodeMap, Rule, read_code_map
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

HEADER = "code,new_code,scale,offset\n"
SMALL_TASKS = Compute(rows_per_task=2)


def saved(folder, text, encoding="utf-8"):
    path = folder / "map.csv"
    path.write_bytes(text.encode(encoding))
    return path


def events(codes, values, kind="float32", **more):
    times = pa.array([datetime(2020, 1, 1)] * len(codes), pa.timestamp("us", "America/Chicago"))
    columns = {"subject_id": ["s"] * len(codes), "time": times, "code": codes}
    return pa.table({**columns, "numeric_value": pa.array(values, kind), **more})


def mapped(folder, table, code_map, compute=SMALL_TASKS):
    if isinstance(code_map, str):
        code_map = read_code_map(saved(folder, HEADER + code_map))
    pq.write_table(table, folder / "meds.parquet", row_group_size=3 if len(table) < 99 else None)
    result = apply_code_map(code_map, folder / "meds.parquet", folder / "out.parquet", compute)
    return pq.read_table(folder / "out.parquet"), *result


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "NA,007,,\nµ,,18.016,-0.5\n", "utf-8"),
        ("Code;New_Code;Scale;Offset\r\nNA;007;;\r\n;;;\r\nµ;;18,016;-0,5\r\n", "utf-8-sig"),
        ("code\tnew_code\tscale\toffset\r\nNA\t007\t1\t0\r\nµ\tµ\t18.016\t-0.5", "utf-8"),
        (
            "My map\n\nnote,offset,scale,new_code,code,note\nx,,,007, NA ,y\n,-.5,18.016,,µ,",
            "utf-8",
        ),
    ],
)
def test_a_map_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    rules = read_code_map(saved(tmp_path, text, encoding)).rules
    assert rules == (Rule("NA", "007"), Rule("µ", "µ", 18.016, -0.5))


def test_accents_are_composed_unless_the_cell_is_quoted(tmp_path):
    rules = read_code_map(saved(tmp_path, HEADER + "'e\u0301,e\u0301,,\n")).rules
    assert rules == (Rule("e\u0301", "\u00e9"),)


def test_a_map_may_be_parquet(tmp_path):
    table = pa.table({"code": [7], "new_code": ["a"], "scale": [18.016], "offset": [None]})
    pq.write_table(table, tmp_path / "map.parquet")
    assert read_code_map(tmp_path / "map.parquet").rules == (Rule("7", "a", 18.016),)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,b,,\n\na,c,,\n", 'line 4: "a" has a rule in line 2'),
        ("a,b,0,\n", "line 2: the scale is zero"),
        ('a,"b\nc",,\nd,,1e-999,\n', "line 4: the scale is zero"),
        ("a,b,inf,\n", 'line 2: the scale "inf" is not a finite number'),
        ("a,b,1/18,\n", 'line 2: the scale "1/18" is not a finite number'),
        ("a,b,,NaN\n", 'line 2: the offset "NaN" is not a finite number'),
        ('a,b,"18,016",\n', "line 2.*decimals or thousands"),
        ('a,b,"0,5",\nc,d,1.000,\n', "line 3.*decimals or thousands"),
        ("a,b,88,4,\n", "line 2 has 5 field"),
        ("a,#N/A,,\n", "line 2.*spreadsheet's error"),
        (",b,,\n", "line 2: the code is blank"),
        *[(f"a,{word},,\n", "line 2.*reserved") for word in ("BOS", "EOS", "UNK", "WITHHELD//3")],
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, rows, message):
    with pytest.raises(TokenloomError, match=f"map.csv, {message}"):
        read_code_map(saved(tmp_path, HEADER + rows))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,new code,scale,offset\n", 'no column "new_code".*Is it "new code"'),
        ("code,new_code,factor,offset\n", 'no column "scale"'),
        (HEADER + "µ,a,,\n", "line 2 is not UTF-8"),
        ("ÿþc\0o\0", 'line 1 is not UTF-8 text. Save it as "CSV UTF-8"'),
        ("", "is empty"),
    ],
)
def test_a_file_that_is_no_map_is_refused(tmp_path, text, message):
    with pytest.raises(TokenloomError, match=message):
        read_code_map(saved(tmp_path, text, "cp1252"))


def test_rules_apply_once_and_all_else_is_kept(tmp_path):
    more = {"unit": ["x", None, "y", "x", "z", "x"], "tags": [[1], [], None, [2], [3], [4]]}
    table = events(["a", "b", "c", None, "a", "b"], [1, 2, 3, 4, None, float("inf")], **more)
    result, counts, notices = mapped(tmp_path, table, "a,b,10,\nb,c,-1,0.5\n")
    expected = events(["b", "c", "c", None, "b", "c"], [10, -1.5, 3, 4, None, float("inf")], **more)
    assert result.equals(expected)
    assert counts == {"code_map_rules": 2, "renamed_events": 4, "converted_values": 2}
    assert notices == []


@pytest.mark.parametrize("rows", [0, 4])
def test_an_empty_map_changes_nothing(tmp_path, rows):
    table = events(["a", "b", "a", "c"], [0.1, None, 2, 3]).slice(0, rows)
    assert mapped(tmp_path, table, "")[0].equals(table)


def test_whole_numbers_can_be_codes_and_values(tmp_path):
    result, *_ = mapped(tmp_path, events([7, 8], [1, 2**30 + 1], "int64"), "7,a,0.5,\n")
    assert result.equals(events(["a", "8"], [0.5, 2**30 + 1], "float64"))


@pytest.mark.parametrize(("factor", "shift"), [(88.4, 0), (18, 0), (0.1, 0), (1.8, 32)])
def test_converting_back_gives_the_very_values_that_breaks_hold(tmp_path, factor, shift):
    values = np.arange(1, 5000) / 100
    table = events(["a"] * len(values), values * factor + shift)
    result, *_ = mapped(tmp_path, table, f"a,,{1 / factor},{-shift / factor}\n", Compute())
    assert np.array_equal(result["numeric_value"], values.astype("float32"))


@pytest.mark.parametrize(
    "rows", ["glucose,,18,\n", "sodium_1,sodium,,\n", "Sodum,a,,\nsodium,,,\n"]
)
def test_a_mapped_code_that_the_batch_lacks_is_a_note(tmp_path, rows):
    table = events(["sodium"], [140])
    result, _, [notice] = mapped(tmp_path, table, rows)
    assert result.equals(table)
    assert (notice.kind, notice.count, notice.needs_action) == ("absent_mapped_codes", 1, False)


def test_a_mapped_code_that_looks_mistyped_is_a_warning(tmp_path):
    *_, [notice] = mapped(tmp_path, events(["sodium"], [140]), "glucose,,18,\nSodum,a,,\n")
    assert notice.needs_action
    assert 'line 3: "Sodum" for "sodium"' in notice.message


def test_a_map_that_overflows_writes_nothing(tmp_path):
    with pytest.raises(TokenloomError, match=r"line 2.*too large"):
        mapped(tmp_path, events(["sodium"], [140]), "sodium,,1e38,\n")
    assert {path.name for path in tmp_path.iterdir()} == {"map.csv", "meds.parquet"}


def test_a_scale_with_nothing_to_convert_is_mentioned(tmp_path):
    *_, [notice] = mapped(tmp_path, events(["a"], [1]).drop_columns("numeric_value"), "a,,2,\n")
    assert "1 code with no numeric values: a." in notice.message


def test_a_draft_keeps_text_as_text_and_reads_back(tmp_path):
    risky = ["=1+1", "@a", "-x", "+x", "\t=x", "007", "250.00", "TRUE", "MAR1", "'a", " a ", "1 '"]
    codes = [*risky, "a ", "a '", 'a,"b";c', "a\nb", "NA", "#N/A", "e\u0301", "µg", "code"]
    rules = tuple(Rule(code, code, 1 / 88.4, -18.016, code) for code in codes)
    write_draft(rules, tmp_path / "draft.csv")
    assert read_code_map(tmp_path / "draft.csv").rules == rules
    with (tmp_path / "draft.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1 : len(risky) + 1]
    assert {row[at][0] for row in rows for at in (0, 1, 4)} == {"'"}


def test_a_draft_does_what_the_applied_map_and_the_proposals_do_in_turn(tmp_path):
    table = events(["a", "b", "c", "d", "e", "f"], [1, 2, 3, 4, 5, 6])
    applied = CodeMap(tmp_path, (Rule("a", "b", 2, 1), Rule("c", "x"), Rule("d", "c", 4)))
    proposed = tuple(Rule(code, code.upper(), 10, 3) for code in "bxce")
    first, *_ = mapped(tmp_path, table, applied)
    write_draft(proposed, tmp_path / "draft.csv", applied, tmp_path / "out.parquet")
    in_turn, *_ = mapped(tmp_path, first, CodeMap(tmp_path, proposed))
    at_once, *_ = mapped(tmp_path, table, read_code_map(tmp_path / "draft.csv"))
    assert at_once.equals(in_turn)
    assert at_once["code"].to_pylist() == [*"BBXCEf"]
