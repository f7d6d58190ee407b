"""Writing the demo project: its tables, its notes, its configs and a README."""

from importlib.resources import files
from pathlib import Path

from tokenloom.demo.export import write_notes_file, write_tables
from tokenloom.demo.hospitals import HOSPITALS, LAKESIDE
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import publish
from tokenloom.support.scratch import HIDDEN_PREFIX

MARKER = ".tokenloom-demo"

PROJECT_FILE = """\
# yaml-language-server: $schema=.tokenloom/schema.json
# The Tokenloom demo. Its data is generated: no real patient is in it.
# Change a setting, then bring the outputs up to date with: tokenloom run
output: out

datasets:
  lakeside: {tables: data/lakeside, collation: lakeside.yaml}
  hillcrest: {tables: data/hillcrest, collation: hillcrest.yaml}

tokenizers:
  lakeside:
    train_on: [lakeside]
    apply_to: [hillcrest]  # reused as it is, at a hospital it has never seen
    config: {n_bins: 10, insert_spacers: true}
  hillcrest:
    train_on: [hillcrest]
    config: {n_bins: 10, insert_spacers: true}
  with_notes:
    extends: lakeside  # the same ids for events, and after them the notes' subwords
    train_on: [lakeside]
    notes: {corpora: [lakeside_notes], max_tokens: 512}

corpora:
  lakeside_notes:
    source: data/lakeside_notes.parquet
    dataset: lakeside  # the vocabulary is learned from the notes of its training stays only
    subject_column: stay_id
    time_column: written_at
    config:
      cleaning_profile: subword_cooperative  # keeps case and punctuation
      tokenizer_name: unicode  # for the words
      subword: {source: core_bpe_en}  # built in, so nothing is downloaded
      record_paragraph_offsets: true

tasks:
  first_day:  # from the first 24 hours of a stay, predict how it goes on
    timelines: [lakeside@lakeside, hillcrest@lakeside]  # all of them if left out
    config:
      outcome_tokens: [DSCG//expired, XFR-IN//icu]
      threshold: {duration_s: 86400}
"""

README = """\
# Tokenloom demo

The data here is generated. Both hospitals and all their patients are invented, and the values are
no clinical reference.

- `tokenloom.yaml` declares two datasets, a tokenizer for each, and a corpus of notes that is
  split into words and subwords. The tokenizer `with_notes` weaves them into Lakeside's timelines.
- Its task `first_day` labels each stay with what follows its first 24 hours.
- `data/` holds each hospital's raw tables: Lakeside's in Parquet, Hillcrest's in CSV.
- `data/lakeside_notes.parquet` holds generated clinical notes about Lakeside's stays.
- `lakeside.yaml` and `hillcrest.yaml` say how those tables become events. A subject is one stay.
- `out/` holds what `tokenloom run` makes. `tokenloom sql` lists the views over it.
- `out/datasets/*/collation_report.json` says what became of every row of the tables.

Hillcrest says paracetamol, noradrenaline and haemoglobin, which Lakeside's tokenizer does not know.
It also reports creatinine in µmol/L, not mg/dL, which puts every result in Lakeside's top bin.
`out/timelines/hillcrest@lakeside/transfer_report.html` shows both. To mend them, review the
`code_map_draft.csv` beside it, copy it here, and name the copy as Hillcrest's `code_map`.

`tokenloom demo` keeps your changes. Delete a file to get the original back.
"""


def write_demo(folder: Path) -> None:
    """Write the files of the demo that are missing, and replace none."""
    _refuse_other_uses(folder)
    texts = {MARKER: "format_version: 1\n", "README.md": README, "tokenloom.yaml": PROJECT_FILE}
    for config in (f"{hospital.name}.yaml" for hospital in HOSPITALS):
        texts[config] = files("tokenloom.demo").joinpath(config).read_text(encoding="utf-8")
    with publish(folder) as staging:
        for name, text in texts.items():
            if not (folder / name).exists():
                staging.path(name).write_text(text, encoding="utf-8")
    for hospital in HOSPITALS:
        write_tables(hospital, folder / "data" / hospital.name)
    write_notes_file(LAKESIDE, folder / "data" / f"{LAKESIDE.name}_notes.parquet")


def _refuse_other_uses(folder: Path) -> None:
    remedy = "Name a new or empty folder: tokenloom demo DIR"
    try:
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise TokenloomError(f"{folder}: cannot be used ({error.strerror}). {remedy}") from error
    if MARKER not in names and any(not name.startswith(HIDDEN_PREFIX) for name in names):
        raise TokenloomError(f"{folder} holds other files and is not a demo. {remedy}")
