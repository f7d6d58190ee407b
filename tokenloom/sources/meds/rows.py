"""What becomes of rows on their way into or out of MEDS, counted as it happens."""

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io.parquet_input import is_blank
from tokenloom.io.time_checks import BIRTH, DEATH
from tokenloom.sources.accounting import Ledger
from tokenloom.support.notices import Notice, plural

STANDARD_CODES = (BIRTH, DEATH)
_CODE_RESTORED = "standard_code_restored"
_TIME_TRUNCATED = "time_truncated"

_REQUIRED = {"subject_id": "no_subject", "code": "no_code"}  # with the reason for dropping a row


def usable_rows(table: pa.Table, ledger: Ledger) -> pa.Table:
    """Keep the rows with a subject and a code, and give them MEDS's times and standard codes."""
    ledger.read += len(table)
    for column, reason in _REQUIRED.items():
        blank = is_blank(table[column])
        if dropped := count(blank):
            ledger.dropped[reason] += dropped
            table = table.filter(pc.invert(blank))
    # Collation used to lower-case these like any other code, and other tools then miss them.
    for code in STANDARD_CODES:
        is_lowered = pc.equal(table["code"], code.lower())
        if lowered := count(is_lowered):
            ledger.noted[_CODE_RESTORED] += lowered
            table = with_column(table, "code", pc.if_else(is_lowered, code, table["code"]))
    times = table["time"]
    ledger.noted["static"] += times.null_count
    if times.type.unit == "ns":
        times = pc.floor_temporal(times.cast(pa.timestamp("ns")), unit="microsecond")
        ledger.noted[_TIME_TRUNCATED] += count(pc.not_equal(times, table["time"].cast(times.type)))
    # Casting away a zone keeps the instant, in UTC.
    return with_column(table, "time", times.cast(pa.timestamp("us")))


def row_notices(ledger: Ledger, origin: str) -> list[Notice]:
    """Report what `usable_rows` did to the rows of `origin`."""
    notices = []
    for column, reason in _REQUIRED.items():
        if rows := ledger.dropped[reason]:
            message = (
                f"Dropped {plural(rows, 'row')} of {origin} with no {column}. "
                "Fill it in, or remove those rows."
            )
            notices.append(Notice(reason, rows, message))
    if cut := ledger.noted[_TIME_TRUNCATED]:
        message = f"Cut {plural(cut, 'time')} to the microsecond, the precision of MEDS."
        notices.append(Notice(_TIME_TRUNCATED, cut, message, needs_action=False))
    if rows := ledger.noted[_CODE_RESTORED]:
        message = (
            f"Gave {plural(rows, 'row')} of meds_birth or meds_death the standard code, "
            "in capitals."
        )
        notices.append(Notice(_CODE_RESTORED, rows, message, needs_action=False))
    return notices


def count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask).as_py() or 0)


def with_column(table: pa.Table, name: str, values: pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
