"""Fetching a tokenizer's files from the Hugging Face hub, or from its cache."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from urllib.parse import quote

import huggingface_hub as hf
from huggingface_hub import constants, errors
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

from tokenloom.support.errors import TokenloomError
from tokenloom.text.subword_options import BUILT_IN
from tokenloom.text.subwords.files import SETTINGS_FILES, layouts, looked_for, require_small

TIMEOUT_SECONDS = 5
_DOWNLOADING = Lock()


def main_file_of(name: str, format: str | None) -> Path:
    """Return the model's main tokenizer file in the cache, downloading its files if need be.

    `name` may end in "@" and a revision. A cached copy always wins, so ids stay the same.
    """
    try:
        validate_repo_id(_parts(name)[0])
        return _cached(name, format) or _download(name, format)
    except TokenloomError:
        raise
    except Exception as error:
        raise TokenloomError(f"{_cause(name, error)} {_local_hint(name)}") from error


def _parts(name: str) -> tuple[str, str]:
    """Split "org/model@v1" into the repository and its revision, which is "main" by default."""
    repository, at, revision = name.partition("@")
    if at and not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", revision):
        raise TokenloomError(
            f'"{name}" needs a commit, tag or branch after the "@", as in "{repository}@main".'
        )
    return repository, revision or "main"


def _cached(name: str, format: str | None) -> Path | None:
    # Another program may have cached only some of a model's files, which could give other ids.
    # So only tokenizer.json is trusted alone, and other files if our own download completed.
    wanted = ["tokenizer.json"] if format in (None, "hf_tokenizer_json") else []
    if (file_list := _file_list(name, format)).is_file():
        wanted = file_list.read_text("utf-8").split()
    repository, revision = _parts(name)
    found = [hf.try_to_load_from_cache(repository, file, revision=revision) for file in wanted]
    paths = [Path(each) for each in found if isinstance(each, str)]
    return paths[0] if paths and len(paths) == len(wanted) else None


def _download(name: str, format: str | None) -> Path:
    repository, revision = _parts(name)
    with _DOWNLOADING, _without_telemetry():
        present = (each for each in layouts(format) if all(_has(name, file) for file in each))
        if not (files := list(next(present, ()))):
            raise TokenloomError(
                f'The Hugging Face hub has no model "{name}" with any of these files: '
                f"{looked_for(format)}. Check the name. {_local_hint(name)}"
            )
        if files != ["tokenizer.json"]:
            files += [file for file in SETTINGS_FILES if _has(name, file)]
        paths = [Path(hf.hf_hub_download(repository, file, revision=revision)) for file in files]
    with suppress(OSError):  # Without it, the hub is only asked again.
        file_list = _file_list(name, format)
        file_list.parent.mkdir(parents=True, exist_ok=True)
        draft = file_list.with_suffix(".part")
        draft.write_text("\n".join(files), "utf-8")
        draft.replace(file_list)
    return paths[0]


def _file_list(name: str, format: str | None) -> Path:
    """Locate our list of the files that a completed download fetched."""
    return Path(constants.HF_ASSETS_CACHE, "tokenloom", quote(name), f"{format or 'any'}-v1.txt")


def _has(name: str, file: str) -> bool:
    """Ask once whether the model has the file. A download would retry for minutes if offline."""
    repository, revision = _parts(name)
    url = hf.hf_hub_url(repository, file, revision=revision)
    try:
        found = hf.get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise
    except errors.HfHubHTTPError as error:
        if error.response.status_code == 404:
            return False
        raise
    require_small(f"{name}/{file}", found.size or 0)
    return True


@contextmanager
def _without_telemetry() -> Iterator[None]:
    # The library has no such option for one call, so its switch is set and then put back. Hold
    # _DOWNLOADING, or two threads could leave it set.
    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


def _cause(name: str, error: Exception) -> str:
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.HFValidationError):
        return f'"{name}" is not a model name, which looks like "google-bert/bert-base-cased".'
    if isinstance(error, errors.RevisionNotFoundError):
        return '"{}" has no revision "{}". Give a commit, tag or branch.'.format(*_parts(name))
    if isinstance(error, errors.GatedRepoError):
        return f'"{name}" is a gated model. Accept its terms on Hugging Face, and set HF_TOKEN.'
    if status in (401, 403, 404):
        return (
            f'The Hugging Face hub has no model "{name}" that you may read (HTTP {status}). '
            "Check the name, and set HF_TOKEN if it is private."
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return f'"{name}" is not in the Hugging Face cache, and HF_HUB_OFFLINE forbids a download.'
    if isinstance(error, OSError) and error.filename:
        return f"The Hugging Face cache cannot be used: {error}. Set HF_HOME to another folder."
    return (
        f"The Hugging Face hub cannot be reached "
        f'({f"HTTP {status}" if status else type(error).__name__}), and "{name}" is not in its '
        "cache. Check the network, or copy the tokenizer's files here."
    )


def _local_hint(name: str) -> str:
    return f'For a local folder, write "./{name}". Built in: {", ".join(BUILT_IN)}.'
