"""Labelling a folder that holds events, their timelines and their tokenizer."""

import shutil
from pathlib import Path

from tokenloom.collated.dataset import EVENTS_FILE, SPLITS_FILE, Collated
from tokenloom.events.code_map import CodeMap, apply_code_map
from tokenloom.events.learned import Learned
from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
from tokenloom.events.tokenizer_file import read_tokenizer
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice
from tokenloom.support.publishing import publish, temporary_folder
from tokenloom.training.labels.files import label_files, predates_events
from tokenloom.training.labels.jobs import write_labels
from tokenloom.training.labels.report import Labelled
from tokenloom.training.labels.settings import Winnowing


def winnow_folder(
    folder: Path,
    settings: Winnowing,
    compute: Compute,
    output: Path | None = None,
    code_map: CodeMap | None = None,
) -> Labelled:
    """Another `output` gets copies of the four inputs too, so that it stands alone."""
    if not folder.is_dir():
        raise TokenloomError(f"{folder} is not a folder. Give the one that holds {TIMELINES_FILE}.")
    dataset, output = Collated.in_folder(folder), output or folder
    for name in (TIMELINES_FILE, TOKENIZER_FILE):
        if not (folder / name).exists():
            raise TokenloomError(f"{folder} has no {name}. Run `tokenloom tokenize` on it first.")
    learned = read_tokenizer(folder / TOKENIZER_FILE)
    with publish(output) as staging, temporary_folder(output) as scratch:
        if code_map:
            apply_code_map(code_map, dataset.events, scratch / EVENTS_FILE, compute)
            dataset = Collated(scratch / EVENTS_FILE, dataset.splits)
        timelines = folder / TIMELINES_FILE
        labelled = write_labels(dataset, timelines, learned, settings, staging, compute)
        # The file of a split that is no longer listed would pass for one of these.
        staging.retire(*label_files(output))
        if not output.samefile(folder):
            for name in (EVENTS_FILE, SPLITS_FILE, TIMELINES_FILE, TOKENIZER_FILE):
                shutil.copyfile(folder / name, staging.path(name))
    if predates_events(timelines):
        message = f"{EVENTS_FILE} is newer than the timelines. If it changed, tokenize again."
        labelled.notices.append(Notice("old_timelines", 1, message))
    if not code_map and _rests_on_codes(labelled, settings, learned):
        message = (
            f"Words with no token were sought in {EVENTS_FILE} as it is. If `tokenize` was given "
            "--code-map, give `winnow` the same one, or labels may be wrong or missing."
        )
        labelled.notices.append(Notice("no_code_map", 1, message))
    return labelled


def _rests_on_codes(labelled: Labelled, settings: Winnowing, learned: Learned) -> bool:
    """Timelines do not record their code map, which words with a token have been through."""
    words = [*labelled.outcomes, *filter(None, [settings.threshold.first_occurrence])]
    unmatched = any(notice.kind == "unmatched_outcomes" for notice in labelled.notices)
    return unmatched or not all(map(learned.lookup.token, words))
