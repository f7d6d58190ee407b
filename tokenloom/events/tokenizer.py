"""The public `Tokenizer`: settings, what was learned from them, and the folder to work in."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec

import polars as pl

from tokenloom.events import tokenizer_file
from tokenloom.events.decoding import Decoder
from tokenloom.events.encoding import DatasetRules, Encoded, Encoder
from tokenloom.events.engine import jobs
from tokenloom.events.folder import tokenize_folder
from tokenloom.events.in_memory import Moment
from tokenloom.events.learned import Bins, Learned
from tokenloom.events.parents import Parents, read_parents
from tokenloom.events.reference import frames, steps
from tokenloom.events.settings import TokenizerSettings, ignored_settings, load_settings
from tokenloom.events.stored import TIMELINES_FILE, Summary, require_made_by
from tokenloom.io.collated import DESCRIPTIONS_FILE, Collated
from tokenloom.io.publishing import publish
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.support.notices import Notice


def scan_timelines(paths: Sequence[Path], fingerprint: str) -> pl.LazyFrame:
    """Scan files of timelines as one frame, refusing those that another tokenizer made."""
    for path in paths:
        require_made_by(path, fingerprint)
    frames = [pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in paths]
    if len(frames) == 1:
        return frames[0]
    times = [frame.collect_schema()["times"] for frame in frames]
    for path, kind in zip(paths, times, strict=True):
        if kind != times[0]:
            raise TokenloomError(
                f"{paths[0]} has times as {times[0]}, and {path} as {kind}. Read them apart, "
                "and convert one before you combine them."
            )
    return pl.concat(
        frame.with_columns(pl.col("subject_id").cast(pl.String), source=pl.lit(index, pl.Int32))
        for index, frame in enumerate(frames)
    )


Arguments = ParamSpec("Arguments")


class _OnClassOrInstance(Generic[Arguments]):
    """A method that, called on the class, acts on a new tokenizer with the default settings."""

    def __init__(self, method: Callable[Concatenate[Tokenizer, Arguments], Tokenizer]) -> None:
        self._method = method

    def __get__(
        self, instance: Tokenizer | None, owner: type[Tokenizer]
    ) -> Callable[Arguments, Tokenizer]:
        return MethodType(self._method, owner() if instance is None else instance)


class Tokenizer:
    """Turns the collated events in `processed_data_home` into token timelines.

    `tokenization_cfg` is a YAML file, a mapping of settings or a preset's name. Keywords change
    it, and then `overrides`, written as for the command. A training tokenizer learns afresh on
    each run. One made by `load` or `from_yaml` is frozen.
    """

    def __init__(
        self,
        tokenization_cfg: Path | str | Mapping[str, Any] | None = None,
        processed_data_home: Path | str | None = None,
        is_training: bool = True,
        *,
        overrides: Sequence[str] | None = None,
        **settings: Any,
    ) -> None:
        settings = {key: value for key, value in settings.items() if value is not None}
        self.processed_data_home = processed_data_home
        self.notices: list[Notice] = []
        self._cfg = load_settings(tokenization_cfg, overrides or (), **settings)
        self._given = (tokenization_cfg, overrides or (), settings)
        self._is_training = is_training
        self._bins: Bins | None = None
        self._learned: Learned | None = None
        self._rules = DatasetRules()
        # Each with what it was made from. Threads that race to make one make equal ones.
        self._encoder: tuple[object, Encoder] | None = None
        self._decoder: tuple[object, Decoder] | None = None

    @property
    def cfg(self) -> TokenizerSettings:
        return self._cfg

    @property
    def is_training(self) -> bool:
        return self._is_training

    @property
    def created_dttm(self) -> str | None:
        """When the lookup was learned, or None before then."""
        return None if self._learned is None else self._learned.created_dttm

    @property
    def fingerprint(self) -> str | None:
        """Equal for tokenizers that give equal tokens, or None before learning."""
        return None if self._learned is None else self._learned.fingerprint

    @property
    def bins(self) -> pl.DataFrame | None:
        """`code`, `break_1`, `break_2`..., or None before learning."""
        return None if self._bins is None else frames.bins_frame(self._bins, self.cfg.n_bins)

    @property
    def lookup(self) -> pl.DataFrame | None:
        """`to_tokenize`, `token` and `count`, or None before learning."""
        return None if self._learned is None else frames.lookup_frame(self._learned.lookup)

    # Whole runs, by the engine.

    def save_all(self, verbose: bool = False) -> None:
        """Write `tokens_times.parquet` and `tokenizer.yaml` beside the events."""
        self._finish(*tokenize_folder(self._folder(), self._recipe(), Compute.within()), verbose)

    def get_all(self, verbose: bool = False) -> pl.LazyFrame:
        """The timelines, held in memory. Nothing is written to the data folder."""
        with tempfile.TemporaryDirectory(prefix="tokenloom-") as scratch:
            path = Path(scratch) / "timelines.parquet"
            with Compute.within().working_in(path.parent, "") as compute:
                learned, summary = jobs.tokenize_to(self._dataset(), self._recipe(), path, compute)
            with path.open("rb") as file:
                timelines = pl.read_parquet(file)
        self._finish(learned, summary, verbose)
        return timelines.lazy()

    def read_timelines(self, path: Path | str, *more: Path | str) -> pl.LazyFrame:
        """Stored timelines, from files or their folders. Another tokenizer's are refused."""
        paths = [Path(each).expanduser() for each in (path, *more)]
        files = [each / TIMELINES_FILE if each.is_dir() else each for each in paths]
        return scan_timelines(files, self._require_learned().fingerprint)

    # One subject in memory, and back.

    def encode(self, events: Any, *, until: Moment | None = None, end: bool = False) -> Encoded:
        """Tokenize one subject, exactly as a whole run would. Threads may call it at once.

        Args:
            events: A Polars, pandas or Arrow table, or a list of dicts, with `time`, `code` and
                any of `numeric_value`, `text_value` and `subject_id`. Rows may be in any order.
            until: Keep only the tokens up to and including this time.
            end: Add `EOS`. Leave it off for a timeline that a model is to continue.
        """
        made_from = (learned := self._require_learned(), self.processed_data_home)
        if (made := self._encoder) is None or made[0] != made_from:
            rules = self._rules
            if (
                self.processed_data_home is not None
                and (self._folder() / DESCRIPTIONS_FILE).exists()
            ):
                rules = replace(rules, parents=self._read_parents())
            made = self._encoder = made_from, Encoder(learned, rules)
        return made[1].encode(events, until, end)

    def to_events(self, tokens: Iterable[int], start: Moment | None = None) -> pl.DataFrame:
        """Turn tokens, in any order that a model may give them, back into events.

        The columns are `time`, `code`, `numeric_value`, `text_value`, `low` and `high`. A bin
        gives its training median and its bounds, and a spacer moves time by its training median.

        Args:
            tokens: One sequence of ids, as a list, an array or a tensor. Padding is skipped.
            start: The time before the first token. Without it, `time` is the time elapsed.
        """
        learned = self._require_learned()
        if (made := self._decoder) is None or made[0] is not learned:
            made = self._decoder = learned, Decoder(learned)
        return made[1].to_events(tokens, start)

    # The reference steps one at a time, for inspection.

    def get_data(self) -> pl.LazyFrame:
        """The events that have a subject and a code, with those that a setting adds."""
        return frames.read_events(self._dataset(), self.cfg)

    @staticmethod
    def add_ends(df: pl.LazyFrame) -> pl.LazyFrame:
        """Add each subject's `BOS` and `EOS`."""
        return steps.add_ends(frames.with_standard_types(df))

    def add_clocks(self, df: pl.LazyFrame) -> pl.LazyFrame:
        """Add the `CLCK//HH` events, if `insert_clocks` is set."""
        return steps.add_clocks(frames.with_standard_types(df), self.cfg)

    def get_bins(self, df: pl.LazyFrame) -> pl.DataFrame:
        """Learn breaks from the training subjects in `df`, unless frozen, and return them."""
        if self.is_training:
            self._bins = frames.learn_bins(frames.training_events(df, self._dataset()), self.cfg)
            self._learned = None  # Its words named the earlier bins.
            return frames.bins_frame(self._bins, self.cfg.n_bins)
        return frames.bins_frame(self._require_learned().bins, self.cfg.n_bins)

    def bin_data(self, df: pl.LazyFrame) -> pl.LazyFrame:
        """Add `binned_value`. Learns the breaks first if there are none yet."""
        df, bins = frames.with_standard_types(df), self.bins
        return steps.bin_data(df, self.get_bins(df) if bins is None else bins, self.cfg)

    def insert_time_spacers(self, df: pl.LazyFrame) -> pl.LazyFrame:
        """Add the `TIME//label` events, if `insert_spacers` is set."""
        return steps.insert_time_spacers(frames.with_standard_types(df), self.cfg)

    def get_pretokenized(self, df: pl.LazyFrame) -> pl.LazyFrame:
        """Add `to_tokenize`, the list of each binned event's words."""
        return steps.get_pretokenized(frames.with_standard_types(df), self.cfg)

    def get_lookup(self, pt: pl.LazyFrame) -> pl.DataFrame:
        """Learn the lookup from the training subjects in `pt`, unless frozen, and return it."""
        if self.is_training:
            if self._bins is None:
                self.get_bins(pt)
            assert self._bins is not None
            training = frames.training_events(pt, self._dataset())
            words = steps.get_lookup(training, self._bins, self.cfg, self._read_parents())
            lookup = frames.with_text_lengths(frames.to_lookup(words), training)
            self._learned = Learned(
                self.cfg, self._bins, lookup, gaps=steps.get_gaps(training, self.cfg)
            )
        return frames.lookup_frame(self._require_learned().lookup)

    def get_priority(self) -> pl.DataFrame:
        """`priority` and `code_type`: the order of simultaneous events."""
        return steps.get_priority(self.cfg)

    def tokenize_data(self, pt: pl.LazyFrame) -> pl.LazyFrame:
        """Gather words into timelines. Learns the lookup first if there is none yet."""
        lookup = self.lookup
        if lookup is None:
            lookup = self.get_lookup(pt)
        end_times = None
        if self.cfg.include_hours_to_end_time:
            end_times = frames.read_end_times(self._dataset())
        tokens = steps.add_tokens(
            frames.with_standard_types(pt), lookup, self.cfg, self._read_parents()
        )
        return steps.tokenize_data(tokens, end_times, self.cfg)

    # Saving and loading.

    def to_yaml(self) -> str:
        """The text of `tokenizer.yaml`."""
        return tokenizer_file.to_yaml(self._require_learned(), self.is_training)

    def save(self, path: Path | str) -> None:
        """Write `tokenizer.yaml` to this file."""
        learned, path = self._require_learned(), Path(path).expanduser()
        with publish(path.parent) as staging:
            tokenizer_file.write_tokenizer(learned, staging.path(path.name), self.is_training)

    @_OnClassOrInstance
    def from_yaml(self, text: str, done_training: bool = True) -> Tokenizer:
        """A new tokenizer from the text of a `tokenizer.yaml`, on the same data folder."""
        return self._restore(tokenizer_file.from_yaml(text, "the YAML text"), done_training)

    @_OnClassOrInstance
    def load(self, path: Path | str, done_training: bool = True) -> Tokenizer:
        """A new tokenizer from a `tokenizer.yaml`, on the same data folder."""
        path = Path(path).expanduser()
        loaded = self._restore(tokenizer_file.read_tokenizer(path), done_training)
        if loaded.cfg.fall_back_to_parents and path.with_name(DESCRIPTIONS_FILE).exists():
            beside = read_parents(Collated.in_folder(path.parent), loaded.cfg)
            loaded._rules = DatasetRules(parents=beside)
        return loaded

    # Words and tokens.

    def __call__(self, word: str) -> int:
        """The word's token, or 0 if it is unknown."""
        return 0 if self._learned is None else self._learned.lookup.token(word)

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self(word) != 0

    def __len__(self) -> int:
        return 0 if self._learned is None else len(self._learned.lookup)

    def __repr__(self) -> str:
        return f"Tokenizer of {len(self)} words, {'training' if self.is_training else 'frozen'}"

    def decode(self, tokens: Iterable[int]) -> list[str]:
        """The word of each token."""
        words = self._require_learned().lookup.words
        tokens = list(tokens)
        if tokens and (min(tokens) < 0 or max(tokens) >= len(words)):
            raise TokenloomError(
                f"This tokenizer's tokens run from 0 to {len(words) - 1}, and these run from "
                f"{min(tokens)} to {max(tokens)}. Decode them with the tokenizer that made them."
            )
        return [words[token] for token in tokens]

    def _folder(self) -> Path:
        if self.processed_data_home is None:
            raise TokenloomError(
                "This tokenizer has no data. Set processed_data_home to the folder that holds "
                "meds.parquet and subject_splits.parquet."
            )
        return Path(self.processed_data_home).expanduser()

    def _dataset(self) -> Collated:
        return Collated.in_folder(self._folder())

    def _read_parents(self) -> Parents:
        return read_parents(self._dataset(), self.cfg) if self.cfg.fall_back_to_parents else {}

    def _recipe(self) -> TokenizerSettings | Learned:
        return self.cfg if self.is_training else self._require_learned()

    def _require_learned(self) -> Learned:
        if self._learned is not None:
            return self._learned
        if self.is_training:
            raise TokenloomError(
                "This tokenizer has no lookup yet. Call save_all or get_all first."
            )
        raise TokenloomError(
            "This tokenizer is frozen (is_training=False) but has nothing loaded. "
            'Use the one that Tokenizer.load("tokenizer.yaml") returns.'
        )

    def _finish(self, learned: Learned, summary: Summary, verbose: bool) -> None:
        self._bins, self._learned, self.notices = learned.bins, learned, list(summary.notices)
        for notice in self.notices:
            if notice.needs_action:
                warnings.warn(notice.message, TokenloomWarning, stacklevel=3)
        if verbose:
            notes = [notice.message for notice in self.notices if not notice.needs_action]
            print(summary.describe_splits(), *notes, sep="\n")

    def _restore(self, learned: Learned, frozen: bool) -> Tokenizer:
        config, overrides, keywords = self._given
        if ignored := ignored_settings(learned.settings, config, overrides, **keywords):
            message = f"The saved tokenizer keeps its own settings. Ignored: {', '.join(ignored)}."
            warnings.warn(message, TokenloomWarning, stacklevel=3)
        restored = type(self)(None, self.processed_data_home, is_training=not frozen)
        restored._cfg, restored._bins, restored._learned = learned.settings, learned.bins, learned
        return restored


def for_dataset(tokenizer: Tokenizer, rules: DatasetRules) -> Tokenizer:
    """Make a newly loaded tokenizer's `encode` treat events as those of one dataset."""
    tokenizer._rules = rules
    return tokenizer
