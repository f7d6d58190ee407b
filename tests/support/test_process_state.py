"""The library leaves the process that calls it as it was."""

import json
import subprocess
import sys

import pytest

COLLATION = """
subject_id: id
reference: {table: stays, start_time: start, end_time: end}
entries:
  - {table: REFERENCE, prefix: SEX, code: sex, time: start}
"""
SCRIPT = """
import codecs, csv, json, logging, os, signal, sys, warnings
from pathlib import Path

# What these change when they are imported is not ours to answer for.
import duckdb, filelock, numpy, polars, pyarrow.parquet, tokenizers

def state():
    return {
        "switch interval": sys.getswitchinterval(),
        "environment": dict(os.environ),
        "csv field limit": csv.field_size_limit(),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
    }

changed = set()

def watch(module, name):
    # Codec handlers cannot be listed, and a change that is undone later still hits other threads.
    original = getattr(module, name)
    def watched(*arguments):
        if arguments and sys._getframe(1).f_globals["__name__"].startswith("tokenloom"):
            changed.add(name)
        return original(*arguments)
    setattr(module, name, watched)

watch(codecs, "register_error")
watch(csv, "field_size_limit")
watch(sys, "setswitchinterval")
before = state()

from tokenloom import Tokenizer, text
from tokenloom.sources.collating.jobs import collate_folder
from tokenloom.sources.config import load_collation
from tokenloom.support.compute import Compute

collate_folder(load_collation("collation.yaml"), Path("."), Path("out"), Compute())
Tokenizer(processed_data_home="out").save_all()
assert len(polars.read_parquet("out/tokens_times.parquet")) == 10
assert len(text.get_token_ids(text.preprocess_corpus(["No acute distress."]), "word")) == 3

changed.update(name for name, value in state().items() if value != before[name])
print(json.dumps(sorted(changed)))
"""


@pytest.mark.slow
def test_collating_tokenizing_and_bundling_change_nothing_in_the_process(tmp_path):
    stays = "".join(f"{day},2024-01-{day} 08:00,2024-01-{day} 20:00,f\n" for day in range(10, 20))
    (tmp_path / "stays.csv").write_text("id,start,end,sex\n" + stays)
    (tmp_path / "collation.yaml").write_text(COLLATION)
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == []
