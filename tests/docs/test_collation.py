import re
import shlex
import shutil

from tests.docs import pages
from tokenloom.config.yaml_files import parse_yaml
from tokenloom.io.free_text import TextUse
from tokenloom.sources import config
from tokenloom.sources.expressions import parse_expression


def quoted(page):
    return re.findall(r"`([^`\n]+)`", (pages.DOCS / page).read_text("utf-8"))


def test_the_collation_page_runs(shared, tmp_path):
    for _, title, text in pages.blocks("paths/your-tables.md"):
        if title:
            path = tmp_path / title.replace("raw/", "data/raw/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    shutil.copytree(shared / "data/clif_demo/raw", tmp_path / "data/clif")
    pages.follow("reference/collation.md", tmp_path)
    assert (tmp_path / "data/processed/meds.parquet").exists()


def test_the_overrides_that_are_shown_change_the_config():
    page = (pages.DOCS / "reference/collation.md").read_text("utf-8")
    table = page.partition("| override |")[2]
    overrides = shlex.split(" ".join(re.findall(r"^\| `(.+?)` \|", table, re.MULTILINE)))
    changed = config.load_collation("clif", overrides)
    assert (changed.max_lookback_days, changed.group_id) == (30, None)
    assert (changed.subject_splits.method, changed.subject_splits.train_frac) == ("hash", 0.8)
    assert changed.entries[2].optional


def test_the_expressions_that_are_shown_are_allowed():
    (example,) = (b for b in pages.blocks("reference/collation.md") if "pl.col" in b.text)
    shown = parse_yaml(example.text, "example").values()
    assert [parse_expression(text).columns for text in shown] == [{"result"}, {"age"}]


def test_the_meds_commands_run_and_every_use_of_text_is_listed(shared, tmp_path):
    shutil.copytree(shared / "data/meds_demo", tmp_path / "data/meds")
    pages.follow("reference/sources.md", tmp_path)
    assert (tmp_path / "data/exported/metadata/dataset.json").exists()
    assert {use.value for use in TextUse} <= set(quoted("reference/sources.md"))
