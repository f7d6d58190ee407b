"""The tables of docs/reference/settings.md. To write them anew: python -m tests.docs.settings_page

A table follows a comment such as `<!-- settings: compute -->`, and has a row for each key of that
section of the project file's schema. Words after the section choose some of its keys, in order.
A row that an earlier table has is left out, since several sections share keys.
"""

import json
import re

from tests.docs.pages import DOCS
from tokenloom.project.file.schema import forms, keys_below
from tokenloom.project.state import SCHEMA

PAGE = DOCS / "reference" / "settings.md"
TABLE = re.compile(r"^(<!-- settings:(.*) -->\n)(?:\|.*\n)*", re.MULTILINE)


def filled(page):
    schema, shown = json.loads(SCHEMA.read_bytes()), set()

    def table(found):
        path, *chosen = found[2].split()
        section = schema
        for key in filter(None, path.split(".")):
            section = keys_below(section)[key]
        all_rows = rows(section)
        new = [all_rows[key] for key in chosen or all_rows if all_rows[key] not in shown]
        shown.update(new)
        return "".join([found[1], "| key | default | meaning |\n| --- | --- | --- |\n", *new])

    return TABLE.sub(table, page)


def rows(section):
    """The table row of each key of a section of the schema."""
    required = {key for node in forms(section) for key in node.get("required", ())}
    return {
        key: f"| `{key}` | {_default(node, key in required)} | {_meaning(node)} |\n"
        for key, node in keys_below(section).items()
    }


def _default(node, required):
    if required:
        return "required"
    value = node.get("default")
    # A section's default is that of its keys, which have a table of their own.
    return "" if value in (None, "", [], {}) or keys_below(node) else _spelled(value)


def _spelled(value):
    if isinstance(value, dict):
        return ", ".join(f"`{key}: {item}`" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_spelled, value))
    return f"`{value}`" if isinstance(value, str) else json.dumps(value)


def _meaning(node):
    choices = [choice for option in forms(node) for choice in option.get("enum", ())]
    if not choices or all(f"`{choice}`" in node["description"] for choice in choices):
        return node["description"]
    return f"{node['description']} Give {_spelled(choices[:-1])} or {_spelled(choices[-1])}."


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8", newline="\n")
