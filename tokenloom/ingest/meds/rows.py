"""What becomes of rows on their way into or out of MEDS, counted as it happens."""

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.collated.parquet_input import is_blank
from tokenloom.ingest.accounting import Ledger
from tokenloom.support.notices import Notice, plural

TEXT_IGNORED = "text_value_ignored"
TIME_TRUNCATED = "time_truncated"


def count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask).as_py() or 0)


def usable_rows(table: pa.Table, ledger: Ledger) -> pa.Table:
    """The rows with a subject and a code, their times in microseconds."""
    ledger.read += len(table)
    for column, reason in (("subject_id", "no_subject"), ("code", "no_code")):
        blank = is_blank(table[column])
        if dropped := count(blank):
            ledger.dropped[reason] += dropped
            table = table.filter(pc.invert(blank))
    times = table["time"]
    ledger.noted["static"] += times.null_count
    if times.type.unit == "ns":
        times = pc.floor_temporal(times.cast(pa.timestamp("ns")), unit="microsecond")
        ledger.noted[TIME_TRUNCATED] += count(pc.not_equal(times, table["time"].cast(times.type)))
    # Casting away a zone keeps the instant, in UTC.
    return with_column(table, "time", times.cast(pa.timestamp("us")))


def with_column(table: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)


def loss_notices(ledger: Ledger) -> list[Notice]:
    notices = [
        Notice(reason, rows, f"Dropped {plural(rows, 'row')} with {reason.replace('_', ' ')}.")
        for reason, rows in sorted(ledger.dropped.items())
    ]
    if cut := ledger.noted[TIME_TRUNCATED]:
        message = f"Cut {plural(cut, 'time')} to the microsecond, the precision of MEDS."
        notices.append(Notice(TIME_TRUNCATED, cut, message))
    return notices
