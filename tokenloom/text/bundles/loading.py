"""Opening a stored bundle."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os.path import normpath
from pathlib import Path
from typing import Any, NoReturn

import pyarrow.compute as pc

from tokenloom.support.commits import finish_commit
from tokenloom.support.errors import TokenloomError
from tokenloom.text import stored
from tokenloom.text.bundles.bundle import PreprocessBundle
from tokenloom.text.bundles.extras import unpack_extras
from tokenloom.text.bundles.levels import rebuild
from tokenloom.text.bundles.saving import EXTRAS_SCHEMA, VOCABULARY_SCHEMA
from tokenloom.text.cleaned import Cleaned
from tokenloom.text.config import PreprocessConfiguration, with_tokenizer_paths
from tokenloom.text.encoded import DOCUMENTS_SCHEMA, SCHEMAS, Encoded
from tokenloom.text.vocabulary import Vocabulary


def load_bundle(path: Path | str) -> PreprocessBundle:
    """The bundle in a folder written by `save_bundle`, `tokenloom bundle` or a project."""
    folder = Path(path).expanduser()
    manifest = read_manifest(folder)
    documents = Cleaned(stored.read_table(_documents_path(folder, manifest), DOCUMENTS_SCHEMA))
    tokens = {
        level: stored.read_table(folder / stored.level_file(level), SCHEMAS[level])
        for level in manifest["tables"]
    }
    arrays = []
    if manifest["extra_arrays"]:
        arrays = stored.read_table(folder / stored.EXTRAS_FILE, EXTRAS_SCHEMA)["array"].to_pylist()
    with _trusting(folder / stored.MANIFEST_FILE):
        config, vocabularies = configuration_of(folder, manifest), _vocabularies(folder, manifest)
        source = Encoded(config, documents, tokens, vocabularies, manifest["tokenizer"])
        bundle = rebuild(source, manifest["levels"], map(tuple, manifest["alignments"]))
        bundle.extras = unpack_extras(manifest["extras"], arrays)
    return bundle


def read_manifest(folder: Path) -> dict[str, Any]:
    """The content of `bundle.json`, once the files beside it are known to be its own."""
    finish_commit(folder)
    path = folder / stored.MANIFEST_FILE
    if not path.is_file():
        raise TokenloomError(f"{folder} holds no saved bundle: it has no {stored.MANIFEST_FILE}.")
    with _trusting(path):
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        stored.check_version(path, manifest["format_version"])
        own = [stored.level_file(level) for level in SCHEMAS if level in manifest["tables"]]
        own += [stored.VOCABULARY_FILE, *([stored.EXTRAS_FILE] if manifest["extra_arrays"] else [])]
        marks = {folder / name: manifest["bundle"] for name in own}
        marks[_documents_path(folder, manifest)] = manifest["documents"]
    for file, mark in marks.items():
        if stored.read_mark(file) != mark:
            raise TokenloomError(
                f"{file} and {stored.MANIFEST_FILE} come from different runs. "
                "Save or build the bundle again."
            )
    return manifest


@contextmanager
def _trusting(manifest: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise TokenloomError(f"{manifest} is damaged. Save or build the bundle again.") from error


def configuration_of(folder: Path, manifest: dict[str, Any]) -> PreprocessConfiguration:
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


class _UnsavedCallable:
    """Stands where the user's tokenizer stood, so that the settings never pass for others."""

    def __init__(self, name: str) -> None:
        self.__qualname__ = name

    def __call__(self, text: str) -> NoReturn:
        raise TokenloomError(
            f"The tokenizer {self.__qualname__} is code, which is not saved with a bundle. "
            "Pass it again as tokenizer_name."
        )


def _documents_path(folder: Path, manifest: dict[str, Any]) -> Path:
    """In a project, the subword bundle shares the documents of the word bundle above it."""
    home = folder.resolve().parent if manifest["documents_in_parent"] else folder
    return home / stored.DOCUMENTS_FILE


def _vocabularies(folder: Path, manifest: dict[str, Any]) -> dict[str, Vocabulary]:
    table = stored.read_table(folder / stored.VOCABULARY_FILE, VOCABULARY_SCHEMA)
    vocabularies = {}
    for level, specials in manifest["special_tokens"].items():
        own = table.filter(pc.equal(table["level"], level))
        vocabularies[level] = Vocabulary(
            own["piece"].to_pylist(), own["count"].to_numpy(), specials
        )
    return vocabularies
