"""The cleaning steps that search for patterns: HTML, Markdown, emoji, numbers and addresses.

A sentinel is a placeholder such as <URL>. Once it is in the text, no later step changes it.
"""

import html
from collections.abc import Iterator
from functools import lru_cache
from html.entities import html5

import numpy as np
import regex

from tokenloom.support.arrays import Mask
from tokenloom.text.cleaning.draft import Change, Draft
from tokenloom.text.config import MASKED_NAME, PreprocessConfiguration, sentinels_of

# HTML and Markdown parsers do not say where in the source each character was, and they read
# `<b and c>` as a tag. Each pattern here gives up wherever it could start again, so it is linear.
# Repeated groups are bounded, because the engine takes memory for every turn.

_BLOCKS = regex.compile(
    "address|article|aside|blockquote|body|caption|center|details|dialog|div|dl|fieldset|"
    "figcaption|figure|footer|form|h[1-6]|head|header|hr|legend|main|nav|ol|p|pre|section|"
    "summary|table|title|ul"
)
_CELLS = {"td", "th", "option", "img", "input", "button"}
# These are tags even if never closed. Any other bare <NAME> may stand for a name that was masked.
_ELEMENTS = regex.compile(
    "[abipqsu]|big|blockquote|body|br|center|col|colgroup|d[dlt]|div|em|font|form|h[1-6r]|head|html|"
    "img|input|li|link|meta|nobr|ol|option|pre|script|small|span|strong|style|su[bp]|t[dhrt]|table|"
    r"tbody|tfoot|thead|ul|wbr|\w+:\w+"
)
_CLOSING_TAG = regex.compile(r"</([\w:-]++)")
_EXPONENT = regex.compile(r"(?<=\d)<sup[^<>]*+>(?=[-+\u2212\d]|&minus;)", regex.I)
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
_LINE_MARKS, _CLINICAL_LINE_MARKS = (
    regex.compile(
        rf"""^(?P<mark>
          [ ]{{0,3}}(?P<rule>[-*_=])[ ]?(?P=rule)[ ]?(?P=rule)[-*_= ]*+(?=\r?$)
        | [ ]{{0,3}}\[[^\[\]\n]++\]:[ \t]*+<?(?:https?://|[/\#])[^\r\n]*+
        | (?:[ \t]*+(?:{marks}|\#{{1,6}})(?:[ \t]|(?<=>)(?=\r?$))){{1,16}}+
        )""",
        regex.X | regex.M,
    )
    # In a note, "- fever" may mean that there is none, and "> 5" is a comparison.
    for marks in (r">++|[-*+]", r">++(?![ ]?\.?\d)|\*")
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

# Signs that are text unless asked otherwise, such as the copyright sign and arrows, are no emoji.
_PICTURE = r"""(?:
    \p{Regional_Indicator}{2} | [0-9\#*]\ufe0f?\u20e3 | \p{Emoji_Presentation}\ufe0e?
    | \p{Extended_Pictographic}(?=[\ufe0f\p{Emoji_Modifier}])
)"""
_VARIANT = r"[\ufe0f\p{Emoji_Modifier}\U000e0020-\U000e007f]*+"
_EMOJI = regex.compile(
    rf"{_PICTURE}{_VARIANT} (?:\u200d\p{{Extended_Pictographic}}{_VARIANT}){{0,8}}+", regex.X
)

# Scripts written without spaces run straight into numbers and addresses, and are no part of them.
_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}"
_WORD = rf"[\w--[{_UNSPACED}]]"
_NUMBER = regex.compile(
    rf"""(?=[-+\u2212.\d]) (?<![{_WORD}--_])
    (?P<sign>(?<![-+%)\]])[-+\u2212])?
    (?: (?P<whole>\d{{1,3}}+(?:,\d{{3}}(?!\d)){{1,64}}+ | \d++) (?P<fraction>\.\d++)?
      | (?<![^\s(<>=+\u2212-]) (?P<fraction>\.\d++) )""",
    regex.X | regex.V1,
)

_URL_CHARACTER = rf"[{_WORD}\-.~:/?\#@!$&'*+,;=%|]"
_URL = regex.compile(
    rf"""(?: (?P<scheme>(?i:https?|ftps?)://) (?=[\w\[]) | (?<![{_WORD}@.])[wW]{{3}}\.(?=\w) )
    (?P<rest>(?:{_URL_CHARACTER}++ | \({_URL_CHARACTER}*+\) | \[{_URL_CHARACTER}*+\]){{1,256}}+)""",
    regex.X | regex.V1,
)
_AFTER_URL = ".,;:!?'*|"
# Searching for the @ and then looking back is many times faster than trying every word.
_EMAIL = regex.compile(
    rf"""@(?<=(?P<name>{_WORD}[{_WORD}.%+'\-]*)@)
    (?:[{_WORD}\-]++\.){{1,16}} [{_WORD}&&\p{{L}}]{{2,}}+""",
    regex.X | regex.V1,
)
# Notes write @ for "at", and often lack the space after a stop: "95%@RA.Lungs clear". It is worse
# to miss an address, so this asks for a quantity beside the @, or a capitalised word at the end.
_QUANTITY = r"[\d.-]++(?i:[mk]?g|mcg|m?l|lpm|cc|u|units?|meq|bpm|tabs?)"
_SHORTHAND = regex.compile(
    rf"""(?! .*\.(?i:com|org|net|edu|gov|mil|int|info|biz|name|health|care|clinic|email|online)$ )
    (?: [^@]*%@.* | {_QUANTITY}@.* | [^@]*@{_QUANTITY}\..*
      | [^@.]++@[^.]++\.\p{{Lu}}\p{{Ll}}{{2,}} )""",
    regex.X,
)


def strip_tags(draft: Draft) -> Draft:
    found = draft.matches(_HTML, "<")

    @lru_cache(1)  # matches come a document at a time
    def closed_in(text: str) -> set[str]:
        return {name.lower() for name in _CLOSING_TAG.findall(text)}

    def is_tag(tag: regex.Match[str]) -> bool:
        name = (tag["name"] or "").lower()
        is_bare = len(tag[0]) == len(name) + len("<>")
        return not is_bare or bool(_ELEMENTS.fullmatch(name)) or name in closed_in(tag.string)

    return draft.changed(
        (at + tag.start(), at + tag.end(), _spacing(tag)) for at, tag in found if is_tag(tag)
    )


def _spacing(tag: regex.Match[str]) -> str:
    """Choose what replaces a tag, so that cells, paragraphs and exponents stay apart."""
    name = (tag["name"] or "").lower()
    if tag["line"]:
        return " " if tag["closing"] else "\n"
    if name == "sup" and _EXPONENT.match(tag.string, tag.start()):
        return "^"
    if _BLOCKS.fullmatch(name):
        return "\n\n"
    return " " if name in _CELLS else ""


def decode_entities(draft: Draft) -> Draft:
    return draft.changed(
        (offset + entity.start(), offset + entity.end(), html.unescape(entity[0]))
        for offset, entity in draft.matches(_ENTITY, "&")
        if not entity["name"] or f"{entity['name']};" in html5
    )


def strip_markdown(draft: Draft, config: PreprocessConfiguration) -> Draft:
    dropped, hidden = np.zeros((2, len(draft)), bool)

    def hide_matches(pattern: regex.Pattern[str], cues: str) -> bool:
        groups: dict[str, list[tuple[int, int]]] = {
            name: [] for name in ("mark", "literal", "code") if name in pattern.groupindex
        }
        for at, match in draft.matches(pattern, cues, hidden):
            for name, spans in groups.items():
                spans += [(at + start, at + end) for start, end in match.spans(name)]
        for name, spans in groups.items():
            found: Mask = draft.covered(spans)
            hidden[found] = True
            if name == "mark" or (name == "code" and not config.preserve_md_code):
                dropped[found] = True
        return bool(groups["mark"])

    hide_matches(_CODE, "`~\\")
    clinical = config.cleaning_profile == "clinical"
    hide_matches(_CLINICAL_LINE_MARKS if clinical else _LINE_MARKS, "-*_=[>+#")
    # The innermost marks are found first. Once they are hidden, those around them match.
    for pattern, cues in ((_LINK, "[<"), (_EMPHASIS, "*_~")):
        for _ in range(_NESTING):
            if not hide_matches(pattern, cues):
                break
    return draft.without(dropped)


def protect_sentinels(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Protect the sentinels that the text already spells and, in a clinical note, masked names."""
    sentinels = sentinels_of(config)
    patterns, cues = list(map(regex.escape, sentinels)), {sentinel[0] for sentinel in sentinels}
    if config.cleaning_profile == "clinical":
        # Whether <NAME> is a tag is for `strip_tags` to say.
        patterns.append(f"(?!<)(?:{MASKED_NAME})" if config.strip_html_tags else MASKED_NAME)
        cues |= {"[**", "<", "___"}
    found = draft.matches(regex.compile("|".join(patterns)), cues)
    return draft.protecting(draft.covered((at + m.start(), at + m.end()) for at, m in found))


def replace_emoji(draft: Draft, config: PreprocessConfiguration) -> Draft:
    if draft.points.itemsize == 1:
        return draft
    text = config.emoji_sentinel if config.emoji_handling == "sentinel" else ""
    found = draft.matches(_EMOJI)
    return draft.changed(((at + m.start(), at + m.end(), text) for at, m in found), protect=True)


def replace_numbers(draft: Draft, config: PreprocessConfiguration) -> Draft:
    def replacement(number: regex.Match[str]) -> str:
        sentinel, whole = config.number_sentinel, number["whole"] or ""
        text = ",".join([sentinel] * (1 + whole.count(",") * config.keep_number_commas))
        if config.keep_number_decimal and number["fraction"]:
            text = f"{text if whole else ''}.{sentinel}"
        return (number["sign"] or "") + text if config.keep_number_sign else text

    # A sentinel inside an address would keep the later step from finding it whole.
    addresses = [
        *(_urls(draft, config) if config.replace_urls else ()),
        *(_emails(draft, config) if config.replace_emails else ()),
    ]
    found = draft.matches(_NUMBER, hiding=draft.covered(change[:2] for change in addresses))
    return draft.changed(((at + m.start(), at + m.end(), replacement(m)) for at, m in found), True)


def replace_addresses(draft: Draft, config: PreprocessConfiguration) -> Draft:
    # URLs go first because one may hold an @.
    if config.replace_urls:
        draft = draft.changed(_urls(draft, config), protect=True)
    if config.replace_emails:
        draft = draft.changed(_emails(draft, config), protect=True)
    return draft


def _urls(draft: Draft, config: PreprocessConfiguration) -> Iterator[Change]:
    for offset, url in draft.matches(_URL, ("://", "ww.", "WW.")):
        end = url.start("rest") + len(url["rest"].rstrip(_AFTER_URL))
        scheme = (url["scheme"] or "").lower() if config.keep_url_scheme else ""
        yield offset + url.start(), offset + end, scheme + config.url_sentinel


def _emails(draft: Draft, config: PreprocessConfiguration) -> Iterator[Change]:
    end = 0
    for offset, email in draft.matches(_EMAIL, "@"):
        if _SHORTHAND.fullmatch(email["name"] + email[0]):
            continue
        start, end = max(offset + email.start("name"), end), offset + email.end()
        yield start, end, config.mail_sentinel
