"""Stripping HTML and Markdown.

Parsers for these do not say where in the source each character was, and they read `<b and c>` as
a tag. Each pattern here gives up at the next place where it could start again, so it is linear.
Repeated groups are bounded, because the engine takes memory for every turn.
"""

import html
from html.entities import html5

import numpy as np
import regex

from tokenloom.support.arrays import Mask
from tokenloom.text.cleaning.draft import Draft

_BLOCKS = regex.compile(
    "address|article|aside|blockquote|body|caption|center|details|dialog|div|dl|fieldset|"
    "figcaption|figure|footer|form|h[1-6]|head|header|hr|legend|main|nav|ol|p|pre|section|"
    "summary|table|title|ul"
)
_CELLS = {"td", "th", "option", "img", "input", "button"}
# Any other bare word after a "<" is more likely prose than an attribute.
_FLAGS = (
    "allowfullscreen|alt|async|autofocus|autoplay|border|checked|compact|contenteditable|controls|"
    "crossorigin|default|defer|disabled|download|hidden|inert|ismap|itemscope|loop|multiple|muted|"
    "nomodule|noshade|novalidate|nowrap|open|playsinline|readonly|required|reversed|selected|"
    r"data-[\w-]++"
)
_HTML = regex.compile(
    rf"""<(?:
      !-- (?>.*?(?=<!--|-->)) -->
    | (?:!doctype|\?xml|!\[(?:end)?if) [^<>]*+ >
    | (?P<code>script|style)\b [^<>]*+ > (?>.*?(?=</?(?P=code)\b)) </(?P=code)\s*+>
    | (?P<closing>/)? (?P<name> (?P<line>br|li|tr|dt|dd)(?=[\s/>]) | [a-z][a-z0-9:-]*+ )
      (?:\s++(?: [\w:@.-]++ \s*+=\s*+ (?:"[^"]*+"|'[^']*+'|[^\s"'<>]++) | {_FLAGS} )){{0,256}}+
      \s*+ /?> (?(line)\s*+)
    )""",
    regex.X | regex.I | regex.S,
)
_ENTITY = regex.compile(r"&(?:#[0-9]{1,8}|#[xX][0-9a-fA-F]{1,8}|(?P<name>[A-Za-z0-9]{2,32}));")

# In these, the group "mark" is deleted and the group "literal" is safe from later patterns.
_CODE = regex.compile(
    r"""(?P<mark>^[ ]{0,3}(?P<fence>`{3,16}+|~{3,16}+)[^\n`]*+\n) (?P<code>.*?)
        (?: (?P<mark>^[ ]{0,3}(?P=fence)[`~]*+[ \t]*+(?=\r?$)) | \Z )
    | (?P<mark>\\)(?P<literal>[!-/:-@\[-`{-~])
    | (?<!`)(?P<mark>(?P<ticks>`{1,3}+)) (?P<code>[^`\n]++) (?P<mark>(?P=ticks))(?!`)""",
    regex.X | regex.M | regex.S,
)
_LINE_MARKS = regex.compile(
    r"""^(?P<mark>
      [ ]{0,3}(?P<rule>[-*_=])[ ]?(?P=rule)[ ]?(?P=rule)[-*_= ]*+(?=\r?$)
    | [ ]{0,3}\[[^\[\]\n]++\]:[ \t]*+<?(?:https?://|[/\#])[^\r\n]*+
    | (?:[ \t]*+(?:>++|[-*+]|\#{1,6})(?:[ \t]|(?<=>)(?=\r?$))){1,16}+
    )""",
    regex.X | regex.M,
)
_LINK = regex.compile(
    r"""(?P<mark>!?\[) [^\[\]\n]*+ (?P<mark>\]\( (?:[^()\n]++|\([^()\n]*+\)){0,256}+ \))
    | (?P<mark><) (?P<literal>https?://[^\s<>]++ | [^\s<>@]++@[^\s<>]++) (?P<mark>>)""",
    regex.X,
)
_EMPHASIS = regex.compile(
    "|".join(
        rf"(?<![\w{sign}])(?P<mark>(?P<run>{sign}{{{least},3}}+))(?=\S)(?:{inner}){{1,256}}+"
        rf"(?<=\S)(?P<mark>(?P=run))(?![\w{sign}])"
        for sign, least, inner in (
            (r"\*", 1, r"[^*\n]++"),
            ("_", 1, r"[^_\n]++|(?<=[^\W_])_(?=[^\W_])"),
            ("~", 2, r"[^~\n]++"),
        )
    )
)
_NESTING = 3


def strip_tags(draft: Draft) -> Draft:
    found = draft.matches(_HTML, "<")
    return draft.changed((at + tag.start(), at + tag.end(), _spacing(tag)) for at, tag in found)


def _spacing(tag: regex.Match[str]) -> str:
    name = (tag["name"] or "").lower()
    if tag["line"]:
        return " " if tag["closing"] else "\n"
    if _BLOCKS.fullmatch(name):
        return "\n\n"
    return " " if name in _CELLS else ""


def decode_entities(draft: Draft) -> Draft:
    return draft.changed(
        (offset + entity.start(), offset + entity.end(), html.unescape(entity[0]))
        for offset, entity in draft.matches(_ENTITY, "&")
        if not entity["name"] or f"{entity['name']};" in html5
    )


def strip_markdown(draft: Draft, preserve_code: bool) -> Draft:
    dropped, hidden = np.zeros((2, len(draft)), bool)

    def take(pattern: regex.Pattern[str], cues: str) -> bool:
        groups: dict[str, list[tuple[int, int]]] = {
            name: [] for name in ("mark", "literal", "code") if name in pattern.groupindex
        }
        for at, match in draft.matches(pattern, cues, hidden):
            for name, spans in groups.items():
                spans += [(at + start, at + end) for start, end in match.spans(name)]
        for name, spans in groups.items():
            found: Mask = draft.covered(spans)
            hidden[found] = True
            if name == "mark" or (name == "code" and not preserve_code):
                dropped[found] = True
        return bool(groups["mark"])

    take(_CODE, "`~\\")
    take(_LINE_MARKS, "-*_=[>+#")
    # The innermost marks are found first. Once they are hidden, those around them match.
    for pattern, cues in ((_LINK, "[<"), (_EMPHASIS, "*_~")):
        for _ in range(_NESTING):
            if not take(pattern, cues):
                break
    return draft.without(dropped)
