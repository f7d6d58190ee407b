"""Labelling a folder that holds events, their timelines and their tokenizer."""

import shutil
from pathlib import Path

from tokenloom.events.code_maps.applying import mapped
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.folder import read_folder_tokenizer
from tokenloom.events.previous_tokenizer import keep_previous
from tokenloom.events.provenance import require_same_events
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.io.collated import EVENTS_FILE, SPLITS_FILE, Collated
from tokenloom.io.publishing import publish
from tokenloom.support.compute import Compute
from tokenloom.training.labels.files import label_files
from tokenloom.training.labels.jobs import write_labels
from tokenloom.training.labels.report import Labelled
from tokenloom.training.labels.settings import Winnowing

_IN_A_PROJECT = (
    "Add a task under `tasks` in its tokenloom.yaml, and `tokenloom run` writes the labels into "
    "labels/ of its output folder."
)


def winnow_folder(
    folder: Path,
    settings: Winnowing,
    compute: Compute,
    output: Path | None = None,
    code_map: CodeMap | None = None,
) -> Labelled:
    """Another `output` gets copies of the four inputs too, so that it stands alone."""
    learned, marks = read_folder_tokenizer(folder, _IN_A_PROJECT)
    source, timelines = Collated.in_folder(folder), folder / TIMELINES_FILE
    output = output or folder
    # Some labels are read from the events, which must be those behind the timelines.
    changes = require_same_events(timelines, marks, source, code_map)
    with publish(output) as staging, mapped(source, code_map, output, compute) as (dataset, _):
        labelled = write_labels(dataset, timelines, learned, settings, staging, compute)
        # The file of a split that is no longer listed would pass for one of these.
        staging.retire(*label_files(output))
        if not output.samefile(folder):
            for name in (EVENTS_FILE, SPLITS_FILE, TIMELINES_FILE, TOKENIZER_FILE):
                shutil.copyfile(folder / name, staging.path(name))
            labelled.notices.extend(keep_previous(output, staging, learned.fingerprint))
    labelled.notices[:0] = changes
    return labelled
