"""Descriptions and parents of codes, from a collation config."""

import logging

import polars as pl
import pytest
import yaml

from tests.scale.clusters import loopback
from tests.sources.raw_tables import LABS, REFERENCE, Collation, day
from tokenloom import Project
from tokenloom.io.collated import DESCRIPTIONS_FILE
from tokenloom.io.publishing import publish
from tokenloom.project.code_maps import with_code_map
from tokenloom.sources.config import load_collation
from tokenloom.sources.meds.metadata import read_descriptions
from tokenloom.sources.tables import TablesSource
from tokenloom.support.cluster import open_cluster
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

TABLES = {
    "labs": "id,item,unit,at\n1,4,mg,2020-01-03 01:00\n2,2,mg,2020-01-11 01:00\n",
    "concept": "concept_id,code,name\n1,A,Root\n2,B,Left\n3,C,Right\n4,D,Leaf\n5,E,Unused\n",
    "relations": "a,b,kind\n4,2,Is a\n4,3,Is a\n2,1,Is a\n3,1,Is a\n5,1,Is a\n4,5,Maps to\n",
}
IS_A = {"column": "ITEM", "table": "relations", "key": "a", "parent": "b"}
IS_A["filter_expr"] = "kind = 'Is a'"
ENTRY = LABS | {
    "augmentation_tables": [{"table": "concept", "key": "concept_id", "left_key": "item"}],
    "code": ["code", "unit"],
    "keep_case": True,
    "description": "name",
    "hierarchy": IS_A,
}
DESCRIBED = [
    ("L//A//mg", "Root", None),
    ("L//B//mg", "Left", ["L//A//mg"]),
    ("L//C//mg", "Right", ["L//A//mg"]),
    ("L//D//mg", "Leaf", ["L//B//mg", "L//C//mg"]),
]


def described(run):
    return pl.read_parquet(run.out / DESCRIPTIONS_FILE).rows()


@pytest.mark.parametrize("typed", [False, True])
def test_codes_in_use_and_their_ancestors_are_described(tmp_path, typed):
    tables = {name: pl.read_csv(text.encode()) if typed else text for name, text in TABLES.items()}
    run = Collation(tmp_path, tables, [ENTRY])
    assert described(run) == read_descriptions(run.out / DESCRIPTIONS_FILE).rows() == DESCRIBED


def test_a_description_has_its_accents_composed(tmp_path):
    labs = "id,test,at,name\n1,a,2020-01-03 01:00,Ure\u0301e\n"
    run = Collation(tmp_path, {"labs": labs}, [LABS | {"description": "name"}])
    assert described(run) == [("L//a", "Ur\u00e9e", None)]


def test_ancestors_need_not_pass_the_filter_and_dropped_rows_describe_nothing(tmp_path):
    labs = TABLES["labs"] + "1,5,mg,\n"
    run = Collation(tmp_path, TABLES | {"labs": labs}, [ENTRY | {"filter_expr": "item > 3"}])
    assert (run.totals.kept, described(run)) == (1, DESCRIBED)


@pytest.mark.parametrize("header", ["id,icd,v,at", "ID,ICD,V,AT"])
def test_an_expression_gives_parents_by_the_structure_of_a_code(tmp_path, header):
    tables = {
        "labs": f"{header}\n1,E1165,10,2020-01-03 01:00\n1,E8497,9,2020-01-03 01:00\n",
        "titles": "icd,v,title\nE11,10,Diabetes\nE1165,10,Hyperglycemia\nE849,10,Other version\n",
    }
    parent = "CASE WHEN length(icd) > (CASE WHEN v = 9 THEN 4 ELSE 3 END) THEN left(icd, -1) END"
    entry = ENTRY | {"code": ["v", "icd"], "description": "title"}
    entry["augmentation_tables"] = [{"table": "titles", "key": ["icd", "v"]}]
    entry["hierarchy"] = {"column": "icd", "parent_expr": parent}
    assert described(Collation(tmp_path, tables, [entry])) == [
        ("L//10//E11", "Diabetes", None),
        ("L//10//E116", None, ["L//10//E11"]),
        ("L//10//E1165", "Hyperglycemia", ["L//10//E116"]),
        ("L//9//E849", None, None),
        ("L//9//E8497", None, ["L//9//E849"]),
    ]


def test_a_cycle_ends_and_a_hierarchy_without_a_top_is_refused(tmp_path):
    cycle = "a,b,kind\n4,2,Is a\n2,4,Is a\n2,2,Is a\n"
    assert described(Collation(tmp_path, TABLES | {"relations": cycle}, [ENTRY])) == [
        ("L//B//mg", "Left", ["L//D//mg"]),
        ("L//D//mg", "Leaf", ["L//B//mg"]),
    ]
    endless = {"column": "item", "parent_expr": "item || '0'"}
    with pytest.raises(TokenloomError, match=r"hierarchy of entry 1 .* limit of 100 levels"):
        Collation(tmp_path, TABLES, [ENTRY | {"hierarchy": endless}])


def test_a_missing_table_of_relations_is_refused_unless_it_is_optional(tmp_path):
    missing = IS_A | {"table": "ancestry"}
    with pytest.raises(TokenloomError, match='no table "ancestry"'):
        Collation(tmp_path, TABLES, [ENTRY | {"hierarchy": missing}])
    run = Collation(tmp_path, TABLES, [ENTRY | {"hierarchy": missing | {"optional": True}}])
    assert described(run) == [("L//B//mg", "Left", None), ("L//D//mg", "Leaf", None)]


@pytest.mark.parametrize("rows_per_task", [1, 100])
@pytest.mark.parametrize("shape", [{}, {"key": "at", "agg_expr": 'pl.exclude("__row__").first()'}])
def test_a_code_has_the_first_description_that_its_rows_give(tmp_path, rows_per_task, shape):
    labels = [None, "second", "a", "z"]
    times = [day(3, hour) for hour in range(1, 5)]
    labs = pl.DataFrame({"id": "1", "test": "Na", "label": labels, "at": times}).write_csv()
    entry = LABS | {"description": "label"} | shape
    run = Collation(tmp_path, {"labs": labs}, [entry], Compute(rows_per_task=rows_per_task))
    assert described(run) == [("L//na", "second", None)]


def test_descriptions_do_not_outlive_the_config_that_gave_them(tmp_path):
    Collation(tmp_path, TABLES, [ENTRY])
    run = Collation(tmp_path, TABLES, [LABS | {"code": "item"}])
    assert not (run.out / DESCRIPTIONS_FILE).exists()


def test_a_code_map_renames_parents_too(tmp_path):
    Collation(tmp_path, TABLES, [ENTRY])
    (tmp_path / "map.csv").write_text(
        "code,new_code,scale,offset\nL//B//mg,L//left,,\nL//C//mg,L//D//mg,,\n"
    )
    config = load_collation({"subject_id": "id", "reference": REFERENCE, "entries": [ENTRY]})
    source = TablesSource(folder=tmp_path / "raw", collation=config)
    with publish(tmp_path / "mapped") as staging:
        with_code_map(source, tmp_path / "map.csv").write_events(staging, Compute())
    assert read_descriptions(tmp_path / "mapped" / DESCRIPTIONS_FILE).rows() == [
        ("L//A//mg", "Root", None),
        ("L//D//mg", "Leaf", ["L//left"]),
        ("L//left", "Left", ["L//A//mg"]),
    ]


@pytest.mark.slow
def test_a_cluster_gives_the_same_events_counts_and_descriptions(tmp_path):
    alone = Collation(tmp_path / "threads", TABLES, [ENTRY])
    with (
        loopback(1, processes=True, silence_logs=logging.WARNING) as workers,
        open_cluster(workers.scheduler_address) as cluster,
    ):
        compute = Compute(cluster=cluster, rows_per_task=1)
        spread = Collation(tmp_path / "cluster", TABLES, [ENTRY], compute)
    assert spread.events.sort("code").equals(alone.events.sort("code"))
    assert (spread.totals, described(spread)) == (alone.totals, DESCRIBED)


@pytest.mark.slow
def test_a_project_switches_on_an_extra_and_follows_a_joined_file(tmp_path):
    Collation(tmp_path, TABLES, [ENTRY])
    config = {"subject_id": "id", "reference": REFERENCE, "entries": [ENTRY | {"extra": "labs"}]}
    (tmp_path / "collation.yaml").write_text(yaml.safe_dump(config))
    (tmp_path / "tokenloom.yaml").write_text(
        "datasets: {a: {tables: raw, collation: collation.yaml, extras: [labs]}}"
    )
    project, query = Project(tmp_path), "SELECT description FROM codes WHERE code = 'L//D//mg'"
    project.run()
    assert project.sql(query).rows() == [("Leaf",)]
    (tmp_path / "raw" / "concept.csv").write_text(TABLES["concept"].replace("Leaf", "Renamed"))
    project.run()
    assert project.sql(query).rows() == [("Renamed",)]
