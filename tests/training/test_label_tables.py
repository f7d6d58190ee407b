"""Labels that were saved as CSV or a workbook give what the same labels give as Parquet."""

from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pytest

from tests.events.tiny import event, write
from tests.training.test_labels import stay, tokenized
from tests.training.test_tasks import label, write_labels
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.training.tasks import predictions

HEADER = "subject_id,prediction_time"
NOON = "2024-01-10 12:00"


def csv(folder, text):
    (path := folder / "l.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tokenized(folder := tmp_path_factory.mktemp("p"), stay(HR=[0, 2, 4]) + stay("b", HR=1))
    return folder


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER},boolean_value,integer_value,float_value,categorical_value\n"
        "a,2024-01-13T08:30:00,True,9007199254740993,1.5,None\nb,2024-01-14,0.0,2.0,nan,\n"
        "a,NaT,1,1,1,x\n",
        "\ufeffOur cohort\r\n\r\n"
        "Subject_ID;prediction_time;boolean_value;integer_value;float_value;categorical_value\r\n"
        " a ;13.01.2024 08:30;yes;9007199254740993;1,5;None\r\nb;14.01.2024;F;2;#N/A;NA\r\n"
        "a;;1;1;1;x\r\n;;;;;\r\n",
    ],
    ids=["pandas", "spreadsheet"],
)
def test_csv_gives_the_labels_that_parquet_gives(folder, text):
    columns = {
        "prediction_time": [datetime(2024, 1, 13, 8, 30), datetime(2024, 1, 14), None],
        "boolean_value": [True, False, True],
        "integer_value": [2**53 + 1, 2, 1],
        "float_value": [1.5, None, 1],
        "categorical_value": ["None", None, "x"],
    }
    expected, _ = label(folder, write_labels(folder / "l.parquet", ["a", "b", "a"], [], **columns))
    rows, warned = label(folder, csv(folder, text))
    assert (rows.rows(), warned) == (expected.rows(), {"labels_without_time": 1})


def test_a_category_is_one_class_however_its_accents_are_stored(folder):
    text = f"{HEADER},categorical_value\na,{NOON},aig\u00fc\nb,{NOON},aigu\u0308\n"
    rows, _ = label(folder, csv(folder, text))
    assert rows["categorical_value"].to_list() == ["aig\u00fc"] * 2


def test_a_workbook_is_read_with_its_times_and_booleans(folder):
    columns = {"prediction_time": [datetime(2024, 1, 13, 8, 30)], "boolean_value": [True]}
    pl.DataFrame({"subject_id": ["b"], **columns}).write_excel(folder / "l.xlsx")
    rows, _ = label(folder, folder / "l.xlsx")
    expected = [("b", datetime(2024, 1, 13, 8, 30), True)]
    assert rows["subject_id", "prediction_time", "value"].rows() == expected


@pytest.mark.parametrize(
    ("column", "row", "message"),
    [
        ("float_value", "a,01/02/2024,1", "row 2.*day or the month could come first. Write"),
        ("float_value", "a,45301.5,1", "the times are numbers. Write the column as times"),
        ("float_value", f"a,{NOON},1\na,{NOON},1\na,soon,1", 'row 4, column "prediction_time"'),
        ("float_value", f"a,{NOON}Z,1\na,{NOON},1", "row 3.*no time zone, though others"),
        ("float_value", f"a,{NOON}+01:00,1", "the events have none"),
        ("float_value", f'a,{NOON},"1,234"', "decimals or thousands. Write numbers"),
        ("float_value", f"a,{NOON},<5", "row 2.*Write the column as numbers"),
        ("integer_value", f"a,{NOON},1.5", "whole numbers"),
        ("boolean_value", f"a,{NOON},2", "booleans, or 0 and 1"),
        ("categorical_value", f"a,{NOON},é", 'line 2 is not utf-8 text. Save it as "CSV UTF-8"'),
        ("categorical_value", f"a,{NOON},{'x' * 1001}", "limit of 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_text_that_could_be_misread_is_refused(folder, column, row, message):
    with pytest.raises(TokenloomError, match=message):
        label(folder, csv(folder, f"{HEADER},{column}\n{row}\n".encode("cp1252")))


@pytest.mark.parametrize(
    ("own", "given", "found"),
    [
        ([7, 9], ["9.0"], [9]),
        (["a", "b"], ["2"], ["b"]),  # the numbers of export-meds
        (["1", "007"], ["1", "007"], ["007", "1"]),
        (["1", "007"], ["1"], None),  # which is also the number of "007"
        (["002", "005"], ["2"], None),  # which is also the number of "005"
    ],
)
def test_the_dataset_tells_what_ids_mean_or_they_are_refused(tmp_path, own, given, found):
    events = [event("HR", subject=subject) for subject in own]
    write(tmp_path, events, dict.fromkeys(own, "train"), ids=pl.Series(own).dtype)
    tokenize_folder(tmp_path, load_settings({}), Compute())
    path = csv(tmp_path, HEADER + "".join(f"\n{each},{NOON}" for each in given))
    if found:
        assert label(tmp_path, path)[0]["subject_id"].to_list() == found
    else:
        with pytest.raises(TokenloomError, match="could hold the numbers that export-meds gives"):
            label(tmp_path, path)


def test_times_are_utc_with_a_warning_unless_they_have_an_offset(tmp_path):
    tokenized(tmp_path, stay(HR=0), "America/Chicago", "ns")
    for time, warned in [(NOON, {"label_times_as_utc": 1}), ("2024-01-10T06:00-06:00", {})]:
        rows, told = label(tmp_path, csv(tmp_path, f"{HEADER}\na,{time}"))
        assert (rows["prediction_time"][0], told) == (datetime(2024, 1, 10, 12, tzinfo=UTC), warned)


def test_parquet_is_refused_past_the_limits(folder, monkeypatch):
    long = pa.array(["x" * 1001]).dictionary_encode()
    with pytest.raises(TokenloomError, match="limit of 1,000"):
        label(folder, write_labels(folder / "l.parquet", ["a"], [1], categorical_value=long))
    monkeypatch.setattr(predictions, "MAX_OF_A_SUBJECT", 2)
    with pytest.raises(TokenloomError, match="One subject has more labels than the limit of 2"):
        label(folder, write_labels(folder / "l.parquet", ["a"] * 3, [1, 2, 3]))
