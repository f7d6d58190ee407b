"""The flags on real data: they find planted changes, and stay quiet without them."""

from dataclasses import replace

import polars as pl
import pytest

from tokenloom.events.engine import jobs
from tokenloom.events.learned import Bins
from tokenloom.events.settings import load_settings
from tokenloom.events.sharing import share
from tokenloom.events.transfer.jobs import build_report
from tokenloom.events.transfer.report import Thresholds
from tokenloom.io.collated import Collated
from tokenloom.support.compute import Compute

pytestmark = pytest.mark.slow

CODE, VALUE = pl.col("code"), pl.col("numeric_value")
CREATININE = "LAB-RES//creatinine"


class Clif:
    def __init__(self, source, scratch):
        self.source, self.scratch = Collated.in_folder(source), scratch
        self.events = pl.read_parquet(self.source.events)
        others = pl.read_parquet(self.source.splits).filter(pl.col("split") != "train")
        self.held_out = self.events.join(others, on="subject_id", how="semi")
        self.learned = self.learn()

    def learn(self, **settings):
        out = self.scratch / "timelines.parquet"
        return jobs.tokenize_to(self.source, load_settings(**settings), out, Compute())[0]

    def report(self, events, learned=None, compute=None):
        learned, compute = learned or self.learned, compute or Compute(1)
        events.write_parquet(path := self.scratch / "meds.parquet", row_group_size=20_000)
        binned = jobs.read_binned(Collated(path, self.source.splits), learned, compute)
        return build_report(binned, learned, compute, Thresholds())


@pytest.fixture(scope="module")
def clif(shared, tmp_path_factory):
    return Clif(shared / "data/clif_demo/collated", tmp_path_factory.mktemp("clif"))


def changed(events, code, value):
    return events.with_columns(numeric_value=pl.when(code == CODE).then(value).otherwise(VALUE))


@pytest.mark.parametrize("factor", [88.4, 18, 0.1])
def test_every_common_lab_comes_first_when_scaled(clif, factor):
    bins = clif.learned.bins
    sizes = zip(bins.codes, bins.code_subjects, strict=True)
    labs = [code for code, subjects in sizes if code.startswith("LAB") and subjects >= 20]
    events = clif.events.filter(CODE.str.starts_with("LAB-RES"))
    assert len(labs) == 42
    drafted = 0
    for lab in labs:
        [flag] = clif.report(changed(events, lab, VALUE * factor)).flagged
        assert (flag.code, flag.kind) == (lab, "unit")
        assert "too widely" in flag.reason or 1 / flag.scale == pytest.approx(factor, rel=0.35)
        drafted += flag.scale is not None
    assert drafted >= 28


@pytest.mark.parametrize("form", ["own", "cocoa", "shared", "tie-aware", "unfused", "four bins"])
def test_held_out_subjects_raise_a_flag_only_when_changed(clif, form):
    own = clif.learned
    learned = {
        "own": lambda: own,
        "cocoa": lambda: replace(own, bins=Bins(own.bins.codes, own.bins.breaks)),
        "shared": lambda: share(own, 10, "clif").tokenizer,
        "tie-aware": lambda: clif.learn(tie_aware_bins=True),
        "unfused": lambda: clif.learn(fused=False),
        "four bins": lambda: clif.learn(n_bins=4),
    }[form]()
    report = clif.report(clif.held_out, learned)
    assert len(own.bins) == 138
    assert len([flag for flag in report.flagged if flag.kind in ("unit", "pile_up")]) <= 3
    assert {each.check for each in report.skipped} == {
        "cocoa": {"source_shares", "source_sample_size"},
        "shared": {"source_shares", "withheld_words"},
    }.get(form, set())
    first = clif.report(changed(clif.held_out, CREATININE, VALUE * 88.4), learned).flagged[0]
    assert (first.code, first.kind, first.scale) == (CREATININE, "unit", 1 / 88.4)


@pytest.mark.parametrize(
    ("code", "scale", "offset"),
    [
        ("VTL//temp_c", 1.8, 32),
        ("LAB-RES//glucose_serum", 1 / 18, 0),
        ("LAB-RES//calcium_total", 1 / 4.008, 0),
        ("VTL//weight_kg", 2.2046, 0),
        ("RESP//fio2_set", 100, 0),
    ],
)
def test_well_known_conversions_are_undone_exactly(clif, code, scale, offset):
    [flag] = clif.report(changed(clif.held_out, code, VALUE * scale + offset)).flagged
    assert (flag.code, flag.kind) == (code, "unit")
    assert (flag.scale, flag.offset) == pytest.approx((1 / scale, -offset / scale))


@pytest.mark.parametrize(
    "lab", ["creatinine", "lactate", "bilirubin_total", "alt", "bun", "hemoglobin"]
)
@pytest.mark.parametrize("patients", [10, 30])
def test_patients_with_the_highest_values_are_no_change_of_unit(clif, lab, patients):
    medians = clif.events.filter(f"LAB-RES//{lab}" == CODE).group_by("subject_id")
    chosen = medians.agg(VALUE.median()).sort("numeric_value", "subject_id").tail(patients)
    report = clif.report(clif.events.join(chosen, on="subject_id", how="semi"))
    assert [flag for flag in report.flagged if "unit" in flag.kind] == []


def test_held_out_subjects_raise_no_flag(clif):
    assert clif.report(clif.held_out).flagged == []


@pytest.mark.parametrize(
    ("code", "scale", "offset"),
    [(CREATININE, 88.4, 0), ("LAB-RES//hemoglobin", 10, 0), ("VTL//temp_c", 1.8, 32)],
)
def test_a_second_unit_in_some_subjects_is_flagged(clif, code, scale, offset):
    some = pl.col("subject_id").rank("dense") % 4 == 0
    mixed = pl.when(some).then(VALUE * scale + offset).otherwise(VALUE)
    [flag] = clif.report(changed(clif.held_out, code, mixed)).flagged
    assert (flag.code, flag.kind) == (code, "mixed_units")


def test_a_sampled_report_is_the_same_whatever_the_threads_and_order(clif):
    events = changed(clif.events, "VTL//heart_rate", VALUE * 33)
    one = clif.report(events)
    other = clif.report(events.reverse(), compute=Compute(3, rows_per_task=10_000))
    assert one.flagged[0].events > 10_000
    assert one == other
