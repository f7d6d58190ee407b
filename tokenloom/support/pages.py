"""The frame of every HTML page that we write. A page runs no script and loads no other file."""

from html import escape

_STYLE = """
body{font:15px/1.45 system-ui,sans-serif;color:#1c2430;background:#fff;max-width:1120px;
margin:2em auto;padding:0 1em}h1{font-size:1.6em}h2{font-size:1.2em;margin:1.8em 0 .4em}
table{border-collapse:collapse}th,td{padding:.3em 1.2em .3em 0;text-align:left;vertical-align:top;
border-bottom:1px solid #dde2e8}.n{text-align:right;font-variant-numeric:tabular-nums;
white-space:nowrap}code{font-size:.88em;white-space:pre-wrap}code,h1{overflow-wrap:anywhere}
small,.note{color:#566171}
"""


def page(title: str, body: str, style: str) -> str:
    """Make a whole HTML document. `title` is text, `body` is HTML and `style` is extra CSS."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width,initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style>\n"
        f"<h1>{escape(title)}</h1>\n{body}</html>\n"
    )
