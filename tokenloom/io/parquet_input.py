"""Opening any Parquet file with clear errors, and checking the types of its ids and times.

Only Arrow is used, so that `tokenize` starts without Polars. Raw tables build on this in `tables`.
"""

import base64
import re
import zoneinfo
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tokenloom.io.object_storage import OBJECT_BUFFER, ObjectPath, SourcePath, for_arrow
from tokenloom.support.errors import TokenloomError, not_utf8
from tokenloom.support.notices import Notice, plural

_EXACT_BELOW = {16: 2**11, 32: 2**24, 64: 2**53}  # whole numbers, by the width of a float


@contextmanager
def reading(path: SourcePath) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is decoded."""
    if not path.is_file():
        problem = "is a folder. Join its parts in one file" if path.is_dir() else "does not exist"
        raise TokenloomError(f"{path} {problem}.")
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except UnicodeEncodeError as error:  # Arrow takes only paths in UTF-8
        raise TokenloomError(not_utf8(str(path))) from error
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise TokenloomError(
            f"{path} cannot be read as Parquet: it is empty, cut short, damaged or in another "
            "format. Write or copy it again.",
            private=str(error),
        ) from error


@contextmanager
def opened(
    path: SourcePath, metadata: pq.FileMetaData | None = None, dictionaries: Sequence[str] = ()
) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file for streaming, and name it in any error.

    Passing `metadata` saves parsing the footer again. `dictionaries` names columns to keep encoded.
    """
    with (
        reading(path),
        for_arrow(path) as source,
        pq.ParquetFile(
            source,
            metadata=metadata,
            read_dictionary=dictionaries,
            # Spark's INT96 times would wrap around in nanoseconds at a placeholder year like 9999.
            coerce_int96_timestamp_unit="us",
            pre_buffer=False,
            # Without a buffer, a column of one huge row group is read whole.
            buffer_size=OBJECT_BUFFER if isinstance(path, ObjectPath) else 1 << 20,
        ) as file,
    ):
        yield file


def read_whole(path: SourcePath) -> pa.Table:
    """Read a small file, with its footer as the schema's metadata."""
    with opened(path) as file:
        return file.read().replace_schema_metadata(file.metadata.metadata)


def utc_int96_columns(metadata: pq.FileMetaData) -> set[str]:
    """Name the INT96 columns that hold UTC, as Spark and Hive write them. They state no zone."""
    names = {column.path for column in metadata.schema if column.physical_type == "INT96"}
    footer = metadata.metadata or {}
    if names and b"ARROW:schema" in footer and not any(b"apache.spark" in key for key in footer):
        # Arrow can write INT96 too, and then records which columns had no zone.
        stored = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(footer[b"ARROW:schema"])))
        names -= {field.name for field in stored if not getattr(field.type, "tz", None)}
    return names


def is_spark_time(metadata: pq.FileMetaData, column: str) -> bool:
    return column in utc_int96_columns(metadata)


def spark_times_notice(origin: str, rows: int) -> Notice:
    message = (
        f'The column "time" of {origin} holds {plural(rows, "row")} in INT96, which Spark stores '
        "in UTC. They are read as they are, so clock tokens will show UTC's hours. Write the "
        "column with its time zone, or as local times (TIMESTAMP_NTZ in Spark)."
    )
    return Notice("int96_times", rows, message)


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    # combine_chunks copies even a lone chunk.
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_number(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(check(plain_type(kind)) for check in checks)


def wrong_type(path: SourcePath, column: str, kind: pa.DataType, wanted: str) -> TokenloomError:
    held = "text" if is_text(kind) else str(kind)
    return TokenloomError(f'{path}, column "{column}" holds {held}. Store it as {wanted}.')


def id_type(path: SourcePath, column: str, kind: pa.DataType) -> pa.DataType:
    """Choose string or int64 for ids. Floats count as integers, since pandas makes them so."""
    if is_number(kind):
        return pa.int64()
    if is_text(kind) or pa.types.is_null(kind):
        return pa.string()
    raise wrong_type(path, column, kind, "text or integers")


def as_ids(path: SourcePath, column: str, values: pa.Array) -> pa.Array:
    """Cast ids to `id_type`, and refuse numbers that are fractional or may have been rounded."""
    wanted = id_type(path, column, values.type)
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
        if (pc.max(pc.abs(values)).as_py() or 0) >= _EXACT_BELOW[values.type.bit_width]:
            raise TokenloomError(
                f'{path}, column "{column}" holds floats so large that different ones may have '
                "been rounded together. Export it again as text or integers."
            )
    try:
        return values.cast(wanted)
    except pa.ArrowInvalid as error:
        raise TokenloomError(
            f'{path}, column "{column}" holds numbers that are not 64-bit integers. '
            "Store it as text.",
            private=str(error),
        ) from error


def as_values(path: SourcePath, values: pa.Array) -> pa.Array:
    """Cast the column `numeric_value` to float32. One with no values may have any type."""
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.float32())
    if not (is_number(values.type) or values.type == pa.bool_()):
        raise wrong_type(path, "numeric_value", values.type, "numbers")
    return values.cast(pa.float32(), safe=False)


def is_blank(values: pa.Array) -> pa.Array:
    """Mark the values that are null, or text that is empty or all white space."""
    if not is_text(values.type):
        return values.is_null()
    return pc.equal(pc.utf8_trim_whitespace(values), "").fill_null(True)


def time_type(path: SourcePath, column: str, kind: pa.DataType) -> pa.DataType:
    """Choose the timestamp type that a column is read as. A date becomes its midnight."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp(kind.unit, kind.tz and _zone(path, column, kind.tz))
    if pa.types.is_date(kind) or pa.types.is_null(kind):
        return pa.timestamp("us")
    raise wrong_type(path, column, kind, "timestamps")


def _zone(path: SourcePath, column: str, zone: str) -> str:
    """Give a zone the name that Polars and DuckDB can read too."""
    if zone in ("Z", "utc", "+00:00"):
        return "UTC"
    # The Etc zones count their hours the other way.
    hours = re.fullmatch(r"([+-]\d\d):?00", zone)
    name = f"Etc/GMT{-int(hours[1]):+d}" if hours else zone
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise TokenloomError(
            f'{path}, column "{column}" has the time zone "{zone}". Convert it to a named zone, '
            'such as "Asia/Kolkata" or "UTC".'
        ) from None
    return name
