import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from tests.project.hospitals import build, snapshot, stale, write_dataset
from tokenloom import Project, TokenloomError
from tokenloom.demo.project import write_demo
from tokenloom.project.manifest import read_manifest

HEADER = "code,new_code,scale,offset\n"


def load(folder, rules=None, **dataset):
    if rules is not None:
        (folder / "map.csv").write_text(HEADER + rules)
        dataset["code_map"] = "map.csv"
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump({"datasets": {"a": dataset}}))
    return Project.load(folder)


def collated(folder, shared):
    write_dataset(folder / "data")
    return {"collated": "data"}


def tables(folder, shared):
    write_demo(folder)
    return {"tables": "data/hillcrest", "collation": "hillcrest.yaml"}


def meds(folder, shared):
    return {"meds": str(shared / "data/meds_demo")}


@pytest.mark.parametrize("kind", [collated, tables, meds])
def test_every_kind_of_source_is_mapped_and_only_when_asked(tmp_path, shared, kind):
    source = kind(tmp_path, shared)
    build(plain := load(tmp_path, **source), "meds")
    before = plain.events("a").collect()
    code = before.drop_nulls("numeric_value")["code"].min()
    hit, value = pl.col("code") == code, pl.col("numeric_value")
    describe = "SELECT description FROM codes WHERE code = '{}'".format
    description = plain.sql(describe(code))

    mapped = load(tmp_path, f'"{code}",NEW,2,1\n', **source)
    assert stale(mapped)["meds[a]"] == ["code map changed"]
    build(mapped, "meds")
    counts = read_manifest(mapped._pipeline.step("meds", "a").manifest_path).counts
    expected = before.with_columns(
        code=pl.when(hit).then(pl.lit("NEW")).otherwise("code"),
        numeric_value=pl.when(hit).then(value * 2 + 1).otherwise(value),
    )
    assert_frame_equal(mapped.events("a").collect(), expected)
    assert counts["events"] == before.height
    assert counts["renamed_events"] == before.filter(hit).height
    assert mapped.sql(describe("NEW")).equals(description)

    build(load(tmp_path, **source), "meds")
    assert plain.events("a").collect().equals(before)


def test_merged_codes_keep_one_description(tmp_path):
    source = collated(tmp_path, None)
    described = {"code": ["LAB//sodium", "NA"], "description": ["ours", "standard"]}
    pl.DataFrame(described).write_parquet(tmp_path / "data/code_descriptions.parquet")
    build(project := load(tmp_path, "LAB//sodium,NA,,\n", **source), "meds")
    assert project.sql("SELECT code, description FROM codes").rows() == [("NA", "standard")]


def test_a_mistyped_code_is_a_warning_with_its_line(tmp_path):
    build(project := load(tmp_path, "LAB//sodum,NA,,\n", **collated(tmp_path, None)), "meds")
    notices = read_manifest(project._pipeline.step("meds", "a").manifest_path).notices
    [warning] = [notice for notice in notices if notice.kind == "absent_mapped_codes"]
    assert warning.needs_action
    assert 'line 2: "LAB//sodum" for "LAB//sodium"' in warning.message


def test_a_bad_map_is_refused_with_its_line_and_changes_no_output(tmp_path):
    source = collated(tmp_path, None)
    build(project := load(tmp_path, "LAB//sodium,NA,,\n", **source), "meds")
    before = snapshot(project.output)
    with pytest.raises(TokenloomError, match=r"map.csv, line 2: .*zero"):
        build(load(tmp_path, "LAB//sodium,NA,0,\n", **source), "meds")
    assert snapshot(project.output) == before


def test_a_missing_map_is_named(tmp_path):
    with pytest.raises(TokenloomError, match=r"absent\.csv"):
        build(load(tmp_path, code_map="absent.csv", **collated(tmp_path, None)))


def test_a_draft_cannot_be_applied_where_the_next_report_would_overwrite_it(tmp_path):
    with pytest.raises(TokenloomError, match=r"code_map: .*Copy it elsewhere"):
        load(tmp_path, collated="data", code_map="out/timelines/a@a/code_map_draft.csv")
