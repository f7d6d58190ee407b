"""A Parquet output as SQL sees it: its rows, its columns and the clock of its times."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq

from tokenloom.support.errors import TokenloomError
from tokenloom.support.versions import refuse_newer
from tokenloom.views.quoting import identifier, literal, path_literal

# Polars applies no daylight saving from here on, and clock tokens follow Polars. DuckDB would
# carry on, and show CLCK//04 at 05:00 in datasets whose dates are shifted into the far future.
END_OF_ZONE_RULES = datetime(2100, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Clock:
    """Turns SQL expressions for stored times into plain TIMESTAMPs, in any session time zone."""

    zone: str | None

    def utc(self, time: str) -> str:
        if self.zone is None:
            return "NULL::TIMESTAMP"
        return f"make_timestamp(epoch_us({time}::TIMESTAMPTZ))"

    def wall(self, time: str) -> str:
        if self.zone is None:
            return f"{time}::TIMESTAMP"
        shifted = f"{self.utc(time)} + to_seconds({_last_offset(self.zone).total_seconds():.0f})"
        if self.zone == "UTC" or self.zone.startswith(("+", "-")):
            return shifted
        return (
            f"CASE WHEN {self.utc(time)} < TIMESTAMP '{END_OF_ZONE_RULES:%Y-%m-%d}' "
            f"THEN timezone({literal(self.zone)}, {time}::TIMESTAMPTZ) ELSE {shifted} END"
        )


def _last_offset(zone: str) -> timedelta:
    if zone.startswith(("+", "-")):
        return datetime.strptime(zone, "%z").utcoffset() or timedelta()
    return END_OF_ZONE_RULES.astimezone(ZoneInfo(zone)).utcoffset() or timedelta()


@dataclass(frozen=True)
class Stored:
    path: Path
    fields: dict[str, pa.Field]

    @classmethod
    def open(cls, path: Path) -> "Stored":
        try:
            footer = pq.read_metadata(path)
        except (OSError, pa.ArrowException) as error:
            raise TokenloomError(
                f"{path} cannot be read as Parquet. Make it again with: tokenloom run --force"
            ) from error
        refuse_newer(path, footer.metadata)
        schema = footer.schema.to_arrow_schema()
        return cls(path, {field.name.strip().casefold(): field for field in schema})

    @property
    def rows(self) -> str:
        # A folder named like "code=1" must not turn into a column.
        return f"read_parquet({path_literal(self.path)}, hive_partitioning = false)"

    def column(self, name: str) -> str:
        """The column under the file's own spelling, or NULL if the file lacks it."""
        return identifier(self.fields[name].name) if name in self.fields else "NULL"

    def clock(self, name: str) -> Clock:
        """The clock of a column of times, or of lists of times."""
        kind = self.fields[name].type
        return Clock(getattr(getattr(kind, "value_type", kind), "tz", None))
