import re
import shutil
from pathlib import Path

import pytest

from tests.project.hospitals import build, write_project
from tokenloom import Project, TokenloomError
from tokenloom.cli.project import init

ONE = "datasets: {mimic: {collated: data}}\n"
CIRCLE = ", ".join(f"{a}: {{extends: {b}, train_on: mimic}}" for a, b in ("tu", "uv", "vt"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no dataset"),
        ("dataset: {}", 'Did you mean "datasets"'),
        ("datasets: {a: {colated: x}}", 'Did you mean "collated"'),
        ("datasets: {a: {}}", "exactly one of tables, meds and collated"),
        ("datasets: {a: {meds: x, collated: y}}", "exactly one of"),
        ("datasets: {a: {tables: x}}", "tables needs a collation"),
        ("datasets: {a: {meds: x, collation: clif}}", "collation goes with tables"),
        ("datasets: {a: {collated: x, text_value: never}}", "text_value goes with meds"),
        ("datasets: {a: {tables: x, collation: cliff}}", "The presets are clif, eicu"),
        ("datasets: {a: {tables: x, collation: {subject: id}}}", 'Did you mean "subject_id"'),
        ("datasets: {../a: {collated: x}}", '"../a" cannot be a name'),
        ("datasets: {a@b: {collated: x}}", '"a@b" cannot be a name'),
        (ONE + "tokenizers: {t: {train_on: [2019]}}", 'there is no dataset "2019"'),
        ("datasets: {a: {collated: x}, A: {collated: y}}", "differ only in letter case"),
        ("datasets: {a: {collated: out/datasets/a}}", "a run would overwrite it"),
        (ONE + "tokenizers: {t: {train_on: [mimc]}}", 'Did you mean "mimic"'),
        (ONE + "tokenizers: {t: {train_on: []}}", "at least one dataset"),
        (ONE + "tokenizers: {t: {train_on: mimic, apply_to: [x]}}", "apply_to: there is no"),
        (ONE + "tokenizers: {t: {train_on: mimic, config: {n_bin: 5}}}", 'mean "n_bins"'),
        (ONE + "tokenizers: {t: {train_on: mimic, config: absent.yaml}}", "absent.yaml"),
        (ONE + "tokenizers: {t: {apply_to: mimic}}", "or a saved tokenizer.yaml under frozen"),
        (ONE + "tokenizers: {t: {frozen: f, train_on: mimic}}", "frozen cannot go with train_on"),
        (ONE + "tokenizers: {t: {frozen: f, extends: u}}", "frozen cannot go with extends"),
        (ONE + "tokenizers: {t: {frozen: f, config: {}}}", "keeps its own settings"),
        (ONE + "tokenizers: {t: {frozen: out/tokenizers/t/tokenizer.yaml}}", "would overwrite it"),
        (ONE + "tokenizers: {t: {extends: u, train_on: mimic, config: c}}", "the base's settings"),
        (ONE + "tokenizers: {t: {extends: u}, u: {frozen: f}}", "at least one dataset"),
        (ONE + "tokenizers: {t: {extends: f.yaml, train_on: mimic}}", "declare it as a frozen"),
        (ONE + "tokenizers: {t: {extends: t, train_on: mimic}}", "t extends t, which is a circle"),
        (ONE + f"tokenizers: {{{CIRCLE}}}", "t extends u extends v extends t"),
        ("corpora: {n: {text_column: t}}", "corpora.n.source: this key is required"),
        ("corpora: {n: {source: x, txt_column: t}}", 'Did you mean "text_column"'),
        ("corpora: {n: {source: x, config: {lowercas: no}}}", "corpora.n.config.lowercas: unk"),
        ("corpora: {n: {source: x, config: {lowercas: no}}}", 'Did you mean "lowercase"'),
        ("corpora: {n: {source: x, config: absent.yaml}}", "absent.yaml"),
        ("corpora: {n/m: {source: x}}", '"n/m" cannot be a name'),
        ("corpora: {n: {source: .}}", "overlaps the outputs"),
        ("corpora: {n: {source: out/corpora/n/documents.parquet}}", "overlaps the outputs"),
        (ONE + "compute: {threads: 0}", "compute.threads"),
        (ONE + "output: .tokenloom/out", "may be deleted"),
        (r'datasets: {a: {collated: "data\new"}}', "a backslash in double quotes"),
        ("datasets: {a: {collated: a, code_map: 's3://bucket/a'}}", "only local paths"),
        ("datasets: {a: {collated: ' '}}", "this is empty"),
        (f"corpora: {{n: {{source: {'x' * 256}}}}}", "limit of 255 bytes"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "tokenloom.yaml").write_text(text)
    with pytest.raises(TokenloomError, match=re.escape(message)):
        Project.load(tmp_path)


def test_each_dataset_gets_its_own_tokenizer_by_default(tmp_path):
    assert write_project(tmp_path, ["a", "b"])._config.pairs == [("a", "a"), ("b", "b")]


def test_a_tokenizer_is_applied_once_to_what_it_learned_from(tmp_path):
    tokenizers = {"t": {"train_on": ["a", "a"], "apply_to": ["b", "a"]}}
    plan = write_project(tmp_path, ["a", "b"], tokenizers=tokenizers)._pipeline.config
    assert plan.pairs == [("a", "t"), ("b", "t")]
    assert plan.tokenizers["t"].train_on == ("a",)


def test_paths_are_relative_to_the_project_that_the_environment_names(tmp_path, monkeypatch):
    (tmp_path / "t.yaml").write_text("n_bins: 3")
    write_project(tmp_path, output="o", tokenizers={"t": {"train_on": "a", "config": "t.yaml"}})
    monkeypatch.setenv("TOKENLOOM_PROJECT", str(tmp_path))
    project = Project.load()
    assert project.output == tmp_path / "o"
    assert project._pipeline.config.tokenizers["t"].origin.n_bins == 3


def test_a_file_typed_loosely_on_windows_gives_the_same_plan(tmp_path):
    def plan(text):
        (tmp_path / "tokenloom.yaml").write_bytes(text)
        return Project.load(tmp_path)._pipeline.config

    clean = (
        "datasets:\n  a: {meds: data/a, text_value: never}\n  b: {collated: data/b}\n"
        "corpora: {n: {source: data/n.csv}}\ntokenizers:\n  t:\n    train_on: [a, b]\n"
    )
    loose = clean.replace("/", "\\").replace("never", "Never").replace("[a, b]", "a, b")
    assert plan(loose.replace("\n", "\r\n").encode("utf-8-sig")) == plan(clean.encode())


@pytest.mark.parametrize("location", ["~no_such_user/data", "loop"])
def test_a_path_that_leads_nowhere_fails_where_it_is_read(tmp_path, location):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "tokenloom.yaml").write_text(f"datasets: {{a: {{collated: {location}}}}}")
    with pytest.raises(TokenloomError, match=f"{location}/meds.parquet"):
        build(Project.load(tmp_path))


def switched_on(template):
    return re.sub(r"(?m)^( *)# (?= |\w+:$|code_map|schedule)", r"\1", template)


def test_the_template_is_valid_with_its_examples_switched_on(tmp_path):
    init(tmp_path / "new")
    path = tmp_path / "new" / "tokenloom.yaml"
    assert Project.load(path.parent)._config.pairs == [("my_hospital", "my_hospital")]
    path.write_text(switched_on(path.read_text()))
    shutil.copytree(Path(__file__).parents[2] / "examples/tasks", path.parent / "tasks")
    project = Project.load(path.parent)
    assert [name for _, name in project._pipeline.config.pairs] == [
        "my_tokenizer",
        "borrowed",
        "with_notes",
        "wider",
    ]
    assert project._pipeline.config.datasets["my_hospital"].code_map.name == "my_codes.csv"
    assert list(project._pipeline.config.datasets) == ["my_hospital", "standard", "ready"]
    assert project._pipeline.config.corpora["my_notes"].config.split_column == "split"
    assert {"subword_bundle[my_notes]", "subword_tokenizer[my_letters]"} <= {
        step.label for step in project._pipeline.steps
    }
    assert project._pipeline.config.compute.threads == 4


def test_the_limit_on_steps_counts_a_corpus_and_its_export(tmp_path):
    corpora = {f"c{n}": {"source": "notes.jsonl", "export": n == 0} for n in range(2_000)}
    with pytest.raises(TokenloomError, match="it has 10,001 steps, and the limit is 10,000"):
        write_project(tmp_path, datasets=(), corpora=corpora)


def test_init_never_overwrites(tmp_path):
    (tmp_path / "tokenloom.yaml").write_text("mine")
    with pytest.raises(TokenloomError, match="already exists"):
        init(tmp_path)
    assert (tmp_path / "tokenloom.yaml").read_text() == "mine"
