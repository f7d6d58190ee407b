"""The tuned path narrows its integers and spills to disk. Neither may change a result."""

import shutil
from datetime import datetime

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from tests.events.test_properties import assert_same_timelines, saved, undated
from tests.events.tiny import after, by_steps, event, write, write_splits
from tokenloom import Tokenizer
from tokenloom.events.code_maps.applying import apply_code_map
from tokenloom.events.code_maps.rules import CodeMap, Rule
from tokenloom.events.engine import jobs
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.settings import load_settings
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

MARKED = {"insert_clocks": True, "insert_spacers": True}
VERSION_FOOTER = 2 + 6 + 13  # the ends, clocks and spacers


def spilled(folder, recipe, rows_per_task, scratch=None):
    scratch = scratch or folder / "scratch"
    scratch.mkdir(exist_ok=True)
    compute = Compute(threads=1, rows_per_task=rows_per_task, memory=1, scratch=scratch)
    learned, _ = jobs.tokenize_to(Collated.in_folder(folder), recipe, folder / "out", compute)
    return learned, pl.read_parquet(folder / "out")


def assert_equals_the_steps(folder, config, rows_per_task=1 << 19, scratch=None):
    learned, timelines = spilled(folder, load_settings(config), rows_per_task, scratch)
    readable = Tokenizer(config, folder)
    assert_same_timelines(timelines, by_steps(readable))
    assert (learned.lookup.words, learned.lookup.counts) == (
        tuple(readable.lookup["to_tokenize"]),
        tuple(readable.lookup["count"]),
    )
    if len(learned.lookup) < 1000:
        assert saved(learned) == undated(readable.to_yaml())


def write_codes(folder, codes, rows, subjects=300, values=None, row_group_size=None):
    """Every code occurs. The last subject is missing from the splits."""
    random = np.random.default_rng(codes)
    minutes = pl.Series(random.integers(0, 200, rows) * 7 * 60_000_000, dtype=pl.Duration("us"))
    pl.DataFrame(
        {
            "subject_id": random.integers(0, subjects, rows),
            "time": minutes + datetime(2024, 1, 1),
            "code": "VTL//" + pl.Series(np.arange(rows) % codes).cast(pl.String),
            "numeric_value": pl.Series([None] * rows if values is None else values).cast(
                pl.Float32
            ),
        }
    ).write_parquet(folder / "meds.parquet", row_group_size=row_group_size)
    write_splits(folder, {n: "train" if n % 5 else "tuning" for n in range(subjects - 1)})
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("phrases", [127, 128, 129, 255, 256, 257, 65_535, 65_536, 65_537])
@pytest.mark.parametrize("marks", [0, VERSION_FOOTER])
def test_vocabularies_at_the_edge_of_an_integer_type(tmp_path, phrases, marks):
    write_codes(tmp_path, phrases - marks, phrases + 500)
    late = {"ordering": ["CLCK", "VTL", "TIME"]} if phrases % 2 else {}
    assert_equals_the_steps(tmp_path, MARKED | late if marks else {}, max(phrases // 2, 300))


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("n_bins", [126, 127, 128, 254, 255, 256])
def test_bins_at_the_edge_of_an_integer_type(tmp_path, n_bins, fused):
    write_codes(tmp_path, 1, 2000, 20, values=np.random.default_rng(0).normal(size=2000))
    config = MARKED | {"n_bins": n_bins, "fused": fused, "include_numeric_values": True}
    assert_equals_the_steps(tmp_path, config, 500)


def test_an_event_spelled_as_a_spacer_keeps_its_place_beside_one(tmp_path):
    write(tmp_path, [event("VTL//a"), event("TIME//15m-1h", after(minutes=10))])
    assert_equals_the_steps(tmp_path, {"insert_spacers": True})


@pytest.mark.parametrize("rows_per_task", [3, 50])
def test_quantiles_from_many_runs_equal_numpys(tmp_path, rows_per_task):
    values = np.random.default_rng(1).normal(size=400).round(1).astype(np.float32)
    write_codes(tmp_path, 2, 400, 7, values, row_group_size=170)
    learned, _ = spilled(tmp_path, load_settings(), rows_per_task)
    training = pl.read_parquet(tmp_path / "meds.parquet").filter(
        pl.col("subject_id").is_between(1, 4)
    )
    for code, breaks in zip(learned.bins.codes, learned.bins.breaks, strict=True):
        own = np.sort(training.filter(code=code)["numeric_value"].to_numpy())
        places = np.floor((len(own) - 1) * (np.arange(1, 10) / 10) + 0.5).astype(int)
        assert breaks.tolist() == own[places].tolist()


@pytest.mark.parametrize("events", [[], [event(None)], [event("a", subject=None)]])
def test_a_frozen_tokenizer_spills_an_input_without_events(tmp_path, events):
    config = MARKED | {"value_ranges": {"*": [0, 5]}}
    learned, _ = spilled(write(tmp_path / "home", [event("a", value=1)]), load_settings(config), 9)
    assert spilled(write(tmp_path / "away", events), learned, 9)[1].is_empty()


def test_two_datasets_in_one_scratch_folder_keep_apart(tmp_path):
    for name in ("one", "two"):
        folder = write(tmp_path / name, [event(name), event(name, after(hours=1))])
        assert_equals_the_steps(folder, {}, scratch=tmp_path / "scratch")


def test_pieces_are_not_reused_from_other_row_groups(tmp_path):
    for row_group_size in (30, 20):
        write_codes(tmp_path, 5, 60, 4, row_group_size=row_group_size)
        write_splits(tmp_path, dict.fromkeys(range(4), "train"))
        assert_equals_the_steps(tmp_path, {}, 20)


def stop_after_a_shard(stage, done, total):
    if stage == "Writing timelines" and done:
        raise KeyboardInterrupt


@pytest.mark.parametrize("changed", ["nothing", "events", "splits", "setting", "map", "frozen"])
def test_a_rerun_after_an_interruption_equals_a_clean_run(tmp_path, changed):
    folder, values = tmp_path / "data", np.arange(200.0)
    folder.mkdir()
    write_codes(folder, 3, 200, 9, values, row_group_size=50)
    recipe, rules = load_settings(), (Rule("VTL//0", "VTL//1"),)

    def run(folder, **options):
        compute = Compute(threads=1, rows_per_task=50, memory=1, **options)
        learned, _ = tokenize_folder(folder, recipe, compute, CodeMap(tmp_path / "map.csv", rules))
        return learned, pl.read_parquet(folder / "tokens_times.parquet")

    if changed == "frozen":
        recipe = run(folder)[0]
    with pytest.raises(KeyboardInterrupt):
        run(folder, progress=stop_after_a_shard)
    assert list(folder.glob(".tokenloom-work-*/*-shard-*"))

    if changed == "events":
        write_codes(folder, 3, 200, 9, values[::-1], row_group_size=50)
    elif changed == "splits":
        write_splits(folder, {n: "train" if n % 2 else "tuning" for n in range(8)})
    elif changed == "setting":
        recipe = load_settings(value_ranges={"*": [50, 150]})
    elif changed == "map":
        rules = (Rule("VTL//0", "VTL//1", scale=2),)
    elif changed == "frozen":
        recipe = spilled(folder, load_settings(n_bins=3), 50, tmp_path / "scratch")[0]
    clean = shutil.copytree(folder, tmp_path / "clean", ignore=shutil.ignore_patterns(".*"))
    (learned, timelines), (expected, expected_timelines) = run(folder), run(clean)
    assert saved(learned) == saved(expected)
    assert_frame_equal(timelines, expected_timelines)
    assert not list(folder.glob(".tokenloom-work-*"))


def test_a_code_map_reads_one_huge_row_group_in_pieces(tmp_path):
    rows, held = 1_500_000, []
    values = np.random.default_rng(0).random(rows)
    events = pl.DataFrame({"numeric_value": values}).with_columns(
        subject_id=1, time=datetime(2024, 1, 1), code=pl.lit("a")
    )
    events.write_parquet(tmp_path / "meds.parquet", row_group_size=rows)
    before = pa.total_allocated_bytes()
    compute = Compute(1, lambda *_: held.append(pa.total_allocated_bytes()), rows_per_task=10_000)
    code_map = CodeMap(tmp_path / "map.csv", (Rule("a", "b"),))
    apply_code_map(code_map, tmp_path / "meds.parquet", tmp_path / "mapped.parquet", compute)
    assert max(held) - before < values.nbytes * 0.7


def test_a_subject_too_large_for_the_budget_draws_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("tokenloom.events.engine.planning.MIN_MEMORY", 1)
    dataset = Collated.in_folder(write(tmp_path, [event("X")] * 20))
    with pytest.warns(UserWarning, match="One subject has 20 events"):
        jobs.tokenize_to(dataset, load_settings(), tmp_path / "out.parquet", Compute(memory=1000))
