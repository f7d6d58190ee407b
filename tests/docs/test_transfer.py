"""The page about other hospitals, and its example map, on the CLIF and eICU demos."""

import json
import shutil

import polars as pl
import pytest

from benchmarks.transfer_drafts import score_both_ways
from tests.docs import pages
from tokenloom import Project, Tokenizer
from tokenloom.events.code_maps.rules import read_code_map

pytestmark = pytest.mark.slow

EXAMPLE = pages.DOCS.parent / "examples" / "eicu_to_clif.csv"
RENAMED = {rule.code: rule.new_code for rule in read_code_map(EXAMPLE).rules}
MIXED = {"LAB-RES//fio2", "LAB-RES//calcium_ionized"}
PAGE = (pages.DOCS / "concepts/other-hospitals.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def folder(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    shutil.copytree(shared / "data/clif_demo/raw", folder / "data/clif")
    shutil.copytree(shared / "data/eicu_demo", folder / "data/eicu")
    shutil.copy(EXAMPLE, folder)
    pages.follow("concepts/other-hospitals.md", folder)
    return folder


def tokenized_again(folder, name, *options):
    shutil.copytree(folder / "eicu", folder / name)
    pages.run(["tokenloom", "tokenize", "-p", name, "-t", "clif/tokenizer.yaml", *options], folder)
    return folder / name


def report(output):
    return json.loads((output / "transfer_report.json").read_text())


def flagged_for_values(output):
    return {flag["code"] for flag in report(output)["flagged"] if "unknown" not in flag["kind"]}


def known_share_of_common_labs(folder, output):
    """Counted from the timelines and the events, not from the report."""
    words = Project.load(folder).sql("SELECT token, word FROM lookup")
    tokens = pl.read_parquet(output / "tokens_times.parquet")["tokens"].explode()
    results = words.filter(pl.col("word").str.starts_with("LAB-RES//"))["token"]
    clif, eicu = (
        pl.read_parquet(folder / name / "meds.parquet")["code"] for name in ("clif", "eicu")
    )
    labs = clif.filter(clif.str.starts_with("LAB-RES//")).unique()
    return tokens.is_in(results.implode()).sum() / eicu.replace(RENAMED).is_in(labs.implode()).sum()


def test_the_map_gives_common_labs_known_tokens_in_the_right_units(folder):
    clif_codes = pl.read_parquet(folder / "clif/meds.parquet")["code"]
    assert set(RENAMED.values()) <= set(clif_codes)
    assert 0.8 <= known_share_of_common_labs(folder, folder / "eicu") <= 1
    assert flagged_for_values(folder / "eicu") == MIXED


def test_a_mapped_lab_in_a_wrong_unit_is_flagged_and_the_draft_mends_it(folder):
    right = "LAB-RES//hgb,LAB-RES//hemoglobin,"
    (folder / "wrong.csv").write_text(EXAMPLE.read_text().replace(right, f"{right}10"))
    output = tokenized_again(folder, "wrong", "--code-map", "wrong.csv")
    assert flagged_for_values(output) == {"LAB-RES//hemoglobin", *MIXED}
    draft = {rule.code: rule for rule in read_code_map(output / "code_map_draft.csv").rules}
    assert draft["LAB-RES//hgb"].scale == 1
    assert RENAMED.items() <= {code: rule.new_code for code, rule in draft.items()}.items()


def test_the_page_gives_the_rates_before_and_after(folder):
    outputs = tokenized_again(folder, "unmapped"), folder / "eicu"
    before, after = (report(output)["unknown_rate"] for output in outputs)
    assert f"| unknown rate, of all tokens | {before:.1%} | {after:.1%} |" in PAGE
    before, after = (known_share_of_common_labs(folder, output) for output in outputs)
    assert f"that get a known token | {before:.1%} | {after:.1%} |" in PAGE


def test_the_draft_finds_the_labs_of_the_example_map_as_the_page_says(folder):
    rows = score_both_ways(folder / "clif", folder / "eicu")
    assert int(rows[0]["firm"]) >= 18 and int(rows[0]["their orders"]) >= 18
    for row in rows:
        assert row["wrong"] == "0" and f"| {' | '.join(row.values())} |" in PAGE


def test_both_real_changes_of_unit_are_shown_and_nothing_far_fetched(folder):
    found = report(tokenized_again(folder, "drafted"))
    units = {flag["code"] for flag in found["flagged"] if flag["kind"] == "unit"}
    scales = {rule["code"]: rule["scale"] for rule in found["proposals"] if rule["scale"] != 1}
    assert scales == {"LAB-RES//crp": 10, "LAB-RES//troponin_-_t": 1000} and units == set(scales)
    nearest = {flag["code"]: flag["nearest"] for flag in found["flagged"]}
    for code in ("LAB-RES//troponin_-_i", "LAB-ORD//troponin_-_i", "LAB-RES//mcv"):
        assert nearest[code] == []
    shutil.copy(folder / "drafted/code_map_draft.csv", folder / "drafted.csv")
    after = report(tokenized_again(folder, "mended", "--code-map", "drafted.csv"))
    mended = found["unknown_tokens"] - after["unknown_tokens"]
    assert found["unknown_tokens_by_remedy"]["firm_rules"] == pytest.approx(mended, rel=0.001)


def test_a_project_gives_the_same_timelines(folder):
    alone = pl.read_parquet(folder / "eicu/tokens_times.parquet")
    assert Project.load(folder).timelines("eicu").collect().equals(alone)


def test_the_shared_copy_withholds_rare_words_and_keeps_the_other_ids(folder):
    whole = Tokenizer.load(folder / "clif/tokenizer.yaml")
    shared = Tokenizer.load(folder / "shared-tokenizer.yaml")
    rare = whole.lookup.filter(pl.col("count") == 1)["to_tokenize"]
    assert len(rare) and not any(word in shared for word in rare)
    assert shared("SEX//female") == whole("SEX//female") > 0
    assert len(shared) == len(whole)


def test_the_small_map_is_a_map(folder):
    *_, rule = read_code_map(folder / "small_map.csv").rules
    assert 212 * rule.scale + rule.offset == pytest.approx(100)
