"""Store one of every output, from the invented inputs: python -m tests.formats.write NEW_FOLDER

Do this once for each release that changes a format, even by an optional key, and never over an
earlier folder. Folders are numbered in order, whatever the versions of the formats in them.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

from tests.docs.pages import run
from tokenloom.text import PreprocessBundle, load_bundle, save_bundle

COMMANDS = [
    "collate -c collation.yaml -r raw -p processed",
    "tokenize -p processed n_bins=2",
    "winnow -c winnowing.yaml -p processed",
    "label -p processed -o task_labels --labels processed/meds_labels",
    "export -p processed -o tensors",
    "share processed/tokenizer.yaml --min-subjects 2 -o shared.yaml",
    "collate -c collation.yaml -r other -p transferred",
    "tokenize -p transferred -t processed/tokenizer.yaml --code-map code_map.csv",
    "export-meds -p transferred -o meds",
    "import-meds meds -p imported",
    "tokenize -p imported n_bins=2 include_numeric_values=true",
    "export -p imported -o tensors_with_values",
    "bundle notes.jsonl -o word_bundle",
    "bundle notes.jsonl -o subword_bundle -c text.yaml",
    "run",
]
# These hold paths of the machine, or nothing. A run makes them again.
NOT_KEPT = ["out/tokenloom.duckdb", "out/.warehouse.json", "**/*.lock"]


def tokenloom(command, folder):
    run(["tokenloom", *command.split()], folder)


def write(folder):
    shutil.copytree(Path(__file__).parent / "inputs", folder)
    for command in COMMANDS:
        tokenloom(command, folder)
    bundle = load_bundle(folder / "word_bundle")
    extras = {"weights": np.array([[1.5], [2.5]]), "about": {"site": "here"}}
    with_extras = PreprocessBundle(bundle.levels, bundle.metadata, bundle.alignments, extras=extras)
    save_bundle(with_extras, folder / "bundle_with_extras")
    shutil.rmtree(folder / ".tokenloom")
    for path in [path for pattern in NOT_KEPT for path in folder.glob(pattern)]:
        path.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]))
