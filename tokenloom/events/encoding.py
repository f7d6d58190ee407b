"""Tokenizing one subject in memory, for `Tokenizer.encode`.

No rule is stated here. The subject becomes one chunk and one shard, and goes through the engine's
own passes. Only what serves many subjects is left out: files, splits, threads and planning.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.events import in_memory
from tokenloom.events.code_maps.applying import TableMapper
from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.engine import chunks, findings
from tokenloom.events.engine.binning import bin_values
from tokenloom.events.engine.chunks import EventChunk, SubjectIndex, SubjectSpans
from tokenloom.events.engine.clocks import expected_clocks
from tokenloom.events.engine.code_texts import CodeTexts
from tokenloom.events.engine.planning import ShardPlan, expected_repeats
from tokenloom.events.engine.reading import find_reserved_words
from tokenloom.events.engine.scan import ScannedDataset
from tokenloom.events.engine.shards import order_shard
from tokenloom.events.engine.timelines import RankTokens, to_tokens
from tokenloom.events.engine.word_table import build_word_table
from tokenloom.events.in_memory import ORIGIN, Moment
from tokenloom.events.learned import Learned
from tokenloom.events.parents import Parents
from tokenloom.events.transforms import Anomalies, apply_transforms, transforms_in_use
from tokenloom.io.collated import HELD_OUT, Collated, EventColumns
from tokenloom.io.parquet_input import is_blank, one_chunk
from tokenloom.io.spill import SpillStore
from tokenloom.support import arrays
from tokenloom.support.arrays import LATEST_TIME, NO_TIME, Floats, Ints
from tokenloom.support.compute import Compute, Result, Task
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.support.notices import Notice, first_few


@dataclass(frozen=True, eq=False)
class Encoded:
    """One subject's timeline, as arrays of one length.

    `times` are in UTC if the events had a zone, since NumPy has none. `numeric_values` is None
    unless the tokenizer has `include_numeric_values`.
    """

    tokens: NDArray[np.uint32]
    times: NDArray[np.datetime64]
    numeric_values: NDArray[np.float32] | None
    _zone: str | None = field(repr=False)

    @property
    def last_time(self) -> datetime | None:
        """The last token's time in the events' zone: the `start` of what a model adds to it."""
        last = pa.array(self.times[-1:].astype("datetime64[us]"), pa.timestamp("us", self._zone))
        return next(iter(last.to_pylist()), None)


@dataclass(frozen=True)
class DatasetRules:
    """What the events of one dataset need beside the tokenizer. `parents` is None if unknown."""

    code_map: CodeMap | None = None
    parents: Parents | None = None
    zone: str | None = None


class _InThisThread(Compute):
    """Starting a thread would take longer than one subject's task."""

    def stream(self, work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
        return map(work, tasks)


_COMPUTE = _InThisThread(threads=1, memory=0)
_ONLY = np.zeros(1, np.int64)  # the subject's number, and its first row
_SUBJECT = SubjectIndex(
    pa.table({"subject_id": ["the one given"], "split": [HELD_OUT]}),
    trains=np.zeros(1, np.bool_),
    sorted_ids=pa.array(["the one given"]),
    sorted_numbers=_ONLY,
)


class Encoder:
    """Tokenizes subjects one at a time. It changes nothing, so threads may share it."""

    def __init__(self, learned: Learned, rules: DatasetRules) -> None:
        self._learned, self._parents = learned, rules.parents
        self._mapper = TableMapper(rules.code_map) if rules.code_map else None
        reads_wall_clock = learned.settings.insert_clocks or learned.settings.insert_age
        self._zone = rules.zone if reads_wall_clock else None
        self._needs_zone = reads_wall_clock and not rules.zone

    def encode(self, events: Any, until: Moment | None, end: bool) -> Encoded:
        table, notices = in_memory.read_table(events, self._zone, self._needs_zone)
        dataset, code_texts = self._prepare(table)
        tokens, times, values = self._timeline(dataset, code_texts)
        self._warn([*notices, *findings.dataset_notices(dataset)], tokens)

        kept = len(tokens) - 1  # all but EOS
        if until is not None:
            limit = _last_tick(until, dataset)
            kept = min(kept, int(times.searchsorted(limit, "right")))
        rows = np.append(np.arange(kept), -1) if end and kept else np.arange(kept)
        times[-1] = times[kept - 1]
        return Encoded(
            tokens[rows],
            times[rows].view(f"datetime64[{dataset.time_type.unit}]"),
            values[rows] if self._learned.settings.include_numeric_values else None,
            dataset.time_type.tz,
        )

    def _prepare(self, table: pa.Table) -> tuple[ScannedDataset, CodeTexts]:
        """Map, check and transform the events, as a run on a file does."""
        settings, columns = self._learned.settings, EventColumns(ORIGIN, table.schema)
        if self._mapper:
            table = self._mapper.apply(table, columns)
        table = _of_one_subject(columns.standardize(table))
        reserved_words = find_reserved_words(table, 0)
        anomalies: Anomalies = {}
        table = chunks.drop_incomplete(table, anomalies)
        if not len(table):
            raise TokenloomError("events has no row with a code. Give at least one.")
        anomalies |= chunks.count_odd_events(table)

        dataset, code_texts = _as_dataset(table)
        findings.refuse_reserved_words(
            replace(dataset, reserved_words=reserved_words), settings.fused
        )
        findings.require_calendar_times(dataset)
        anomalies["impossible_times"] = findings.count_impossible_times(
            dataset, code_texts, _COMPUTE
        )
        if transforms_in_use(settings):
            numbered = table.set_column(0, "subject_id", pa.array(np.zeros(len(table), np.int32)))
            table, changed = apply_transforms(numbered, settings)
            anomalies |= changed
            if not len(table):
                raise TokenloomError("events has only a birth, which gives no token. Add an event.")
            dataset, code_texts = _as_dataset(table)
        return replace(dataset, anomalies=anomalies), code_texts

    def _timeline(
        self, dataset: ScannedDataset, code_texts: CodeTexts
    ) -> tuple[NDArray[np.uint32], Ints, Floats]:
        """Give the tokens from `BOS` to `EOS`, their times in ticks, and any values."""
        learned, settings = self._learned, self._learned.settings
        # Each of these refuses a span that would take too many tokens.
        if settings.insert_clocks:
            expected_clocks(dataset, settings.clocks)
        if settings.repeat_spacers:
            expected_repeats(dataset, settings)
        (dataset,), event_types = bin_values(
            [dataset], code_texts, learned.bins, settings, _COMPUTE
        )
        words = build_word_table(event_types, code_texts, settings, self._parents or {})
        plan = ShardPlan("", _ONLY, np.array([[0, 0, 1, 0, dataset.spans.events[0]]]))
        ordered = order_shard(dataset, words, settings, plan)
        shard, tokens = to_tokens(ordered, RankTokens.of(words, learned.lookup))
        times = np.repeat(shard.moments, shard.sizes)
        if dataset.spans.last[0] == NO_TIME:
            times[:] = NO_TIME  # which is NumPy's NaT
        return np.asarray(tokens, np.uint32), times, shard.values

    def _warn(self, notices: list[Notice], tokens: Ints) -> None:
        messages = [notice.message for notice in notices if notice.needs_action]
        if (
            self._learned.settings.fall_back_to_parents
            and self._parents is None
            and not tokens.all()
        ):
            messages.append(
                "Unknown codes got UNK, as fall_back_to_parents has no parent codes here. Take the "
                "tokenizer from Project.tokenizer(name, dataset), or set processed_data_home to a "
                "folder that has code_descriptions.parquet."
            )
        for message in messages:
            warnings.warn(message, TokenloomWarning, stacklevel=4)


def _of_one_subject(events: pa.Table) -> pa.Table:
    """Refuse the events of several subjects. If no row names one, all are the same subject's."""
    subjects = one_chunk(events["subject_id"])
    ids = subjects.dictionary.filter(~is_blank(subjects.dictionary).to_numpy(False))
    if len(ids) > 1:
        raise TokenloomError(
            f"events holds {len(ids):,} subjects, and encode takes one. Filter by subject_id, or "
            "tokenize many at once with get_all.",
            private=f"They are {first_few([str(each) for each in ids.to_pylist()])}.",
        )
    if len(ids):
        return events
    only = pa.DictionaryArray.from_arrays(np.zeros(len(events), np.int32), _SUBJECT.sorted_ids)
    return events.set_column(0, "subject_id", only)


def _as_dataset(events: pa.Table) -> tuple[ScannedDataset, CodeTexts]:
    """Make a dataset of one subject in one chunk."""
    columns = chunks.encode_events(events, _ONLY, _ONLY, _ONLY)
    pairs = columns.pop("code_texts")
    codes, texts = (
        one_chunk(pairs[name]).cast(pa.large_string()).dictionary_encode("encode")
        for name in ("code", "text")
    )
    code_texts = CodeTexts(
        codes.dictionary, texts.dictionary, codes.indices.to_numpy(), texts.indices.to_numpy()
    )
    chunk = EventChunk(SpillStore(), "", columns | {"code_text_ids": np.arange(len(pairs))})
    spans = SubjectSpans(*columns["spans"].reshape(-1, 1))
    dataset = ScannedDataset(
        source=Collated(ORIGIN, ORIGIN),
        time_type=events["time"].type,
        subjects_with_split=1,
        subject_index=_SUBJECT,
        spans=spans,
        events_read=spans.events,
        anomalies={},
        reserved_words={},
        file_notices=[],
        chunks=[chunk],
        spill=chunk.spill,
        name="",
    )
    return dataset, code_texts


def _last_tick(until: Moment, dataset: ScannedDataset) -> int:
    """Give `until` in the unit of the events' times."""
    moment, time_type = in_memory.read_moment(until, "until"), dataset.time_type
    # NumPy's times have no zone, and are read as `Encoded.times` gives them.
    comparable = isinstance(until, np.datetime64) or bool(moment.type.tz) == bool(time_type.tz)
    if not comparable and dataset.spans.last[0] != NO_TIME:
        raise TokenloomError(
            f'until has no time zone, and the events are in "{time_type.tz}". Give it one.'
            if time_type.tz
            else "until has a time zone, and the events have none. Give it in their local time."
        )
    ticks: int = moment.value * arrays.ticks_per_second(time_type)
    return max(min(ticks // arrays.ticks_per_second(moment.type), LATEST_TIME), NO_TIME)
