"""The files of a transfer report."""

import json
from pathlib import Path
from typing import Any

from tokenloom.support.versions import check_version

FORMAT_VERSION = 1
JSON_FILE = "transfer_report.json"
HTML_FILE = "transfer_report.html"
CODES_FILE = "transfer_codes.parquet"
DRAFT_FILE = "code_map_draft.csv"


def read_transfer_report(folder: Path) -> dict[str, Any]:
    path = folder / JSON_FILE
    report: dict[str, Any] = json.loads(path.read_bytes())
    check_version(path, report.get("format_version"), FORMAT_VERSION, "make the report again")
    return report
