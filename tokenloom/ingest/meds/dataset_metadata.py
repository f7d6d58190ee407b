"""What `metadata/dataset.json` says of a dataset, such as its name and licence.

Import keeps it in the footer of `meds.parquet`, so that it goes wherever the events go, and is
never left behind to describe other events.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenloom.collated.dataset import SOURCE_KEY
from tokenloom.ingest.meds import layout
from tokenloom.support.errors import TokenloomError

# The standard's other keys describe one conversion and its columns, and would not stay true.
_KEPT = ("dataset_name", "dataset_version", "license", "location_uri", "description_uri")


def read_metadata(folder: Path) -> dict[str, Any]:
    """The content of a MEDS folder's `dataset.json`. Empty if there is none."""
    path = folder / layout.DATASET
    return _parse(path.read_bytes(), path) if path.is_file() else {}


def declared_modifiers(metadata: Mapping[str, Any]) -> list[str]:
    names = metadata.get("code_modifier_columns")
    return [str(name) for name in names] if isinstance(names, list) else []


def to_footer(metadata: Mapping[str, Any]) -> dict[str, str]:
    kept = _kept(metadata)
    return {SOURCE_KEY: json.dumps(kept)} if kept else {}


def from_footer(path: Path, footer: Mapping[bytes, bytes]) -> dict[str, str]:
    return _kept(_parse(footer.get(SOURCE_KEY.encode(), b"{}"), path))


def _kept(metadata: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(metadata[key]) for key in _KEPT if metadata.get(key) is not None}


def _parse(text: bytes, path: Path) -> dict[str, Any]:
    try:
        # A version written without quotes keeps its spelling: 3.10 is not 3.1.
        content = json.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise TokenloomError(
            f"{path} is not valid JSON ({error}). Mend or copy it again."
        ) from None
    return content if isinstance(content, dict) else {}
