"""Labels that were left out or are in doubt: the file that lists them, and their warnings.

A warning holds a count only, since it reaches logs. The subjects' ids stand in the file.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.events.stored import Footer
from tokenloom.io.publishing import Staging
from tokenloom.support.arrays import Mask
from tokenloom.support.notices import Notice, plural
from tokenloom.training.labels.files import FLAGGED_FILE

_IDS_NAMED = 5
_REASONS = {
    "labels_without_time": "Left out {} with no prediction_time, or one outside the range of the "
    "events' times. Fill it in, or remove those rows.",
    "labels_of_unknown_subjects": "Left out {} with no subject, or one that has no timeline. "
    "Check that they were made for this dataset.",
    "labels_without_split": "Left out {} of subjects with no split. Give them one in the splits "
    "file.",
    "labels_without_value": "Kept {} with no value, though others have one. Fill it in, or filter "
    "them out before training.",
    "labels_before_first_event": "Kept {} from before the subject's first event other than birth, "
    "where a model has nothing to go by. Check the prediction times, or remove those labels.",
    "labels_after_death": "Kept {} at or after the subject's MEDS_DEATH, which a model would see. "
    "Check the prediction times, or remove those labels.",
    "labels_long_after_last_event": "Kept {} from over a year after the subject's last event. "
    "Check that their dates are shifted as the events' are, or remove those labels.",
    "repeated_labels": "Kept {} with the subject and prediction time of another. Check that the "
    "files hold one task, and each of its rows once.",
}


def flagged_rows(ids: pa.Array, times: pa.Array, flags: dict[str, Mask]) -> pa.Table:
    """Make a row for each label and each reason that flags it."""
    table = pa.table({"subject_id": ids, "prediction_time": times})
    return pa.concat_tables(
        own.set_column(0, "subject_id", own["subject_id"].cast(pa.string())).append_column(
            "reason", pa.repeat(reason, len(own))
        )
        for reason, chosen in flags.items()
        for own in [table.filter(chosen)]
    )


class FlaggedLabels:
    """Writes and counts the rows that `flagged_rows` makes. With none, there is no file."""

    def __init__(self, staging: Staging, footer: Footer, files: ExitStack) -> None:
        self._staging, self._footer, self._files = staging, footer, files
        self._writer: pq.ParquetWriter | None = None
        self.counts = Counter[str]()
        self.first_ids: dict[str, list[str]] = {}  # by reason; for the user's own terminal only

    def add(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        if self._writer is None:
            path, schema = self._staging.path(FLAGGED_FILE), rows.schema.with_metadata(self._footer)
            self._writer = self._files.enter_context(pq.ParquetWriter(path, schema))
        self._writer.write_table(rows)
        by_reason = rows.group_by("reason", use_threads=False).aggregate(
            [([], "count_all"), ("subject_id", "distinct")]
        )
        for reason, count, ids in zip(*by_reason.columns, strict=True):
            self.counts[reason.as_py()] += count.as_py()
            named = self.first_ids.get(reason.as_py(), []) + ids.values[:_IDS_NAMED].to_pylist()
            self.first_ids[reason.as_py()] = list(dict.fromkeys(named))[:_IDS_NAMED]

    def notices(self) -> list[Notice]:
        return [
            Notice(reason, count, f"{text.format(plural(count, 'label'))} See {FLAGGED_FILE}.")
            for reason, text in _REASONS.items()
            if (count := self.counts[reason])
        ]


@contextmanager
def flagging(staging: Staging, footer: Footer) -> Iterator[FlaggedLabels]:
    with ExitStack() as files:
        yield FlaggedLabels(staging, footer, files)
