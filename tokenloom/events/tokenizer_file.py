"""`tokenizer.yaml`: writing it, and rebuilding a tokenizer from ours or cocoa's."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from numpy.typing import NDArray
from pydantic import RootModel

from tokenloom.config.settings import parse_settings
from tokenloom.config.yaml_files import parse_yaml
from tokenloom.events.learned import WITHHELD, Bins, Learned, Lookup, NoteRange, optional_counts
from tokenloom.events.note_range import check_range
from tokenloom.events.settings import TokenizerSettings, as_loaded, as_saved, bins_of
from tokenloom.events.tokenizer_tables import (
    NO_COUNT,
    PACKED,
    NotAsWrittenError,
    format_tables,
    read_tables,
    split_at,
)
from tokenloom.events.words import UNKNOWN
from tokenloom.io.publishing import finish_commit
from tokenloom.io.versions import check_version
from tokenloom.support.errors import TokenloomError, TokenloomWarning

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 30

_TABLES = ("lookup", "counts", "bins", "bin_counts", *PACKED)
_DEEPEST_SETTING = 16
_IF_EDITED = "If it was edited or pasted, look for a tab, a non-breaking space or a ``` line."
_COUNT = re.compile(rf"[0-9]{{1,18}}|{NO_COUNT}")
_NULLS = ("null", "~", "")


def write_tokenizer(learned: Learned, path: Path, is_training: bool = True) -> None:
    path.write_bytes(to_yaml(learned, is_training).encode())


def read_tokenizer(path: Path) -> Learned:
    finish_commit(path.parent)
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise TokenloomError(f"{path} {problem}. Give the path of a tokenizer.yaml.")
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise TokenloomError(
            f"{path} has {size:,} bytes, and a tokenizer.yaml may have {MAX_FILE_BYTES >> 30} GiB "
            "at most. Check that it is one. To learn a smaller one, set max_vocab_size."
        )
    return from_yaml(path.read_bytes(), str(path))


def to_yaml(learned: Learned, is_training: bool) -> str:
    """Give the text of a tokenizer's file."""
    header = {
        "format_version": FORMAT_VERSION,
        "created_dttm": learned.created_dttm,
        "is_training": is_training,
        "cfg": as_saved(learned.settings),
        **({"notes": asdict(learned.notes)} if learned.notes else {}),
    }
    return yaml.safe_dump(header, sort_keys=False) + format_tables(learned)


def from_yaml(text: str | bytes, origin: str) -> Learned:
    """Rebuild a tokenizer from the text of its file. `origin` names the file in errors."""
    with suppress(NotAsWrittenError, TokenloomError):
        return read_as_written(text, origin)
    return read_any_yaml(text, origin)


def read_as_written(text: str | bytes, origin: str) -> Learned:
    """Read a file whose tables are as `to_yaml` wrote them. Its errors are not for users."""
    tables = read_tables(text.encode(errors="surrogatepass") if isinstance(text, str) else text)
    sections = _read_sections(tables.rest, origin)
    _require_sections(sections, "cfg", "created_dttm")
    settings = _read_settings(sections)
    if sections.tables.keys() - set(PACKED) or _find_misfit(tables.bins, settings):
        raise NotAsWrittenError
    return _assemble(sections, settings, tables.bins, tables.lookup)


def read_any_yaml(text: str | bytes, origin: str) -> Learned:
    """Read a file in any layout, entry by entry. An error gives the line of the fault."""
    sections = _read_sections(text, origin)
    # cocoa writes the date after the settings, so it shows that those are whole.
    _require_sections(sections, "lookup", "bins", "cfg", "created_dttm")
    settings = _read_settings(sections)
    return _assemble(sections, settings, _read_bins(sections, settings), _read_lookup(sections))


class _TableEntry(NamedTuple):
    key: str
    value: str | list[str]
    line: int


@dataclass(frozen=True)
class _Sections:
    """A parsed file: its large tables as text with line numbers, and its other sections."""

    origin: str
    tables: dict[str, dict[str, _TableEntry]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def error(self, entry: _TableEntry, problem: str) -> TokenloomError:
        return TokenloomError(
            f"{self.origin}, line {entry.line}: this entry {problem}.",
            private=f'The entry is "{entry.key}".',
        )


def _read_sections(text: str | bytes, origin: str) -> _Sections:
    """Parse the file from YAML's stream of events.

    A loader would read the words `no` and `007` as a boolean and a number, hide a repeated word,
    forget line numbers, and hold gigabytes of nodes for a large vocabulary.
    """
    sections = _Sections(origin)
    try:
        events = yaml.parse(text, Loader=yaml.CBaseLoader)
        opening = [next(events, None) for _ in ("stream", "document", "mapping")][-1]
        if not isinstance(opening, yaml.MappingStartEvent):
            raise TokenloomError(f"{origin} is empty, or is not a saved tokenizer. {_IF_EDITED}")
        while not isinstance(key := next(events), yaml.MappingEndEvent):
            name = _scalar(origin, key)
            if name in sections.tables or name in sections.values:
                raise TokenloomError(f'{origin}, line {_line(key)}: "{name}" appears twice.')
            if name in _TABLES:
                sections.tables[name] = _read_table(sections, events)
            else:
                sections.values[name] = _read_value(origin, name, events)
            if name == "format_version":  # ours have it first, and cocoa's have none
                check_version(origin, sections.values[name], FORMAT_VERSION, "learn it again")
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise TokenloomError(
            f"{origin}, line {line}: not valid YAML: {error.problem}. {_IF_EDITED}"
        ) from error
    except yaml.YAMLError as error:
        raise TokenloomError(f"{origin} is not YAML text in UTF-8.") from error
    return sections


def _read_table(sections: _Sections, events: Iterator[yaml.Event]) -> dict[str, _TableEntry]:
    origin = sections.origin
    table: dict[str, _TableEntry] = {}
    opening = next(events)
    if isinstance(opening, yaml.ScalarEvent) and opening.value in _NULLS:
        return table
    if not isinstance(opening, yaml.MappingStartEvent):
        raise TokenloomError(f"{origin}, line {_line(opening)}: expected a mapping here.")
    while not isinstance(key := next(events), yaml.MappingEndEvent):
        value: str | list[str]
        if isinstance(event := next(events), yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(events), yaml.SequenceEndEvent):
                value.append(_scalar(origin, item))
        else:
            value = _scalar(origin, event)
        entry = _TableEntry(_scalar(origin, key), value, _line(key))
        if (first := table.setdefault(entry.key, entry)) is not entry:
            raise sections.error(entry, f"repeats that of line {first.line}")
    return table


def _read_value(origin: str, name: str, events: Iterator[yaml.Event]) -> Any:
    """Read a small section by the same rules as any settings file."""
    taken: list[yaml.Event] = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    depth = 0
    for event in events:
        taken.append(event)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _DEEPEST_SETTING:
            raise TokenloomError(
                f"{origin}, line {_line(event)}: nested more than {_DEEPEST_SETTING} levels deep."
            )
        if depth == 0:
            break
    text = yaml.emit([*taken, yaml.DocumentEndEvent(), yaml.StreamEndEvent()])
    return parse_yaml(text, f"{origin}, {name}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(origin: str, event: yaml.Event) -> str:
    if not isinstance(event, yaml.ScalarEvent):
        raise TokenloomError(f"{origin}, line {_line(event)}: expected one word or number here.")
    return event.value


def _require_sections(sections: _Sections, *names: str) -> None:
    for name in names:
        if name not in sections.tables and name not in sections.values:
            raise TokenloomError(
                f'{sections.origin} has no "{name}": it is cut short, or is not a saved tokenizer.'
            )


def _assemble(
    sections: _Sections, settings: TokenizerSettings, bins: Bins, lookup: Lookup
) -> Learned:
    created = str(sections.values["created_dttm"])
    learned = Learned(settings, bins, lookup, created, _read_notes(sections))
    check_range(learned, sections.origin)
    return _with_decoding(_with_subjects(learned, sections), sections)


def _read_settings(sections: _Sections) -> TokenizerSettings:
    saved, origin = sections.values["cfg"], f"{sections.origin}, cfg"
    if "format_version" in sections.values or not isinstance(saved, dict):
        return as_loaded(parse_settings(TokenizerSettings, saved, origin))
    # cocoa saves any key it was given, and was unfused before it had the setting.
    if foreign := [str(key) for key in saved if key not in TokenizerSettings.model_fields]:
        message = (
            f"{sections.origin}: ignored unknown keys in cfg: {', '.join(foreign)}. They have no "
            "effect here. Remove them from the file."
        )
        warnings.warn(message, TokenloomWarning, stacklevel=2)
    known = {key: saved[key] for key in saved if str(key) not in foreign}
    settings = parse_settings(TokenizerSettings, {"fused": False} | known, origin)
    labels = list(settings.spacers)
    if settings.insert_spacers and list(saved.get("spacers", labels)) != labels:
        message = (
            f"{origin}: the spacers do not rise, so cocoa gave some gaps a neighbour's label. Here "
            "each gets its own, and so not the token that a model trained on cocoa's saw. For such "
            "a model, tokenize with cocoa. Otherwise list the spacers in rising order in the file."
        )
        warnings.warn(message, TokenloomWarning, stacklevel=2)
    return settings


def _read_notes(sections: _Sections) -> NoteRange | None:
    if (saved := sections.values.get("notes")) is None:
        return None
    return parse_settings(RootModel[NoteRange], saved, f"{sections.origin}, notes").root


def _read_lookup(sections: _Sections) -> Lookup:
    entries = sections.tables["lookup"]
    by_token: dict[int, str] = {}
    for word, entry in entries.items():
        token = _whole_number(sections, entry, entry.value)
        if token in by_token:
            line = entries[by_token[token]].line
            raise sections.error(entry, f"repeats the token {token} of line {line}")
        if token >= len(entries):
            raise sections.error(entry, f"has token {token}, so the tokens from 0 have a gap")
        by_token[token] = word
    if by_token.get(0) != UNKNOWN:
        raise TokenloomError(f"{sections.origin}: lookup must give {UNKNOWN} the token 0.")
    words = tuple(by_token[token] for token in range(len(by_token)))

    counts: dict[str, int] = {}
    for word, entry in sections.tables.get("counts", {}).items():
        if word not in entries:
            raise sections.error(entry, "has a count but no token; is the file cut short?")
        if entry.value not in _NULLS:
            counts[word] = _whole_number(sections, entry, entry.value)
    return Lookup(words, tuple(counts.get(word) for word in words) if counts else None)


def _read_bins(sections: _Sections, settings: TokenizerSettings) -> Bins:
    entries = sections.tables["bins"]
    codes = sorted(entries)
    breaks = [_read_breaks(sections, entries[code]) for code in codes]
    if misfit := _find_misfit(Bins(codes, breaks), settings):
        code, problem = misfit
        raise sections.error(entries[code], problem)
    saved_counts = sections.tables.get("bin_counts")
    if saved_counts is None:
        return Bins(codes, breaks)
    for code in saved_counts.keys() - entries.keys():
        raise sections.error(saved_counts[code], "has counts but no breaks under bins")
    counts = []
    for code, code_breaks in zip(codes, breaks, strict=True):
        entry = saved_counts.get(code)
        size = len(code_breaks) + 1
        if entry is None or isinstance(entry.value, str) or len(entry.value) != size:
            raise sections.error(entries[code], "needs one count per bin under bin_counts")
        numbers = [
            WITHHELD if n in _NULLS else _whole_number(sections, entry, n) for n in entry.value
        ]
        counts.append(np.array(numbers, np.int64))
    return Bins(codes, breaks, counts)


def _find_misfit(bins: Bins, settings: TokenizerSettings) -> tuple[str, str] | None:
    """Find a code whose number of breaks the settings do not allow, and say so."""
    rules = bins_of(settings, bins.codes)
    for code, size, rule in zip(bins.codes, map(len, bins.breaks), rules, strict=True):
        most = rule - 1 if isinstance(rule, int) else len(rule)
        if size > most or (size < most and not (settings.tie_aware_bins and isinstance(rule, int))):
            return code, f"has {size} breaks, but its settings give {most + 1} bins"
    return None


def _read_breaks(sections: _Sections, entry: _TableEntry) -> NDArray[np.float32]:
    if isinstance(entry.value, str):
        raise sections.error(entry, "must have a list of breaks")
    try:
        numbers = [float(text.lower().replace(".inf", "inf")) for text in entry.value]
    except ValueError:
        raise sections.error(entry, "has a break that is not a number") from None
    with np.errstate(over="ignore"):
        breaks = np.array(numbers, np.float32)
    if np.isnan(breaks).any() or (breaks[1:] < breaks[:-1]).any():
        raise sections.error(entry, "must have breaks that rise from first to last")
    return breaks


def _with_subjects(learned: Learned, sections: _Sections) -> Learned:
    if "subjects" not in sections.tables:
        return learned
    offsets = learned.bins.offsets
    subjects = optional_counts(_split_counts(sections, "words", len(learned.lookup)))
    bins = replace(
        learned.bins,
        subjects=split_at(_split_counts(sections, "bins", int(offsets[-1])), offsets),
        code_subjects=_split_counts(sections, "codes", len(learned.bins)).tolist(),
    )
    return replace(learned, bins=bins, lookup=replace(learned.lookup, subjects=subjects))


def _split_counts(sections: _Sections, name: str, size: int) -> NDArray[np.int64]:
    entry = sections.tables["subjects"].get(name)
    if entry is None:
        raise TokenloomError(f'{sections.origin}: subjects lacks "{name}". Remove all of subjects.')
    try:
        return _parse_counts(str(entry.value), size)
    except ValueError:
        problem = f"must hold {size:,} counts; after an edit, remove all of subjects"
        raise sections.error(entry, problem) from None


def _with_decoding(learned: Learned, sections: _Sections) -> Learned:
    """Add the medians and the lengths of texts. No token rests on them, so a misfit only warns."""
    lists = {name: str(entry.value) for name, entry in sections.tables.get("decoding", {}).items()}
    bins, lookup, labels, gaps = learned.bins, learned.lookup, learned.settings.spacers, {}
    try:
        if "bin_medians" in lists:
            medians = _parse_floats(lists["bin_medians"], int(bins.offsets[-1]))
            bins = replace(bins, medians=split_at(medians, bins.offsets))
        if "spacer_medians" in lists:
            minutes = _parse_counts(lists["spacer_medians"], len(labels)).tolist()
            gaps = {label: n for label, n in zip(labels, minutes, strict=True) if n != WITHHELD}
        if "text_lengths" in lists:
            lengths = _parse_counts(lists["text_lengths"], len(lookup))
            lookup = replace(lookup, text_lengths=optional_counts(lengths))
    except ValueError:
        message = (
            f"{sections.origin}: decoding does not fit the bins, spacers and words, so to_events "
            "will use their bounds and no medians. After an edit, remove all of decoding."
        )
        warnings.warn(message, TokenloomWarning, stacklevel=2)
        return learned
    return replace(learned, bins=bins, lookup=lookup, gaps=gaps)


def _parse_floats(text: str, size: int) -> NDArray[np.float32]:
    """Read `size` numbers, with NaN for `-`, or raise ValueError."""
    texts = pa.array(text.split(), pa.string())
    if len(texts) != size:
        raise ValueError
    return np.array(pc.if_else(pc.equal(texts, NO_COUNT), "nan", texts).cast(pa.float32()))


def _parse_counts(text: str, size: int) -> NDArray[np.int64]:
    """Read `size` whole numbers, with WITHHELD for `-`, or raise ValueError."""
    counts = text.split()
    distinct = set(counts)
    if len(counts) != size or not all(map(_COUNT.fullmatch, distinct)):
        raise ValueError
    numbers = {count: WITHHELD if count == NO_COUNT else int(count) for count in distinct}
    return np.fromiter(map(numbers.__getitem__, counts), np.int64, size)


def _whole_number(sections: _Sections, entry: _TableEntry, text: object) -> int:
    if not (isinstance(text, str) and text.isdecimal() and len(text) < 19):
        raise sections.error(entry, "must have a whole number, 0 or more")
    return int(text)
