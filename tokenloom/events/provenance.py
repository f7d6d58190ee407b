"""Recording in a folder's timelines what they were made from, and checking it later.

The hashes go in the Parquet footer, since a folder has no manifests, as a project has, and file
times do not survive a copy.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.events.code_maps.rules import CodeMap
from tokenloom.events.stored import TOKENIZER_KEY, Footer
from tokenloom.io.collated import TRAINING_SPLIT, Collated, read_splits
from tokenloom.io.parquet_input import reading
from tokenloom.support.errors import TokenloomError
from tokenloom.support.notices import Notice

EVENTS_KEY = "tokenloom.events"
CODE_MAP_KEY = "tokenloom.code_map"
TRAINING_KEY = "tokenloom.training_subjects"

_CHUNK_BYTES = 4 << 20


@contextmanager
def recording_sources(
    dataset: Collated, code_map: CodeMap | None, learns: bool
) -> Iterator[Callable[[], Footer]]:
    """Hash the sources in a thread while the block runs. Give a call that awaits the footer."""
    unwanted = threading.Event()

    def work() -> Footer:
        found = {EVENTS_KEY: _file_digest(dataset.events, unwanted.is_set)}
        if code_map:
            found[CODE_MAP_KEY] = _map_digest(code_map)
        if learns:
            found[TRAINING_KEY] = _training_digest(dataset.splits)
        return found

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(work).result
        finally:
            unwanted.set()


def changes_since(footer: Footer, dataset: Collated) -> list[Notice]:
    """Warn where the dataset differs from the one behind the timelines with this footer."""
    return _changed_events(footer, dataset.events) + _changed_training(footer, dataset.splits)


def require_same_events(
    timelines: Path, footer: Footer, dataset: Collated, code_map: CodeMap | None
) -> list[Notice]:
    """Refuse events or a code map other than those that the timelines were made from."""
    if EVENTS_KEY not in footer:
        message = (
            f"{timelines} was not made in a folder, so it does not record its events or code map. "
            "To be sure that they are these, run `tokenloom tokenize -t` here."
        )
        return [Notice("unrecorded_events", 1, message)]
    if (recorded := footer.get(CODE_MAP_KEY)) != (code_map and _map_digest(code_map)):
        if code_map is None:
            cause = "a code map. Give the same one with --code-map"
        elif recorded is None:
            cause = f"no code map. Leave out --code-map, or tokenize again with {code_map.path}"
        else:
            cause = f"other rules than {code_map.path} has. Give that map, or tokenize again"
        raise TokenloomError(f"{timelines} was made with {cause}.")
    if changed := _changed_events(footer, dataset.events):
        raise TokenloomError(changed[0].message)
    return _changed_training(footer, dataset.splits)


def _changed_events(footer: Footer, events: Path) -> list[Notice]:
    if (
        EVENTS_KEY not in footer
        or not events.exists()
        or footer[EVENTS_KEY] == _file_digest(events)
    ):
        return []
    message = f"{events} has changed since the timelines were made. Tokenize again."
    return [Notice("changed_events", 1, message)]


def _changed_training(footer: Footer, splits: Path) -> list[Notice]:
    if TRAINING_KEY not in footer or footer[TRAINING_KEY] == _training_digest(splits):
        return []
    message = (
        f"{splits} has other training subjects than the tokenizer learned from, so it may have "
        "seen some that are now held out. Tokenize again."
    )
    return [Notice("changed_training_subjects", 1, message)]


def _file_digest(path: Path, is_unwanted: Callable[[], bool] = lambda: False) -> str:
    digest = hashlib.sha256()
    with reading(path), path.open("rb") as file:
        while not is_unwanted() and (chunk := file.read(_CHUNK_BYTES)):
            digest.update(chunk)
    return digest.hexdigest()


def _map_digest(code_map: CodeMap) -> str:
    """Hash what the rules do. Their order, their reasons and the file's form do not count."""
    rules = [(r.code, r.new_code, r.scale + 0.0, r.offset + 0.0) for r in code_map.rules]
    return _digest(sorted(rules))


def _training_digest(splits: Path) -> str:
    table = read_splits(splits, others=False)
    ids = table["subject_id"].filter(pc.equal(table["split"], TRAINING_SPLIT))
    return _digest(ids.cast(pa.string()).sort().to_pylist())


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def same_timelines(one: Footer, other: Footer) -> bool:
    """Whether two footers name the same tokenizer, events and code map."""
    return all(one.get(key) == other.get(key) for key in (TOKENIZER_KEY, EVENTS_KEY, CODE_MAP_KEY))
