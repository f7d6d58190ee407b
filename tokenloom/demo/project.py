"""Writing the demo project: its data, its project file and a note on what it is."""

from pathlib import Path

from tokenloom.demo.collate import write_collated
from tokenloom.demo.hospitals import HOSPITALS
from tokenloom.demo.simulate import simulate
from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import STAGING_PREFIX, publish

MARKER = ".tokenloom-demo"

PROJECT_FILE = """\
# The Tokenloom demo. Its data is generated: no real patient is in it.
# Change a setting, then bring the outputs up to date with: tokenloom run
output: out

datasets:
  lakeside: {collated: data/lakeside}
  hillcrest: {collated: data/hillcrest}

tokenizers:
  lakeside:
    train_on: [lakeside]
    apply_to: [hillcrest]  # reused as it is, at a hospital it has never seen
    config: {n_bins: 10, insert_spacers: true}
  hillcrest:
    train_on: [hillcrest]
    config: {n_bins: 10, insert_spacers: true}
"""

README = """\
# Tokenloom demo

The data here is generated. Both hospitals and all their patients are invented, and the values are
no clinical reference.

- `tokenloom.yaml` declares two datasets and a tokenizer for each.
- `data/` holds the events and splits of each hospital. A subject is one stay.
- `out/` holds what `tokenloom run` makes. `tokenloom sql` lists the views over it.

Hillcrest says paracetamol, noradrenaline and haemoglobin, which Lakeside's tokenizer does not know.
It also reports creatinine in µmol/L, not mg/dL, which puts every result in Lakeside's top bin.

`tokenloom demo` keeps your changes. Delete a file to get the original back.
"""


def write_demo(folder: Path) -> None:
    """Write the files of the demo that are missing, and replace none."""
    _refuse_other_uses(folder)
    texts = {MARKER: "format_version: 1\n", "README.md": README, "tokenloom.yaml": PROJECT_FILE}
    with publish(folder) as staging:
        for name, text in texts.items():
            if not (folder / name).exists():
                staging.path(name).write_text(text, encoding="utf-8")
    for hospital in HOSPITALS:
        write_collated(simulate(hospital), folder / "data" / hospital.name)


def _refuse_other_uses(folder: Path) -> None:
    remedy = "Name a new or empty folder: tokenloom demo DIR"
    try:
        names = [path.name for path in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise TokenloomError(f"{folder}: cannot be used ({error.strerror}). {remedy}") from error
    if MARKER not in names and any(not name.startswith(STAGING_PREFIX) for name in names):
        raise TokenloomError(f"{folder} holds other files and is not a demo. {remedy}")
