"""Loading the collation config, and refusing one that contradicts itself."""

from importlib.resources import files

import pytest

from tokenloom.sources.config import CollationConfig, load_collation
from tokenloom.support.errors import TokenloomError

YAML = """\
subject_id: stay
reference: {table: stays, start_time: admitted, augmentation_tables: [{table: p, key: id}]}
entries:
  - table: 2020
    code: 7
    time: taken
    filter_expr: pl.col("v") > 1
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "c.yaml").write_text(YAML)
    return tmp_path / "c.yaml"


def test_cocoas_default_config_loads_and_survives_a_round_trip():
    config = load_collation(str(files("cocoa") / "config/collation.yaml"))
    assert len(config.entries) == 42
    assert CollationConfig.model_validate(config.model_dump(mode="json")) == config


def test_names_typed_as_numbers_are_text_and_one_expression_is_a_list(path):
    (entry,) = load_collation(path).entries
    assert (entry.table, entry.code, entry.filter_expr) == ("2020", "7", ('pl.col("v") > 1',))


def test_tables_take_the_top_level_settings_that_they_do_not_set(path):
    changes = ["encoding=cp1252", "entries.0.encoding=utf-8", "reference.encoding=null"]
    config = load_collation(path, changes)
    uses = (config.reference, *config.reference.augmentation_tables, *config.entries)
    assert [use.encoding for use in uses] == ["cp1252", "cp1252", "utf-8"]


def test_a_bad_expression_is_refused_with_its_line(path):
    path.write_text(YAML.replace('pl.col("v") > 1', 'pl.read_csv("x")'))
    with pytest.raises(TokenloomError, match=r"line 7, entries.0.filter_expr: pl.read_csv"):
        load_collation(path)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("default_timezone=America/Chicgo", 'Did you mean "America/Chicago"'),
        *(
            (f"default_timezone={name}", "Use the name of a region")
            for name in ("PST", "CST", "AEST", "US/EDT", "GMT+1", "UTC-05:00")
        ),
        ("subject_id=", "overrides, subject_id: this key is required"),
        ("entries.0.a.b=1", "quote that key"),
        ("encoding=hex", "no encoding"),
        ("delimiter=ab", "one character"),
        ("time_format=DD/MM/YYYY", "% codes"),
        ("subject_splits.train_frac=-0.1", "greater than or equal to 0"),
        ("subject_splits.train_frac=0.95", "more than 1"),
        ("subject_splits.method=dates", "needs tuning_from or held_out_from"),
        ("subject_splits.method=stratified", "needs column"),
        ("subject_splits.method=file", "needs table"),
        ("subject_splits.seed=4", "does not use seed"),
        ("subject_splits={method: dates, tuning_from: 2020}", "expected a date"),
        ("entries.0={epoch_unit: s, offset_unit: days}", "epoch or an offset"),
        ("entries.0.static=true", "static entry has no time"),
        ("~entries.0.time", "name the time column"),
        ("entries.0.numeric_vlue=v", 'Did you mean "numeric_value"'),
        ("entries=[]", "no entries"),
        ("pass_through_columns=[age, Age]", "twice"),
        ("pass_through_columns=split", "its own column"),
        ("max_lookahead_days=1", "end_time"),
    ],
)
def test_a_contradiction_is_refused_with_its_cause(path, override, cause):
    with pytest.raises(TokenloomError, match=cause):
        load_collation(path, [override])


def test_a_choice_may_be_typed_in_any_letter_case(path):
    config = load_collation(path, ["subject_splits.method=Hash", "on_bad_time=DROP"])
    assert (config.subject_splits.method, config.on_bad_time) == ("hash", "drop")
