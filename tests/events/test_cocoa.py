"""The same tokens as cocoa on real hospital data, and files that each tool can load."""

import polars as pl
import pytest
import yaml
from cocoa.tokenizer import Tokenizer as Cocoa
from polars.testing import assert_frame_equal

from tests.events.tiny import by_steps
from tokenloom import Tokenizer

pytestmark = pytest.mark.slow

EXTRAS = {"include_numeric_values": True, "include_hours_to_end_time": True}
TIMED = {"insert_clocks": True, "insert_spacers": True}
NIGHT = {**TIMED, "clocks": ["00", "01", "02", "03", "12"]}


@pytest.fixture(autouse=True)
def let_cocoa_read_large_files(monkeypatch):
    monkeypatch.setenv("OMEGACONF_MAX_YAML_EXPANDED_NODES", "1000000")


@pytest.fixture
def clif(shared, tmp_path):
    """Copies the CLIF demo, with an expression applied to every column of times."""

    def copy(retime=lambda times: times):
        for name in ("meds.parquet", "subject_splits.parquet"):
            frame = pl.read_parquet(shared / "data/clif_demo/collated" / name)
            frame.with_columns(retime(pl.col(pl.Datetime))).write_parquet(tmp_path / name)
        return tmp_path

    return copy


def timelines(folder):
    return pl.read_parquet(folder / "tokens_times.parquet").sort("subject_id")


def assert_same_timelines(ours, theirs):
    assert_frame_equal(ours.sort("subject_id"), theirs.sort("subject_id"), rel_tol=1e-14, abs_tol=0)


def assert_same_as_cocoa(folder, settings):
    theirs, ours = Cocoa(None, folder, **settings), Tokenizer(None, folder, **settings)
    theirs.save_all()
    expected = timelines(folder)
    ours.save_all()
    assert_frame_equal(ours.bins, theirs.bins.sort("code"), check_exact=True)
    assert_frame_equal(ours.lookup, theirs.lookup, check_dtypes=False)
    assert_same_timelines(timelines(folder), expected)


def test_the_clif_demo_has_its_known_size(clif):
    tokenizer = Tokenizer(processed_data_home=clif())
    lengths = tokenizer.get_all().collect()["tokens"].list.len()
    assert (len(lengths), lengths.sum(), len(tokenizer)) == (310, 297_680, 1_115)


@pytest.mark.parametrize(("tie_aware", "tied"), [(False, 83), (True, 0)])
def test_tie_aware_bins_untie_the_clif_demos_breaks(clif, tie_aware, tied):
    tokenizer = Tokenizer(processed_data_home=clif(), tie_aware_bins=tie_aware)
    tokenizer.get_all()
    bins = yaml.safe_load(tokenizer.to_yaml())["bins"]
    assert (sum(len(set(each)) < len(each) for each in bins.values()), len(bins)) == (tied, 138)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fused": False, **EXTRAS},
        {**TIMED, **EXTRAS},
        {"fused": False, **TIMED, "n_bins": 25, "min_training_ct": 40},
        {"insert_clocks": True, "clocks": ["07", "19"], "n_bins": 3, "shuffle_rows": True},
        {"insert_spacers": True, "n_bins": 100, "min_training_ct": 5, **EXTRAS},
        {**TIMED, "ordering": ["BOS", "VTL", "CLCK", "LAB-RES", "EOS"]},
    ],
    ids=["default", "unfused", "timed", "unfused-timed", "clocks", "spacers", "ordering"],
)
def test_timelines_bins_and_lookup_equal_cocoas(clif, settings):
    assert_same_as_cocoa(clif(), settings)


@pytest.mark.parametrize("shift", ["0y", "-130y"], ids=["from-2110", "from-1980"])
def test_timelines_equal_cocoas_in_a_zone_with_daylight_saving(clif, shift):
    folder = clif(lambda times: times.dt.offset_by(shift).dt.convert_time_zone("America/Chicago"))
    assert_same_as_cocoa(folder, NIGHT | EXTRAS)


def test_timelines_equal_cocoas_without_a_zone(clif):
    assert_same_as_cocoa(clif(lambda times: times.dt.replace_time_zone(None)), TIMED | EXTRAS)


def test_each_step_gives_cocoas_frame(clif):
    folder = clif()
    theirs, ours = Cocoa(None, folder, **TIMED), Tokenizer(None, folder, **TIMED)
    expected, frame = theirs.get_data(), ours.get_data()
    for step in ("add_ends", "add_clocks", "bin_data", "insert_time_spacers", "get_pretokenized"):
        expected, frame = getattr(theirs, step)(expected), getattr(ours, step)(frame)
        assert_frame_equal(frame, expected, check_row_order=False, check_exact=True)
    assert_frame_equal(ours.get_priority(), theirs.get_priority())
    assert_same_timelines(ours.tokenize_data(frame), theirs.tokenize_data(expected))


@pytest.mark.parametrize("settings", [TIMED | EXTRAS, {"fused": False, "n_bins": 4}])
@pytest.mark.parametrize(("writer", "reader"), [(Cocoa, Tokenizer), (Tokenizer, Cocoa)])
def test_each_tool_loads_the_others_file(clif, writer, reader, settings):
    folder = clif()
    writer(None, folder, **settings).save_all()
    expected = timelines(folder)
    # With nobody left to learn from, the tokens can only come from the file.
    splits = pl.read_parquet(folder / "subject_splits.parquet")
    splits.with_columns(split=pl.lit("held_out")).write_parquet(folder / "subject_splits.parquet")
    loaded = reader(None, folder).load(folder / "tokenizer.yaml")
    assert_same_timelines(loaded.get_all().collect(), expected)


def test_an_older_cocoa_file_has_no_counts_and_is_unfused(clif):
    folder = clif()
    theirs = Cocoa(None, folder, fused=False)
    theirs.save_all()
    older = yaml.safe_load(theirs.to_yaml())
    del older["counts"], older["cocoa_version"], older["cfg"]["fused"]
    loaded = Tokenizer(None, folder).from_yaml(yaml.safe_dump(older))
    assert loaded.lookup["count"].null_count() == len(loaded) == len(theirs)
    assert_same_timelines(loaded.get_all().collect(), timelines(folder))
    assert_same_timelines(
        by_steps(Tokenizer(None, folder).from_yaml(loaded.to_yaml())), timelines(folder)
    )
