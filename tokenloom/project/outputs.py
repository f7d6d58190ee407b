"""Reading a project's stored outputs: which can be trusted, and the DuckDB views over those.

An output that is merely old can be read. One that is damaged, or that was made with another
lookup than the stored one, cannot. Nothing here needs a step or a config, so it starts quickly.
"""

import json
import warnings
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock

from tokenloom.io.publishing import clear_staging, hash_file, publish
from tokenloom.io.versions import check_version
from tokenloom.project.file.outline import Outline
from tokenloom.project.manifest import NOT_BUILT, FileHashes, fingerprint, read_manifest
from tokenloom.project.stage import Output, PartitionKey, Stage
from tokenloom.project.stages import STAGES
from tokenloom.support.errors import TokenloomError, TokenloomWarning
from tokenloom.views.catalog import Outputs
from tokenloom.views.event_views import has_kept_lookup, keep_lookups
from tokenloom.views.query import create_database, database_statements

WAREHOUSE_FILE = "tokenloom.duckdb"
RECORD_FILE = ".warehouse.json"
FORMAT_VERSION = 1

_VERSION_MACRO = f"CREATE MACRO tokenloom_format_version() AS {FORMAT_VERSION}"


def readable_folder(output: Output, hashes: FileHashes) -> Path:
    """The output's folder. It raises, with the reasons, if the output cannot be trusted."""
    if reasons := _Readability(hashes).why_not(output):
        raise TokenloomError(_refusal(output, reasons))
    return output.folder


def viewed(outline: Outline) -> Outputs:
    """The outputs that the views may read, with a warning for each that is left out."""
    outputs = _viewable(outline)
    for reason in outputs.left_out:
        warnings.warn(reason, TokenloomWarning, stacklevel=3)
    return outputs


def write_warehouse(outline: Outline) -> Path:
    """Write the project's views to a file that any DuckDB client opens, and give its path.

    A new file is swapped in, and only if the views have changed. The old one, which a client may
    have locked, is never opened as a database.
    """
    path = outline.output / WAREHOUSE_FILE
    try:
        outline.output.mkdir(parents=True, exist_ok=True)
        # Outputs are listed under the lock, so the last of two writers has the latest list.
        with FileLock(outline.output / ".warehouse.lock"):
            clear_staging(outline.output)  # such as the rows that a killed query spilled
            outputs = _viewable(outline)
            keep_lookups(outputs)
            statements = [*database_statements(outputs), _VERSION_MACRO]
            if not _is_current(path, statements):
                _swap_in(path, statements)
    except (OSError, RuntimeError, duckdb.Error) as error:
        # DuckDB catches Ctrl-C, and raises an ordinary error in its place.
        if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
            raise KeyboardInterrupt from error
        cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
        raise TokenloomError(
            f"{path} cannot be written: {cause}. Check its permissions and the free space, "
            "close any program that holds it, and run again."
        ) from error
    return path


class _Readability:
    """One look at the stored outputs. Each is checked once, however many are read with it."""

    def __init__(self, hashes: FileHashes) -> None:
        self._hashes = hashes
        self._manifest = cache(read_manifest)
        self.why_not = cache(self._why_not)

    def _why_not(self, output: Output) -> list[str]:
        manifest = self._manifest(output.manifest_path)
        if manifest is None:
            return [NOT_BUILT]
        reasons = manifest.damage(output.folder, self._hashes)
        for needed in manifest.read_with:
            partner = Output(STAGES[needed.step], needed.partition, output.root)
            theirs = self._manifest(partner.manifest_path)
            if theirs is None or theirs.fingerprint != manifest.inputs.get(partner.label):
                reasons.append(f"it was made with another {partner.label} than the stored one")
            elif self.why_not(partner):
                reasons.append(f"it needs {partner.label}, which cannot be read")
        return reasons


def _refusal(output: Output, reasons: list[str]) -> str:
    return f"{output.label} cannot be read: {'; '.join(reasons)}. Use `tokenloom run` to build it."


def _viewable(outline: Outline) -> Outputs:
    """List each partition under its stage's `views`, unless one of its outputs would mislead."""
    hashes = FileHashes(outline.folder)
    look = _Readability(hashes)
    fit: dict[str, dict[Any, bool]] = defaultdict(dict)
    superseded, left_out = [], []
    for stage in STAGES.values():
        for key in stage.keys(outline) if stage.views else ():
            output, entry = Output(stage, key.name, outline.output), _view_entry(stage, key)
            reasons = look.why_not(output) if output.manifest_path.exists() else []
            listed = fit[str(stage.views)]
            listed[entry] = listed.get(entry, True) and not reasons
            if not reasons:
                continue
            views = "the views."
            if stage.views == "pairs" and _still_decodes(output, hashes):
                superseded.append(entry)
                views = "the views, but for `tokens`, which shows it with its earlier lookup."
            # Outputs that share a folder leave together, except reports and those of a corpus.
            whole = output.label if key.corpus or stage.views == "reports" else output.folder
            left_out.append(f"{whole} is left out of {views} {_refusal(output, reasons)}")
    lists = {
        stage.views: [entry for entry, is_fit in fit[stage.views].items() if is_fit]
        for stage in STAGES.values()
        if stage.views
    }
    return Outputs(root=outline.output, superseded=superseded, left_out=left_out, **lists)


def _view_entry(stage: Stage, key: PartitionKey) -> Any:
    """A partition as `Outputs` lists it: one name, or a tuple of several."""
    names = tuple(filter(None, (key.task, key.dataset, key.tokenizer, key.corpus, stage.level)))
    return names if len(names) > 1 else names[0]


def _still_decodes(timelines: Output, hashes: FileHashes) -> bool:
    manifest = read_manifest(timelines.manifest_path)
    is_whole = manifest is not None and not manifest.damage(timelines.folder, hashes)
    return is_whole and has_kept_lookup(timelines.folder)


def _is_current(path: Path, statements: list[str]) -> bool:
    try:
        record = json.loads(path.with_name(RECORD_FILE).read_bytes())
        version = record["format_version"]
    except (OSError, ValueError, LookupError, TypeError):
        return False
    check_version(path, version, FORMAT_VERSION, "choose another output folder")
    return path.is_file() and record == json.loads(_record(path, statements))


def _swap_in(path: Path, statements: list[str]) -> None:
    with publish(path.parent) as staging:
        create_database(staging.path(path.name), statements)
        staging.path(RECORD_FILE).write_bytes(_record(staging.path(path.name), statements))
        # A client's log of changes to the old file would be replayed onto the new one.
        path.with_name(f"{path.name}.wal").unlink(missing_ok=True)


def _record(path: Path, statements: list[str]) -> bytes:
    record = {
        "format_version": FORMAT_VERSION,
        "views": fingerprint(statements),
        "sha256": hash_file(path),
    }
    return json.dumps(record).encode()
