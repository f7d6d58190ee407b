import os
import subprocess
import sys

import pytest

from tokenloom.support.compute import Compute
from tokenloom.text import PreprocessConfiguration, load_bundle
from tokenloom.text.jobs import bundle_to_folder


@pytest.mark.parametrize(
    ("sources", "ids"),
    [
        (["*/*.txt"], ["ward/a.txt", "ward/b.txt"]),
        (["*/a.txt", "*/b.txt"], ["a.txt", "b.txt"]),
    ],
)
def test_ids_start_from_one_source_or_from_the_files_of_several(tmp_path, sources, ids):
    (ward := tmp_path / "notes" / "ward").mkdir(parents=True)
    (ward / "a.txt").write_text("No fever.")
    (ward / "b.txt").write_text("Cough.")
    inputs = [ward.parent / source for source in sources]
    bundle_to_folder(inputs, PreprocessConfiguration(), tmp_path / "out", Compute())
    assert load_bundle(tmp_path / "out").document_ids == ids


@pytest.mark.slow
def test_using_the_text_library_changes_no_setting_of_the_process():
    script = """
import csv, os, sys
import huggingface_hub, polars, pyarrow, tokenizers

def settings():
    threads = pyarrow.cpu_count(), pyarrow.io_thread_count()
    return dict(os.environ), os.getcwd(), csv.field_size_limit(), sys.getrecursionlimit(), threads

before = settings()
from tokenloom import text
trained = text.train_tokenizer(["No fever.", "Some fever."], vocab_size=50)
text.preprocess_corpus_streaming_full(["No cough."], {"subword": {"source": trained}})
assert settings() == before, set(os.environ.items()) ^ set(before[0].items())
"""
    # Whatever an import set in this process must not pass for the user's own setting.
    ours = ("POLARS", "ARROW", "TOKENIZERS", "HF_", "_RJEM", "OPENBLAS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
