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

from tokenloom.events.ages import find_ages
from tokenloom.events.patterns import rules_for
from tokenloom.events.settings import TokenizerSettings
from tokenloom.events.words import AGE_WORDS, BIRTH
from tokenloom.io.parquet_input import one_chunk
from tokenloom.support.arrays import NO_TIME, filled

Anomalies = dict[str, Counter[str]]
"""Counts of events by kind of flaw, and then by code."""

Transform = Callable[[pa.Table, TokenizerSettings, Anomalies], pa.Table]

_AGES = pa.array(AGE_WORDS)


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


def insert_ages(events: pa.Table, settings: TokenizerSettings, anomalies: Anomalies) -> pa.Table:
    """Replace the births by an age at each subject's first time in each year of life."""
    subjects, times, codes = (one_chunk(events[name]) for name in ("subject_id", "time", "code"))
    is_birth = codes.indices.to_numpy() == codes.dictionary.index(BIRTH).as_py()
    ticks = filled(times.view(pa.int64()), NO_TIME)
    ages = find_ages(subjects.to_numpy(), ticks, is_birth, times.type)
    anomalies |= {kind: Counter({BIRTH: count}) for kind, count in ages.odd.items() if count}

    known = pa.concat_arrays([codes.dictionary, _AGES.cast(codes.dictionary.type)])
    known = known.dictionary_encode()  # the codes keep their numbers
    of_age = known.indices.to_numpy()[len(codes.dictionary) :]
    added = {
        "subject_id": pa.array(ages.subjects, subjects.type),
        "time": pa.array(ages.times).view(times.type),
        "code": pa.array(of_age.take(ages.years, mode="clip"), codes.indices.type),
    }
    kept, columns = pa.array(~is_birth), {}
    for name in events.column_names:
        column = one_chunk(events[name])
        is_encoded = isinstance(column, pa.DictionaryArray)
        own = column.indices if is_encoded else column
        new = added[name] if name in added else pa.nulls(len(ages.years), own.type)
        columns[name] = pa.concat_arrays([own.filter(kept), new])
        if is_encoded:
            words = known.dictionary if name == "code" else column.dictionary
            columns[name] = pa.DictionaryArray.from_arrays(columns[name], words, safe=False)
    return pa.table(columns)


# Each transform under the setting that turns it on, in the order in which they run.
TRANSFORMS: dict[str, Transform] = {
    "insert_age": insert_ages,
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
