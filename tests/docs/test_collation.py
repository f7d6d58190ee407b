import re
import shlex
import shutil

import pytest

from tests.docs import pages
from tokenloom.config.yaml_files import parse_yaml
from tokenloom.io.free_text import TextUse
from tokenloom.sources import config
from tokenloom.sources.expressions import parse_expression


def quoted(page):
    return re.findall(r"`([^`\n]+)`", (pages.DOCS / page).read_text("utf-8"))


@pytest.mark.parametrize(
    "model", ["CollationConfig", "Reference", "Augmentation", "Entry", "SplitSettings"]
)
def test_every_collation_setting_is_listed(model):
    assert set(getattr(config, model).model_fields) - set(quoted("collation.md")) == set()


def test_the_collation_page_runs(shared, tmp_path):
    for _, title, text in pages.blocks("your-data.md"):
        if title:
            path = tmp_path / title.replace("raw/", "data/raw/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    shutil.copytree(shared / "data/clif_demo/raw", tmp_path / "data/clif")
    pages.follow("collation.md", tmp_path)
    assert (tmp_path / "data/processed/meds.parquet").exists()


def test_the_overrides_that_are_shown_change_the_config():
    table = (pages.DOCS / "collation.md").read_text("utf-8").partition("| override |")[2]
    overrides = shlex.split(" ".join(re.findall(r"^\| `(.+?)` \|", table, re.MULTILINE)))
    changed = config.load_collation("clif", overrides)
    assert (changed.max_lookback_days, changed.group_id) == (30, None)
    assert (changed.subject_splits.method, changed.subject_splits.train_frac) == ("hash", 0.8)
    assert changed.entries[2].optional


def test_the_expressions_that_are_shown_are_allowed():
    (example,) = pages.blocks("expressions.md")
    shown = parse_yaml(example.text, "example").values()
    assert [parse_expression(text).columns for text in shown] == [{"result"}, {"age"}]


def test_the_meds_page_runs_and_lists_every_use_of_text(shared, tmp_path):
    shutil.copytree(shared / "data/meds_demo", tmp_path / "data/meds")
    pages.follow("meds.md", tmp_path)
    assert (tmp_path / "data/exported/metadata/dataset.json").exists()
    assert {use.value for use in TextUse} <= set(quoted("meds.md"))
