"""Writing a bundle as Parquet and JSON, and opening it again."""

import hashlib
import io
import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from os.path import normpath
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.io.publishing import Staging, finish_commit, publish
from tokenloom.io.versions import PARQUET_VERSION
from tokenloom.support.errors import TokenloomError
from tokenloom.text import stored
from tokenloom.text.bundles.bundle import PreprocessBundle, encoded_of
from tokenloom.text.bundles.levels import assemble, rebuild
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.cleaning.steps import with_breaks
from tokenloom.text.config import (
    PreprocessConfiguration,
    config_as_json,
    records,
    with_tokenizer_paths,
)
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.subwords.loading import load_tokenizer
from tokenloom.text.subwords.tokenizer import SubwordTokenizer
from tokenloom.text.utf8 import find_wide, is_ascii, space_mask
from tokenloom.text.vocabulary import Vocabulary, training_mask

VOCABULARY_SCHEMA = pa.schema(
    {"level": pa.string(), "token": pa.int32(), "piece": pa.large_string(), "count": pa.int64()}
)
EXTRAS_SCHEMA = pa.schema({"array": pa.large_binary()})
_ID = DOCUMENTS_SCHEMA.field("document_id")

_MAX_EXTRAS_DEPTH = 50


def save_bundle(bundle: PreprocessBundle, path: Path | str) -> None:
    """Write `bundle` into the folder `path`, replacing any bundle that is there."""
    folder, source = Path(path).expanduser(), encoded_of(bundle)
    _require_derivable(bundle, source)
    check_replaceable(folder)
    with publish(folder) as staging:
        staging.retire(stored.COPIES_FILE)  # of the documents that these replace
        write_parts(source.in_batches(), staging, whole=bundle)


def check_replaceable(folder: Path) -> None:
    """Refuse a folder where a user's file has one of our names, as FHIR's bundle.json may."""
    try:
        path = folder / stored.MANIFEST_FILE
        if path.exists():
            stored.check_version(path, json.loads(path.read_bytes())["format_version"])
            return
        for path in (folder / name for name in stored.PARQUET_FILES):
            if path.exists():
                stored.read_fingerprint(path)
    except (TokenloomError, ValueError, KeyError, TypeError, RecursionError):
        raise TokenloomError(
            f"{path} is not part of a bundle, and would be overwritten. Choose another folder."
        ) from None


def write_parts(
    parts: Iterable[Encoded],
    staging: Staging,
    documents_fingerprint: str | None = None,
    whole: PreprocessBundle | None = None,
    threads: int = 1,
) -> Counter[str]:
    """Stage a bundle's files, and count what they hold.

    Args:
        documents_fingerprint: That of a documents file that exists already, as in a project.
            With None, the documents are written too.
        whole: The bundle whose levels, maps and extras to record, if not the usual ones.
    """
    staging.retire(stored.EXTRAS_FILE, *map(stored.level_file, SCHEMAS))
    arrays: list[bytes] = []
    extras = _pack_extras(whole.extras if whole else None, arrays)
    counts = Counter[str]()
    with ExitStack() as files:

        def opened(name: str, schema: pa.Schema) -> stored.BundleFileWriter:
            return files.enter_context(stored.BundleFileWriter(staging.path(name), schema))

        documents = (
            None if documents_fingerprint else opened(stored.DOCUMENTS_FILE, DOCUMENTS_SCHEMA)
        )
        levels: dict[str, stored.BundleFileWriter] = {}
        with ThreadPoolExecutor(threads) as pool:
            writing: Iterable[None] = ()
            for part in parts:
                counts.update(_count_part(part))
                tables = {}
                if documents:
                    tables[documents] = with_breaks(part.documents, part.config).table
                for level, tokens in part.tokens.items():
                    table = tokens.add_column(0, _ID, part.documents.table["document_id"])
                    if level not in levels:
                        levels[level] = opened(stored.level_file(level), table.schema)
                    tables[levels[level]] = table
                list(writing)  # waits: each part is made ready while the one before it is written
                writing = pool.map(stored.BundleFileWriter.write, tables, tables.values())
            list(writing)
        vocabulary = opened(stored.VOCABULARY_FILE, VOCABULARY_SCHEMA)
        vocabulary.write(_vocabulary_table(part.vocabularies))
        written = [*levels.values(), vocabulary]
        if arrays:
            written.append(opened(stored.EXTRAS_FILE, EXTRAS_SCHEMA))
            written[-1].write(pa.table([arrays], schema=EXTRAS_SCHEMA))
        hashes = "".join(file.content_hash for file in written)
        fingerprint = hashlib.sha256(hashes.encode()).hexdigest()[:32]
        for file in written:
            file.fingerprint = fingerprint

    counts["vocabulary_size"] = len(part.vocabularies[next(iter(levels))])
    bundle = whole or assemble(part)
    path = staging.path(stored.MANIFEST_FILE)
    folder = path.parents[1].resolve()  # files are staged one folder below their target
    config = with_tokenizer_paths(part.config, partial(_relative_to, folder))
    manifest: dict[str, Any] = {
        "format_version": PARQUET_VERSION,
        "bundle": fingerprint,
        "documents": documents.content_hash if documents else documents_fingerprint,
        "documents_in_parent": bool(documents_fingerprint and part.config.subword),
        "tables": list(levels),
        "tokenizer": part.tokenizer,
        "counts": counts,
        "levels": list(bundle.levels),
        "alignments": list(bundle.alignments),
        "special_tokens": {level: v.special_tokens for level, v in part.vocabularies.items()},
        "configuration": config_as_json(config),
        "extra_arrays": len(arrays),
        "extras": extras,
    }
    path.write_text(json.dumps(manifest, indent=2) + "\n", "utf-8", newline="\n")
    return counts


def load_bundle(path: Path | str) -> PreprocessBundle:
    """Open the bundle in the folder `path`, from `save_bundle`, the command or a project."""
    folder = Path(path).expanduser()
    manifest = read_manifest(folder)
    documents = Cleaned(stored.read_table(documents_path(folder, manifest), DOCUMENTS_SCHEMA))
    tokens = {
        level: stored.read_table(folder / stored.level_file(level), SCHEMAS[level])
        for level in manifest["tables"]
    }
    arrays = []
    if manifest["extra_arrays"]:
        arrays = stored.read_table(folder / stored.EXTRAS_FILE, EXTRAS_SCHEMA)["array"].to_pylist()
    with _reporting_damage(folder / stored.MANIFEST_FILE):
        config = configuration_of(folder, manifest)
        vocabularies = read_vocabularies(folder, manifest)
        source = Encoded(config, documents, tokens, vocabularies, manifest["tokenizer"])
        bundle = rebuild(source, manifest["levels"], map(tuple, manifest["alignments"]))
        bundle.extras = _unpack_extras(manifest["extras"], arrays)
    return bundle


def read_manifest(folder: Path) -> dict[str, Any]:
    """Read `bundle.json`, and check that the files beside it come from the same run."""
    finish_commit(folder)
    path = folder / stored.MANIFEST_FILE
    if not path.is_file():
        raise TokenloomError(f"{folder} holds no saved bundle: it has no {stored.MANIFEST_FILE}.")
    with _reporting_damage(path):
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        stored.check_version(path, manifest["format_version"])
        own = [stored.level_file(level) for level in SCHEMAS if level in manifest["tables"]]
        own += [stored.VOCABULARY_FILE, *([stored.EXTRAS_FILE] if manifest["extra_arrays"] else [])]
        fingerprints = {folder / name: manifest["bundle"] for name in own}
        fingerprints[documents_path(folder, manifest)] = manifest["documents"]
    for file, fingerprint in fingerprints.items():
        if stored.read_fingerprint(file) != fingerprint:
            raise TokenloomError(
                f"{file} and {stored.MANIFEST_FILE} come from different runs. "
                "Save or build the bundle again."
            )
    return manifest


def configuration_of(folder: Path, manifest: dict[str, Any]) -> PreprocessConfiguration:
    """Rebuild the settings that a manifest records."""
    settings = dict(manifest["configuration"])
    if name := settings.pop("tokenizer_callable", None):
        settings["tokenizer_name"] = _UnsavedCallable(name)
    if unknown := sorted(settings.keys() - PreprocessConfiguration.model_fields.keys()):
        raise TokenloomError(
            f"{folder / stored.MANIFEST_FILE} has the setting {unknown[0]}, which this Tokenloom "
            "does not know. Upgrade Tokenloom, or make the bundle again."
        )
    config = PreprocessConfiguration(**settings)
    return with_tokenizer_paths(config, lambda path: Path(normpath(folder.resolve() / path)))


def own_tokenizer(
    config: PreprocessConfiguration, description: Mapping[str, Any] | None
) -> SubwordTokenizer:
    """Load the tokenizer that made a bundle's subwords. Refuse one that has changed since."""
    assert config.subword is not None
    assert description is not None
    source, remedy = config.subword.source, "Build the bundle again from its name or its files."
    if isinstance(source, str) and source.startswith("loaded "):
        raise TokenloomError(f"The bundle's tokenizer was an object, which is not saved. {remedy}")
    tokenizer = load_tokenizer(source, config.subword.format)
    if tokenizer.fingerprint != description["fingerprint"]:
        raise TokenloomError(
            f"The tokenizer {tokenizer.source} has changed since the bundle was made. {remedy}"
        )
    return tokenizer


def _count_part(part: Encoded) -> dict[str, int]:
    trained_on = int(training_mask(part.config, part.documents).sum())
    counts = {"documents": len(part), "training_documents": trained_on}
    for level in part.tokens:
        tokens = part.lists(level, "tokens").values
        counts[f"{level}s"] = len(tokens)
        if level == "subword":  # reindexing can make an added token unknown
            tokens = tokens[part.lists(level, "is_added").values == 0]
        counts[f"unknown_{level}s"] = sum(
            int(np.count_nonzero(tokens == unknown)) for unknown in _unknown_ids(part, level)
        )
    for level in ("sentence", "paragraph"):
        if "word" in part.tokens and records(part.config, level):
            counts[f"{level}s"] = len(part.lists("word", f"{level}_starts").values)
    if "subword" in part.tokens:
        counts["added_tokens"] = int(np.count_nonzero(part.lists("subword", "is_added").values))
        counts["whitespace_words"] = _whitespace_words(part.documents)
    return counts


def _whitespace_words(documents: Cleaned) -> int:
    """Count the runs between Unicode's separators, tabs, form feeds, line feeds and returns."""
    utf8 = documents.utf8
    in_word = ~space_mask(utf8) | (utf8 == 0x0B) | (utf8 - np.uint8(0x1C) < 4)
    if not is_ascii(utf8):
        next_lines = find_wide(utf8, "\x85")
        in_word[next_lines] = in_word[next_lines + 1] = True
    follows_word = np.append(False, in_word)
    follows_word[documents.byte_offsets] = False
    return int(np.count_nonzero(in_word & ~follows_word[:-1]))


def _unknown_ids(part: Encoded, level: str) -> set[int]:
    """Find the ids that mean unknown. After reindexing, the tokenizer's own is a second one."""
    vocabulary = part.vocabularies[level]
    ids = {vocabulary.special_tokens.get("unk", -1)}
    if level == "subword" and (piece := (part.tokenizer or {}).get("unknown_piece")):
        ids.add(vocabulary.token_to_id_map.get(piece, -1))
    return ids


def _relative_to(folder: Path, file: Path) -> Path:
    """Give a file's path from `folder`, so that it holds when a project moves.

    A path through the root would reveal the absolute one, so then only the name is kept.
    """
    file = file.parent.resolve() / file.name
    is_near = file.parts[:2] == folder.parts[:2]
    return Path(os.path.relpath(file, folder) if is_near else file.name)


def _require_derivable(bundle: PreprocessBundle, source: Encoded) -> None:
    """Refuse a bundle that was changed by hand: only the tables are saved, so that is lost."""
    derived = rebuild(source, bundle.levels, bundle.alignments)
    changed: list[object] = [
        n for n, own in bundle.levels.loaded.items() if derived.levels.get(n) != own
    ]
    changed += [
        p for p, own in bundle.alignments.loaded.items() if derived.alignments.get(p) != own
    ]
    if bundle.metadata != derived.metadata:
        changed.append("metadata")
    if changed:
        raise TokenloomError(
            f"The bundle cannot be saved, since {changed[0]} is not as preprocess_corpus made it. "
            "Keep your own arrays in extras."
        )


def _vocabulary_table(vocabularies: Mapping[str, Vocabulary]) -> pa.Table:
    tables = []
    for level, own in vocabularies.items():
        levels, ids = pa.repeat(level, len(own)), np.arange(len(own))
        columns = [levels, ids, own.id_to_token_strings, own.token_frequencies]
        tables.append(pa.table(columns, schema=VOCABULARY_SCHEMA))
    return pa.concat_tables(tables)


@contextmanager
def _reporting_damage(manifest: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TokenloomError(f"{manifest} is damaged. Save or build the bundle again.") from error


class _UnsavedCallable:
    """Replaces the user's tokenizer function in loaded settings, and refuses to run."""

    def __init__(self, name: str) -> None:
        self.__qualname__ = name

    def __call__(self, text: str) -> NoReturn:
        raise TokenloomError(
            f"The tokenizer {self.__qualname__} is code, which is not saved with a bundle. "
            "Pass it again as tokenizer_name."
        )


def documents_path(folder: Path, manifest: dict[str, Any]) -> Path:
    """Locate the documents. In a project, subwords share those of the word bundle above them."""
    home = folder.resolve().parent if manifest["documents_in_parent"] else folder
    return home / stored.DOCUMENTS_FILE


def read_vocabularies(folder: Path, manifest: dict[str, Any]) -> dict[str, Vocabulary]:
    table = stored.read_table(folder / stored.VOCABULARY_FILE, VOCABULARY_SCHEMA)
    vocabularies = {}
    for level, specials in manifest["special_tokens"].items():
        own = table.filter(pc.equal(table["level"], level))
        vocabularies[level] = Vocabulary(
            own["piece"].to_pylist(), own["count"].to_numpy(), specials
        )
    return vocabularies


def _pack_extras(value: Any, arrays: list[bytes], where: str = "extras", depth: int = 0) -> Any:
    """Convert the value to JSON. Its arrays are appended to `arrays`, in NumPy's own format."""
    if depth > _MAX_EXTRAS_DEPTH:
        raise TokenloomError(
            f"extras are nested deeper than the limit of {_MAX_EXTRAS_DEPTH} levels."
        )
    if isinstance(value, np.ndarray | np.generic) and _is_plain_array(value):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        arrays.append(file.getvalue())
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no NaN or infinity
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [
            _pack_extras(item, arrays, f"{where}[{n}]", depth + 1) for n, item in enumerate(value)
        ]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        items = {k: _pack_extras(v, arrays, f"{where}[{k!r}]", depth + 1) for k, v in value.items()}
        return {"mapping": items}
    raise TokenloomError(
        f"{where} is a {type(value).__name__} that cannot be saved. Use NumPy arrays without "
        "objects or masks, JSON values, and lists or mappings of them with text keys."
    )


def _unpack_extras(packed: Any, arrays: list[bytes]) -> Any:
    if isinstance(packed, list):
        return [_unpack_extras(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "mapping":
        return {key: _unpack_extras(item, arrays) for key, item in content.items()}
    if kind == "float":
        return float(content)
    array = np.load(io.BytesIO(arrays[content]), allow_pickle=False)
    return array if kind == "array" else array[()]


def _is_plain_array(value: np.ndarray | np.generic) -> bool:
    return not value.dtype.hasobject and not hasattr(value, "mask")
