import json
import re

import pytest
import yaml
from jsonschema import Draft7Validator

from tests.docs import pages
from tests.project.test_project_file import switched_on
from tokenloom import Project
from tokenloom.cli.project import init
from tokenloom.demo import project as demo
from tokenloom.project.file.schema import project_schema
from tokenloom.project.state import SCHEMA, prepare_instance

ROOT = pages.DOCS.parent
STORED = json.loads(SCHEMA.read_bytes())
SECTIONS = "|".join(STORED["properties"])


def problems(file):
    return [error.message for error in Draft7Validator(STORED).iter_errors(file)]


def test_the_schema_is_valid_and_current():
    Draft7Validator.check_schema(STORED)
    assert project_schema() == STORED, "Run: python -m tokenloom.project.file.schema"


def test_it_takes_the_demo_the_template_and_the_manuals_project_files():
    in_manual = [
        block.text
        for page in pages.PAGES
        for block in pages.blocks(page)
        if block.language == "yaml" and re.search(rf"(?m)^({SECTIONS}):", block.text)
    ]
    assert len(in_manual) > 5
    template = SCHEMA.with_name("template.yaml").read_text("utf-8")
    for text in (demo.PROJECT_FILE, template, switched_on(template), *in_manual):
        assert problems(yaml.safe_load(text)) == [], text


@pytest.mark.parametrize(
    "path", ["sources/presets/clif.yaml", "sources/presets/eicu.yaml", "demo/hillcrest.yaml"]
)
def test_it_takes_a_collation_written_in_place(path):
    collation = yaml.safe_load((ROOT / "tokenloom" / path).read_bytes())
    assert problems({"datasets": {"a": {"tables": "raw", "collation": collation}}}) == []


def test_it_takes_the_short_forms_that_a_project_takes(tmp_path):
    text = "datasets: {'2024': {meds: 2024}}\ntokenizers: {t: {train_on: 2024}}\n"
    text += "compute: {memory: 4GB}"
    (tmp_path / "tokenloom.yaml").write_text(text)
    assert Project.load(tmp_path)._config.pairs == [("2024", "t")]
    assert problems(yaml.safe_load(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "dataset: {}",
        "datasets: {a: {colated: x}}",
        "datasets: {a b: {collated: x}}",
        "datasets: {a: {meds: x, text_value: sometimes}}",
        "datasets: {a: {tables: x, collation: {subject_id: id}}}",
        "tokenizers: {t: {train_on: a, config: {n_bin: 5}}}",
        "tokenizers: {t: {train_on: a, config: {n_bins: 0}}}",
        "tokenizers: {t: {train_on: a, config: {value_ranges: {x: [low, 1]}}}}",
        "corpora: {n: {text_column: t}}",
        "corpora: {n: {source: x, config: {subword: {sorce: y}}}}",
        "tasks: {t: {config: {threshold: {duration: 5}}}}",
        "compute: {threads: many}",
        "schedule: {timezone: UTC}",
    ],
)
def test_it_rejects_a_mistake(text):
    assert problems(yaml.safe_load(text))


def test_a_new_project_points_editors_to_a_copy_that_runs_renew(tmp_path):
    init(tmp_path)
    line = (tmp_path / "tokenloom.yaml").read_text().splitlines()[0]
    assert demo.PROJECT_FILE.startswith(f"{line}\n")
    copy = tmp_path / line.removeprefix("# yaml-language-server: $schema=")
    assert json.loads(copy.read_bytes()) == STORED
    copy.write_text("of an earlier release")
    prepare_instance(tmp_path)
    assert json.loads(copy.read_bytes()) == STORED
