"""The names of label files, and telling when they are stale."""

from pathlib import Path

from tokenloom.events.provenance import same_timelines
from tokenloom.events.stored import TIMELINES_FILE, Footer, read_footer
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice, first_few

LABELS_FILE = "labels.parquet"
FLAGGED_FILE = "flagged_labels.parquet"
MEDS_FOLDER = "meds_labels"
INFERENCE_SUFFIX = "_for_inference.parquet"


def label_files(folder: Path) -> dict[str, Footer]:
    """List the label files that we wrote in a folder, each with its timelines' footer."""
    patterns = (LABELS_FILE, FLAGGED_FILE, f"*{INFERENCE_SUFFIX}")
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return {path.name: footer for path in paths if (footer := _our_footer(path))}


def stale_labels(folder: Path) -> list[Notice]:
    """Warn of label files that were made from other timelines than the folder now holds."""
    current = read_footer(folder / TIMELINES_FILE)
    stale = [
        name for name, footer in label_files(folder).items() if not same_timelines(footer, current)
    ]
    message = (
        f"Stale labels, made from other timelines: {first_few(stale)}. "
        "Run `tokenloom winnow` again, or `tokenloom label` if that made them."
    )
    return [Notice("stale_labels", len(stale), message)] if stale else []


def _our_footer(path: Path) -> Footer:
    try:
        return read_footer(path)
    except TokenloomError:  # a file of the user's, under a name like ours
        return {}
