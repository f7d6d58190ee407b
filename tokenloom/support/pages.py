"""Rendering of every HTML page that we write, from Jinja2 templates.

A page is one file. Its style sheet and scripts are inlined, and its content security policy lets
the browser load nothing and run only those scripts. Templates escape every value.
"""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tokenloom.support.notices import plural

_PACKAGE = Path(__file__).parents[1]


def render(template: str, title: str, scripts: Sequence[str] = (), **values: object) -> str:
    """Fill in a template that extends support/templates/base.html.

    `template` and `scripts` are paths from the top of the package. Scripts are not templates, so
    no data can get into them: they read what they need from the page.
    """
    script = "\n".join(map(_read, ["support/templates/search.js", *scripts]))
    return (
        _environment()
        .get_template(template)
        .render(
            values,
            title=title,
            style=Markup(_read("support/templates/pages.css")),
            script=Markup(script),
            script_hash=Markup(b64encode(sha256(script.encode()).digest()).decode()),
        )
    )


def _read(name: str) -> str:
    return (_PACKAGE / name).read_text("utf-8")


def _number(value: float, spec: str = ",") -> str:
    return format(value, spec)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_PACKAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plural": plural, "number": _number}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment
