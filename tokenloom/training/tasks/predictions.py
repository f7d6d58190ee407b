"""The record in which every kind of task hands over its predictions."""

from dataclasses import dataclass

import pyarrow as pa

from tokenloom.support.arrays import Ints

VALUE_COLUMNS = {
    "boolean_value": pa.bool_(),
    "integer_value": pa.int64(),
    "float_value": pa.float32(),
    "categorical_value": pa.string(),
}
"""The columns in which MEDS gives a label's value."""

FOLLOW_UP_COLUMNS = {
    "censored": pa.bool_(),
    "seconds_to_outcome": pa.float64(),
    "follow_up_seconds": pa.float64(),
}
"""What a task may tell for survival models. Both spans count from the prediction time.

`seconds_to_outcome` is null where the label is false. `follow_up_seconds` ends at the outcome, or
else where the label's window or the subject's record ends, whichever is first.
"""


@dataclass(frozen=True)
class Predictions:
    """Some of a task's predictions, in any order. Each field has an item for each prediction.

    >>> import numpy as np
    >>> len(Predictions(np.array([4, 4]), np.array([60, 90]), {"boolean_value": pa.array([0, 1])}))
    2
    """

    subjects: Ints  # their numbers in the scanned dataset's `subject_index`
    times: Ints  # in ticks, by default the events'; a model sees all up to and including it
    # Any of VALUE_COLUMNS and FOLLOW_UP_COLUMNS, or none. One that is left out is null.
    columns: dict[str, pa.Array]

    def __len__(self) -> int:
        return len(self.subjects)
