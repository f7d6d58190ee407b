"""Writing a bundle as Parquet and JSON, from memory or from a stream of parts."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokenloom.support.errors import TokenloomError
from tokenloom.support.publishing import Staging, publish
from tokenloom.text import stored
from tokenloom.text.bundles.bundle import PreprocessBundle, source_of
from tokenloom.text.bundles.extras import pack_extras
from tokenloom.text.bundles.lazy_mapping import made
from tokenloom.text.bundles.levels import assemble, rebuild
from tokenloom.text.bundles.totals import count_part
from tokenloom.text.config import config_as_json, with_tokenizer_paths
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.passes.batch_cleaning import with_breaks
from tokenloom.text.vocabulary import Vocabulary

VOCABULARY_SCHEMA = pa.schema(
    {"level": pa.string(), "token": pa.int32(), "piece": pa.large_string(), "count": pa.int64()}
)
EXTRAS_SCHEMA = pa.schema({"array": pa.large_binary()})
_ID = DOCUMENTS_SCHEMA.field("document_id")


def save_bundle(bundle: PreprocessBundle, path: Path | str) -> None:
    """Write the bundle into a folder, in place of any bundle that is there."""
    folder, source = Path(path).expanduser(), source_of(bundle)
    _require_derivable(bundle, source)
    check_replaceable(folder)
    with publish(folder) as staging:
        write_parts(source.in_batches(), staging, None, bundle)


def check_replaceable(folder: Path) -> None:
    """A user's file may have one of our names: bundle.json is common among FHIR exports."""
    names = [stored.DOCUMENTS_FILE, stored.VOCABULARY_FILE, stored.EXTRAS_FILE]
    names += map(stored.level_file, SCHEMAS)
    try:
        path = folder / stored.MANIFEST_FILE
        if path.exists():
            stored.check_version(path, json.loads(path.read_bytes())["format_version"])
            return
        for path in (folder / name for name in names):
            if path.exists():
                stored.read_mark(path)
    except (TokenloomError, ValueError, KeyError, TypeError, RecursionError):
        raise TokenloomError(
            f"{path} is not part of a bundle, and would be overwritten. Choose another folder."
        ) from None


def write_parts(
    parts: Iterable[Encoded],
    staging: Staging,
    documents_mark: str | None,
    whole: PreprocessBundle | None = None,
    threads: int = 1,
) -> Counter[str]:
    """Stage a bundle's files, and count what they hold.

    `documents_mark` is that of a documents file that is in place already. `whole` gives the
    levels, maps and extras where they are not the usual ones.
    """
    staging.retire(stored.EXTRAS_FILE, *map(stored.level_file, SCHEMAS))
    arrays: list[bytes] = []
    extras = pack_extras(whole.extras if whole else None, arrays)
    counts = Counter[str]()
    with ExitStack() as files:

        def opened(name: str, schema: pa.Schema) -> stored.MarkedWriter:
            return files.enter_context(stored.MarkedWriter(staging.path(name), schema))

        documents = None if documents_mark else opened(stored.DOCUMENTS_FILE, DOCUMENTS_SCHEMA)
        levels: dict[str, stored.MarkedWriter] = {}
        with ThreadPoolExecutor(threads) as pool:
            writing: list[Future[None]] = []
            for part in parts:
                counts.update(count_part(part))
                tables = {}
                if documents:
                    tables[documents] = with_breaks(part.documents, part.config).table
                ids = part.documents.table["document_id"]
                for level, table in part.tokens.items():
                    if level not in levels:
                        levels[level] = opened(
                            stored.level_file(level), table.schema.insert(0, _ID)
                        )
                    tables[levels[level]] = table.add_column(0, _ID, ids)
                # Each part is made ready while the one before it is written.
                _finish(writing)
                writing = [pool.submit(file.write, table) for file, table in tables.items()]
            _finish(writing)
        vocabulary = opened(stored.VOCABULARY_FILE, VOCABULARY_SCHEMA)
        vocabulary.write(_vocabulary_table(part.vocabularies))
        marked = [*levels.values(), vocabulary]
        if arrays:
            marked.append(opened(stored.EXTRAS_FILE, EXTRAS_SCHEMA))
            marked[-1].write(pa.table([arrays], schema=EXTRAS_SCHEMA))
        hashes = "".join(file.content_hash for file in marked)
        mark = hashlib.sha256(hashes.encode()).hexdigest()[:32]
        for file in marked:
            file.mark = mark

    counts["vocabulary_size"] = len(part.vocabularies[next(iter(levels))])
    shape = whole or assemble(part)
    path = staging.path(stored.MANIFEST_FILE)
    folder = path.parents[1].resolve()  # files are staged one folder below their place
    config = with_tokenizer_paths(part.config, partial(_seen_from, folder))
    manifest: dict[str, Any] = {
        "format_version": stored.FORMAT_VERSION,
        "bundle": mark,
        "documents": documents.content_hash if documents else documents_mark,
        "documents_in_parent": bool(documents_mark and part.config.subword),
        "tables": list(levels),
        "tokenizer": part.tokenizer,
        "counts": counts,
        "levels": list(shape.levels),
        "alignments": list(shape.alignments),
        "special_tokens": {level: v.special_tokens for level, v in part.vocabularies.items()},
        "configuration": config_as_json(config),
        "extra_arrays": len(arrays),
        "extras": extras,
    }
    path.write_text(json.dumps(manifest, indent=2) + "\n", "utf-8", newline="\n")
    return counts


def _seen_from(folder: Path, file: Path) -> Path:
    """A relative path holds when a project moves. One through the root would spell the absolute."""
    file = file.parent.resolve() / file.name
    is_near = file.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(file, folder) if is_near else file.name)


def _finish(writing: Iterable[Future[None]]) -> None:
    for each in writing:
        each.result()


def _require_derivable(bundle: PreprocessBundle, source: Encoded) -> None:
    """Only the tables are stored, so anything put in their place by hand would be lost."""
    derived = rebuild(source, bundle.levels, bundle.alignments)
    changed: list[object] = [
        n for n, own in made(bundle.levels).items() if derived.levels.get(n) != own
    ]
    changed += [p for p, own in made(bundle.alignments).items() if derived.alignments.get(p) != own]
    if bundle.metadata != derived.metadata:
        changed.append("metadata")
    if changed:
        raise TokenloomError(
            f"The bundle cannot be saved, since {changed[0]} is not as preprocess_corpus made it. "
            "Keep your own arrays in extras."
        )


def _vocabulary_table(vocabularies: Mapping[str, Vocabulary]) -> pa.Table:
    tables = [
        pa.table(
            [
                pa.repeat(level, len(v)),
                np.arange(len(v)),
                v.id_to_token_strings,
                v.token_frequencies,
            ],
            schema=VOCABULARY_SCHEMA,
        )
        for level, v in vocabularies.items()
    ]
    return pa.concat_tables(tables)
