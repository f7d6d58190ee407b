"""Transforms, which add or rewrite events before they are binned and ordered.

A transform is given all the events of some subjects, in no particular order, as an Arrow table:

| column | type |
| --- | --- |
| `subject_id` | int32: a number for the subject, not its id |
| `time` | timestamp, or null |
| `code`, `text_value` | dictionary of strings; the text may be null |
| `numeric_value` | float32, or null |

It returns a table of the same types. What it drops or changes, it counts in `anomalies`, and each
kind of those becomes a note. The engine (in `engine/planning.py`) and the reference run the same
functions.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.patterns import rules_for
from tokenloom.events.settings import TokenizerSettings
from tokenloom.io.parquet_input import one_chunk

Anomalies = dict[str, Counter[str]]
"""Counts of events by kind of flaw, and then by code."""

Transform = Callable[[pa.Table, TokenizerSettings, Anomalies], pa.Table]


def drop_implausible(
    events: pa.Table, settings: TokenizerSettings, anomalies: Anomalies
) -> pa.Table:
    """Make a value null if it is outside its code's range. The event stays.

    >>> codes = pa.array(["HR", "HR"]).dictionary_encode()
    >>> events = pa.table({"code": codes, "numeric_value": pa.array([80, 999], pa.float32())})
    >>> settings, anomalies = TokenizerSettings(value_ranges={"HR": (0, 300)}), {}
    >>> drop_implausible(events, settings, anomalies)["numeric_value"].to_pylist(), anomalies
    ([80.0, None], {'out_of_range': Counter({'HR': 1})})
    """
    codes, values = one_chunk(events["code"]), events["numeric_value"]
    ranges = rules_for(codes.dictionary.to_pylist(), settings.value_ranges)
    # None becomes NaN, which no value is less or greater than.
    bounds = np.array([each or (None, None) for each in ranges], np.float32)
    low, high = (ends.take(codes.indices.to_numpy()) for ends in bounds.T)
    outside = pc.or_(pc.less(values, low), pc.greater(values, high))
    anomalies["out_of_range"] = count_by_code(events, outside)
    at = events.column_names.index("numeric_value")
    return events.set_column(at, "numeric_value", pc.if_else(outside, None, values))


# Each transform under the setting that turns it on, in the order in which they run.
TRANSFORMS: dict[str, Transform] = {
    "value_ranges": drop_implausible,
}


def transforms_in_use(settings: TokenizerSettings) -> list[Transform]:
    return [transform for setting, transform in TRANSFORMS.items() if getattr(settings, setting)]


def apply_transforms(events: pa.Table, settings: TokenizerSettings) -> tuple[pa.Table, Anomalies]:
    anomalies: Anomalies = {}
    for transform in transforms_in_use(settings):
        if len(events):
            events = transform(events, settings, anomalies).combine_chunks()
    return events, anomalies


def count_by_code(events: pa.Table, chosen: pa.Array | pa.ChunkedArray) -> Counter[str]:
    """Count the chosen events by code. A null in `chosen` counts as false."""
    codes = one_chunk(events["code"].filter(chosen)).dictionary_decode().fill_null("")
    names, counts = codes.value_counts().flatten()
    return Counter(dict(zip(names.to_pylist(), counts.to_pylist(), strict=True)))
