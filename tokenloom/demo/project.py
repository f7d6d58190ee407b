"""Writing the demo project: its tables, notes, configs, README and suggested queries."""

from importlib.resources import files
from pathlib import Path

import polars as pl

from tokenloom.demo.notes import write_notes
from tokenloom.demo.simulate import HOSPITALS, LAKESIDE, Hospital, simulate
from tokenloom.io.publishing import publish
from tokenloom.support.errors import TokenloomError
from tokenloom.support.scratch import HIDDEN_PREFIX

WALL_CLOCK = "%d/%m/%Y %H:%M"
MARKER = ".tokenloom-demo"
CONFIGS = ("lakeside.yaml", "lakeside_patients.yaml", "hillcrest.yaml", "high_lactate.yaml")

# The queries whose answers `tokenloom demo` prints, in order.
START_OF_A_TIMELINE = """
    SELECT position, time, token, word FROM tokens
    WHERE dataset = 'lakeside' AND tokenizer = 'lakeside' AND subject_id = 'L0001'
    ORDER BY position LIMIT 10"""

PATIENT = "52"  # has two stays, with a birthday between them
A_WHOLE_PATIENT = f"""
    SELECT position, time, word FROM tokens
    WHERE dataset = 'lakeside_patients' AND subject_id = '{PATIENT}'
        AND regexp_matches(word, '^(AGE|GENDER|HOSPITAL|MEDS|TIME//.*mt)')
    ORDER BY position"""

UNKNOWN_RATES = """
    SELECT dataset, tokenizer, count(*) AS tokens,
        round(100 * avg((token = 0)::INTEGER), 2) AS percent_unknown
    FROM tokens WHERE tokenizer NOT IN ('with_notes', 'whole_patient')
    GROUP BY ALL ORDER BY tokenizer DESC, dataset DESC"""

FLAGGED_CODES = """
    SELECT code, events, round(100 * unknown_rate) AS percent_unknown, flag FROM transfer
    WHERE dataset = 'hillcrest' AND tokenizer = 'lakeside' AND flag IS NOT NULL
    ORDER BY unknown_rate, events DESC"""

START_OF_A_NOTE = """
    SELECT level, position, token, piece, raw_start, raw_end,
        substring(text, raw_start + 1, raw_end - raw_start) AS raw_text
    FROM text_tokens JOIN documents USING (corpus, document_id)
    WHERE corpus = 'lakeside_notes' AND document_id = 'L0001-01' AND raw_end BETWEEN 1 AND 17
    ORDER BY level DESC, position"""

CLINICAL_WORDS = """
    SELECT string_agg(piece, ' | ' ORDER BY position) AS words
    FROM text_tokens JOIN documents USING (corpus, document_id)
    WHERE corpus = 'lakeside_notes' AND document_id = 'L0001-01' AND level = 'word'
        AND raw_start BETWEEN strpos(text, 'SBP') - 1 AND strpos(text, '°C')"""

NOTE_IN_A_TIMELINE = """
    SELECT position, tokens.time, token, word, document_id,
        substring(text, raw_start + 1, raw_end - raw_start) AS raw_text
    FROM note_tokens JOIN tokens USING (dataset, tokenizer, subject_id, position)
    JOIN documents USING (corpus, document_id, subject_id)
    WHERE tokenizer = 'with_notes' AND subject_id = 'L0001' ORDER BY position LIMIT 5"""

PREDICTIONS_BY_ACES = """
    SELECT subject_id, prediction_time, past_tokens, value AS icu_within_a_day FROM labels
    WHERE task = 'high_lactate'
    ORDER BY subject_id, prediction_time LIMIT 6"""

# Each fits on a line, and holds nothing that a shell expands inside double quotes.
SUGGESTIONS = {
    "Find the codes that Lakeside has never seen": (
        "SELECT code, count(*) AS events FROM events GROUP BY code "
        "HAVING bool_and(dataset = 'hillcrest') ORDER BY code"
    ),
    "See a different unit push Hillcrest's creatinine into one bin, with no unknown token": (
        "SELECT dataset, word, count(*) AS tokens FROM tokens "
        "WHERE tokenizer = 'lakeside' AND contains(word, 'creatinine') GROUP BY ALL ORDER BY ALL"
    ),
}


PROJECT_FILE = """\
# yaml-language-server: $schema=.tokenloom/schema.json
# The Tokenloom demo. Its data is generated: no real patient is in it.
# Change a setting, then bring the outputs up to date with: tokenloom run
output: out

datasets:
  lakeside: {tables: data/lakeside, collation: lakeside.yaml}
  hillcrest: {tables: data/hillcrest, collation: hillcrest.yaml}
  lakeside_patients: {tables: data/lakeside, collation: lakeside_patients.yaml}

tokenizers:
  lakeside:
    train_on: [lakeside]
    apply_to: [hillcrest]  # reused as it is, at a hospital it has never seen
    config: {n_bins: 10, insert_spacers: true, complete_vocabulary: true}
  hillcrest:
    train_on: [hillcrest]
    config: {n_bins: 10, insert_spacers: true, complete_vocabulary: true}
  with_notes:
    extends: lakeside  # the same ids for events, and after them the notes' subwords
    train_on: [lakeside]
    notes: {corpora: [lakeside_notes], max_tokens: 512}
  whole_patient:
    train_on: [lakeside_patients]
    config:  # for MIMIC-IV and OMOP, `config: whole_patient` sets all this and more
      insert_age: true
      insert_spacers: true
      repeat_spacers: true  # so that a gap of years keeps its length
      complete_vocabulary: true
      tie_aware_bins: true
      ordering: [TIME, AGE, GENDER, HOSPITAL_ADMISSION, TRANSFER_TO, LAB, HOSPITAL_DISCHARGE,
        MEDS_DEATH]

corpora:
  lakeside_notes:
    source: data/lakeside_notes.parquet
    dataset: lakeside  # the vocabulary is learned from the notes of its training stays only
    subject_column: stay_id
    time_column: written_at
    config:
      cleaning_profile: clinical  # keeps numbers, signs and case, and knows headers and lists
      subword: {source: core_bpe_en}  # built in, so nothing is downloaded
      record_paragraph_offsets: true
    export: true  # as tensors, like the timelines

tasks:
  first_day:  # from the first 24 hours of a stay, predict how it goes on
    timelines: [lakeside@lakeside, hillcrest@lakeside]  # all of them if left out
    config:
      outcome_tokens: [DSCG//expired, XFR-IN//icu]
      threshold: {duration_s: 86400}
  high_lactate:  # a prediction at every high lactate, from a task file in ACES's language
    timelines: [lakeside@lakeside]
    aces: high_lactate.yaml
"""

README = """\
# Tokenloom demo

The data here is generated. Both hospitals and all their patients are invented, and the values are
no clinical reference.

- `tokenloom.yaml` declares three datasets, an event tokenizer for each, and a corpus of notes that
  is split into words and subwords. The tokenizer `with_notes` weaves them into Lakeside's stays.
- Its task `first_day` labels each stay with what follows its first 24 hours.
- `high_lactate.yaml` is an ACES task file, with any number of predictions for each stay.
- `data/` holds each hospital's raw tables: Lakeside's in Parquet, Hillcrest's in CSV.
- `data/lakeside_notes.parquet` holds generated clinical notes about Lakeside's stays.
- `lakeside.yaml` and `hillcrest.yaml` say how those tables become events. A subject is one stay.
- `lakeside_patients.yaml` reads Lakeside's tables again. A subject is a patient, from birth on.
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
    for config in CONFIGS:
        texts[config] = files("tokenloom.demo").joinpath(config).read_text(encoding="utf-8")
    with publish(folder) as staging:
        for name, text in texts.items():
            if not (folder / name).exists():
                staging.path(name).write_text(text, encoding="utf-8")
    for hospital in HOSPITALS:
        _write_tables(hospital, folder / "data" / hospital.name)
    _write_notes_file(LAKESIDE, folder / "data" / f"{LAKESIDE.name}_notes.parquet")


def _refuse_other_uses(folder: Path) -> None:
    remedy = "Name a new or empty folder: tokenloom demo DIR"
    try:
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise TokenloomError(f"{folder}: cannot be used ({error.strerror}). {remedy}") from error
    if MARKER not in names and any(not name.startswith(HIDDEN_PREFIX) for name in names):
        raise TokenloomError(f"{folder} holds other files and is not a demo. {remedy}")


def _write_tables(hospital: Hospital, folder: Path) -> None:
    """Write whichever tables are missing. One that is there may be the user's."""
    with publish(folder) as staging:
        for name, table in vars(simulate(hospital)).items():
            file_name = f"{name}.{hospital.file_format}"
            if not (folder / file_name).exists():
                _write(table, staging.path(file_name))


def _write_notes_file(hospital: Hospital, path: Path) -> None:
    """Write the notes, unless the file is there."""
    if not path.exists():
        with publish(path.parent) as staging:
            _write(write_notes(simulate(hospital), hospital.seed), staging.path(path.name))


def _write(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        if path.suffix == ".csv":
            table.write_csv(file, datetime_format=WALL_CLOCK)
        else:
            table.write_parquet(file)
