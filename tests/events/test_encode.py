"""`Tokenizer.encode` gives one subject in memory the timeline that a run on files gives it."""

import pickle
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.test_properties import configs, datasets
from tests.events.tiny import NOON, after, event, write
from tokenloom import Project, Tokenizer, TokenloomError, TokenloomWarning

CHICAGO = ZoneInfo("America/Chicago")
PATIENT = [
    {"time": after(minutes=90), "code": "HR", "numeric_value": 99},
    {"time": None, "code": "SEX", "text_value": "F"},
    {"time": NOON, "code": "HR", "numeric_value": 50.5},
]
WORDS = ["BOS", "SEX_F", "HR_Q0", "TIME//1h-2h", "HR_Q1"]


def learn(folder, **config):
    events = [event("HR", after(minutes=90 * n), value) for n, value in enumerate([60, 70, 80])]
    events += [event("SEX", None, text="F"), event("HR", after(hours=27))]
    trained = Tokenizer(config | {"n_bins": 2}, write(folder, events))
    trained.get_all()
    return Tokenizer.from_yaml(trained.to_yaml())


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("spacers"), insert_spacers=True)


@pytest.fixture(scope="module")
def with_clocks(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("clocks"), insert_clocks=True)


def words(tokenizer, events, **options):
    return tokenizer.decode(tokenizer.encode(events, **options).tokens)


def check_every_subject(tokenizer, folder, draws):
    events = pl.read_parquet(folder / "meds.parquet")
    for row in tokenizer.get_all().collect().iter_slices(1):
        own = events.filter(pl.col("subject_id") == row["subject_id"][0])
        tokens, times = row["tokens"][0].to_numpy(), row["times"][0].to_numpy()
        whole = tokenizer.encode(own, end=True)
        np.testing.assert_array_equal(whole.tokens, tokens, strict=True)
        np.testing.assert_array_equal(whole.times, times, strict=True)
        if tokenizer.cfg.include_numeric_values:
            np.testing.assert_array_equal(whole.numeric_values, row["numeric_values"][0].to_numpy())
        if not np.isnat(times[0]):
            until = draws.draw(st.sampled_from(times)) + draws.draw(st.sampled_from([0, 0, -1, 1]))
            past = tokenizer.encode(own, until=until)
            np.testing.assert_array_equal(past.tokens, tokens[:-1][times[:-1] <= until])
            np.testing.assert_array_equal(past.times, times[:-1][times[:-1] <= until])


@pytest.mark.slow
@settings(max_examples=100)
@given(datasets, datasets, configs, st.data())
def test_encode_equals_the_batch_and_until_gives_its_prefix(home, away, config, draws):
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        trained = Tokenizer(config, home.write(Path(first)))
        check_every_subject(trained, Path(first), draws)
        frozen = Tokenizer(None, away.write(Path(second))).from_yaml(trained.to_yaml())
        check_every_subject(frozen, Path(second), draws)


def as_frame(records):
    return pl.DataFrame(records, infer_schema_length=None)


def as_pandas(records):
    # Not in `dev`: where pandas is installed, Arrow imports it in every process that tests start.
    pytest.importorskip("pandas")
    return as_frame(records).to_pandas()


FORMS = {
    "dicts": list,
    "dicts from JSON": lambda rows: [r | {"time": r["time"] and str(r["time"])} for r in rows],
    "dicts from pandas": lambda rows: as_pandas(rows).to_dict("records"),
    "Polars": as_frame,
    "lazy Polars": lambda rows: as_frame(rows).lazy(),
    "other spellings": lambda rows: as_frame(rows).rename(str.upper).with_columns(ward=[1]),
    "Arrow": lambda rows: as_frame(rows).to_arrow(compat_level=pl.CompatLevel.newest()),
    "Arrow in chunks": lambda rows: pa.concat_tables(
        part.to_arrow() for part in as_frame(rows).iter_slices(1)
    ),
    "Arrow batch": lambda rows: as_frame(rows).to_arrow().to_batches()[0],
    "pandas": lambda rows: as_pandas(rows).set_axis([7, 7, 3]),
    "pandas objects": lambda rows: as_pandas(rows).astype(object),
    "pandas nullable": lambda rows: as_pandas(rows).convert_dtypes(),
    "categories of other subjects": lambda rows: as_frame(rows).with_columns(
        pl.col("code").cast(pl.Enum(["BOS", "HR", "SEX"])),
        subject_id=pl.lit("b", pl.Enum(["a", "b"])),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_timeline(tokenizer, form):
    with warnings.catch_warnings(action="error"):
        encoded = tokenizer.encode(FORMS[form](PATIENT))
    assert tokenizer.decode(encoded.tokens) == WORDS
    assert encoded.times.astype("datetime64[us]").tolist() == [NOON] * 3 + [after(minutes=90)] * 2
    assert (encoded.last_time, encoded.numeric_values) == (after(minutes=90), None)


@pytest.mark.parametrize(
    ("until", "length"),
    [
        (after(minutes=90), 5),
        (after(minutes=90, microseconds=-1), 3),
        ("2024-01-10T12:00", 3),
        (np.datetime64("2024-01-10T12"), 3),
        (date(2024, 1, 11), 5),
        (date(2024, 1, 10), 0),
        (datetime.max, 5),
    ],
)
def test_until_is_inclusive(tokenizer, until, length):
    nanoseconds = as_frame(PATIENT).cast({"time": pl.Datetime("ns")})
    assert words(tokenizer, PATIENT, until=until) == WORDS[:length]
    assert words(tokenizer, nanoseconds, until=until) == WORDS[:length]


def test_end_closes_the_prefix_at_its_own_last_time(tokenizer):
    encoded = tokenizer.encode(PATIENT, until=after(minutes=10), end=True)
    assert tokenizer.decode(encoded.tokens) == [*WORDS[:3], "EOS"]
    assert encoded.times.tolist() == [NOON] * 4


def test_static_events_alone_have_no_time(tokenizer):
    encoded = tokenizer.encode(PATIENT[1:2], until=NOON.replace(tzinfo=UTC))
    assert tokenizer.decode(encoded.tokens) == ["BOS", "SEX_F"]
    assert (encoded.times.tolist(), encoded.last_time) == ([None, None], None)


def at(*times):
    return [{"time": time, "code": "HR"} for time in times]


def test_clocks_follow_the_zone_of_the_events(with_clocks):
    local = [NOON.replace(hour=hour, tzinfo=CHICAGO) for hour in (15, 17)]
    encoded = with_clocks.encode(at(*local))
    assert with_clocks.decode(encoded.tokens) == ["BOS", "HR", "CLCK//16", "HR"]
    assert encoded.times[2] == np.datetime64("2024-01-10T22:00")
    assert (encoded.last_time, encoded.last_time.hour) == (local[1], 17)


def test_offsets_may_differ_only_if_no_token_reads_the_wall_clock(tokenizer, with_clocks):
    events = at("2024-01-10T12:00+05:30", "2024-01-10T02:00-06:00")
    assert words(tokenizer, events) == ["BOS", "HR", "TIME//1h-2h", "HR"]
    with pytest.raises(TokenloomError, match="several zones or offsets"):
        with_clocks.encode(events)


@pytest.mark.parametrize(
    ("events", "until", "message"),
    [
        ([{**row, "subject_id": n} for n, row in enumerate(PATIENT)], None, "holds 3 subjects"),
        ([{"time": NOON, "cod": "HR"}], None, 'no column "code". Did you mean "cod"'),
        (pl.DataFrame({"code": ["HR"]}), None, 'no column "time"'),
        ([], None, "events is empty"),
        ([{"time": NOON, "code": " "}], None, "no row with a code"),
        ("meds.parquet", None, "or a list of dicts, and is a str"),
        (PATIENT[0], None, "and is a dict"),
        ([(NOON, "HR")], None, "is a list of tuple"),
        (at(NOON, NOON.replace(tzinfo=UTC)), None, "with a zone and times without"),
        (at("10/01/2024"), None, '"time" must hold only datetimes'),
        (at(1704888000), None, '"time" holds int64'),
        (at(NOON, 1704888000), None, '"time" must hold only datetimes'),
        ([{"time": NOON, "code": "HR", "numeric_value": "80"}], None, "Store it as numbers"),
        ([*PATIENT, {"code": "HR", "numeric_value": "high"}], None, "must hold only numbers"),
        ([*PATIENT, {"code": "EOS"}], None, 'row 4: "EOS" is reserved'),
        (PATIENT, NOON.replace(tzinfo=UTC), "until has a time zone"),
        (at(NOON.replace(tzinfo=timezone(timedelta(0)))), NOON, "until has no time zone"),
        (PATIENT, "noon", "until must be a datetime"),
        (PATIENT, 24, "until must be a datetime"),
        (PATIENT, np.datetime64("NaT"), "until must be a datetime"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tokenizer, events, until, message):
    with pytest.raises(TokenloomError, match=message):
        tokenizer.encode(events, until=until)


def test_ids_stay_out_of_the_shareable_error(tokenizer):
    with pytest.raises(TokenloomError) as caught:
        tokenizer.encode(
            [{"subject_id": name, "time": NOON, "code": "HR"} for name in ("Ada", "Bo")]
        )
    assert "Ada" in caught.value.private
    assert "Ada" not in caught.value.shareable


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([*PATIENT, {"time": NOON}], "Dropped 1 event with no code"),
        ([PATIENT[0] | {"subject_id": 7}, PATIENT[1]], "Dropped 1 event with no subject"),
        ([{"time": NOON, "code": "HR", "numeric_values": 80}], 'Is it "numeric_value"'),
        ([{"time": NOON, "code": "HR", "numeric_value": np.inf}], "infinite value"),
        (at(NOON, NOON, datetime(1900, 1, 1)), "1 event with a time that cannot be true"),
    ],
)
def test_what_a_run_warns_of_is_a_warning_at_the_callers_line(tokenizer, events, message):
    with pytest.warns(TokenloomWarning, match=message) as caught:
        tokenizer.encode(events)
    assert caught[0].filename == __file__


def test_a_tokenizer_that_learns_again_encodes_with_its_new_words(tmp_path):
    tokenizer = Tokenizer(processed_data_home=tmp_path)
    with pytest.raises(TokenloomError, match="no lookup yet"):
        tokenizer.encode(at(NOON))
    for code, word in [("HR", "HR"), ("K", "UNK")]:
        write(tmp_path, [event(code)])
        tokenizer.get_all()
        tokens = tokenizer.encode(at(NOON)).tokens
        assert tokenizer.decode(tokens) == ["BOS", word]
        assert tokenizer.to_events([tokenizer(code)])["code"].to_list() == [code]


def test_threads_share_a_tokenizer_from_its_first_call(with_clocks):
    patients = [at(*(after(hours=n * k) for k in range(n))) for n in range(1, 9)] * 5

    def both_ways(tokenizer, events):
        tokens = tokenizer.encode(events).tokens
        return tokens.tolist(), tokenizer.to_events(tokens, NOON).rows()

    expected = [both_ways(with_clocks, events) for events in patients]
    fresh = Tokenizer.from_yaml(with_clocks.to_yaml())
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(both_ways, [fresh] * len(patients), patients)) == expected
    assert both_ways(pickle.loads(pickle.dumps(fresh)), patients[-1]) == expected[-1]


@pytest.mark.slow
def test_encode_needs_no_dagster_and_writes_no_file(tokenizer):
    script = """
import sys
from tokenloom import Tokenizer
tokenizer = Tokenizer.from_yaml(sys.stdin.read())
def refuse(name, arguments):
    assert not name.startswith("tempfile") and name != "os.mkdir", name
    assert name != "open" or "w" not in str(arguments[1]), arguments
sys.addaudithook(refuse)
print(*tokenizer.decode(tokenizer.encode([{"time": "2024-01-01", "code": "HR"}]).tokens))
assert not {"dagster", "duckdb"} & sys.modules.keys()
"""
    command = [sys.executable, "-B", "-c", script]
    done = subprocess.run(command, input=tokenizer.to_yaml(), capture_output=True, text=True)
    assert done.stdout.split() == ["BOS", "HR"], done.stderr


def describe(folder, parents):
    columns = {"code": list(parents), "description": "", "parent_codes": list(parents.values())}
    pl.DataFrame(columns).write_parquet(folder / "code_descriptions.parquet")


def test_parents_come_from_beside_the_file_and_their_absence_warns(tmp_path):
    describe(write(tmp_path, [event("DX//E11")]), {"DX//E119": ["DX//E11"]})
    Tokenizer(processed_data_home=tmp_path, fall_back_to_parents=True).save_all()
    loaded, new = Tokenizer.load(tmp_path / "tokenizer.yaml"), [{"time": NOON, "code": "DX//E119"}]
    (tmp_path / "code_descriptions.parquet").unlink()
    assert words(loaded, new) == ["BOS", "DX//E11"]
    for home in (None, tmp_path):
        loaded = Tokenizer(None, home).load(tmp_path / "tokenizer.yaml")
        with pytest.warns(TokenloomWarning, match="no parent codes"):
            assert words(loaded, new) == ["BOS", "UNK"]


@pytest.mark.slow
def test_a_projects_tokenizer_applies_the_datasets_map_parents_and_zone(tmp_path):
    home = [event("TEMP", after(hours=8 * n), value) for n, value in enumerate([36, 37, 37, 38])]
    write(tmp_path / "home", [*home, event("DX//E11")])
    away = [event("TEMP_F", value=98.6), event("DX//E119", after(hours=5))]
    write(tmp_path / "away", away, zone="America/Chicago", values=pl.Float64)
    describe(tmp_path / "away", {"DX//E119": ["DX//E11"]})
    (tmp_path / "map.csv").write_text(
        f"code,new_code,scale,offset\nTEMP_F,TEMP,{5 / 9},{-160 / 9}\n"
    )
    (tmp_path / "tokenloom.yaml").write_text(
        "datasets: {home: {collated: home}, away: {collated: away, code_map: map.csv}}\n"
        "tokenizers: {words: {train_on: [home], apply_to: [away], config: "
        "{n_bins: 2, insert_clocks: true, fall_back_to_parents: true}}}\n"
    )
    project = Project(tmp_path)
    project.run()
    raw = pl.read_parquet(tmp_path / "away/meds.parquet")
    in_utc = raw.with_columns(pl.col("time").dt.convert_time_zone("UTC"))
    expected = ["BOS", "TEMP_Q1", "CLCK//08", "DX//E11", "EOS"]
    tokenizer = project.tokenizer("words", "away")
    assert tokenizer.decode(project.timelines("away").collect()["tokens"][0]) == expected
    assert words(tokenizer, raw, end=True) == words(tokenizer, in_utc, end=True) == expected
    assert words(project.tokenizer("words"), raw) == ["BOS", "UNK", "CLCK//08", "UNK"]
    assert tokenizer.to_events([tokenizer("TEMP_Q1")])["numeric_value"].to_list() == [37]
    with pytest.raises(TokenloomError, match='Did you mean "away"'):
        project.tokenizer("words", "awey")
