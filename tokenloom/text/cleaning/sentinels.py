"""Emoji, numbers and addresses, and the sentinels that take their place."""

from collections.abc import Iterator
from dataclasses import replace

import regex

from tokenloom.text.cleaning.draft import Change, Draft
from tokenloom.text.config import PreprocessConfiguration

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


def protect_sentinels(draft: Draft, config: PreprocessConfiguration) -> Draft:
    """Marks the sentinels that the text already spells."""
    sentinels = {
        config.emoji_sentinel,
        config.number_sentinel,
        config.mail_sentinel,
        config.url_sentinel,
    }
    longest_first = sorted(sentinels, key=len, reverse=True)
    pattern = regex.compile("|".join(map(regex.escape, longest_first)))
    found = draft.covered(
        (offset + match.start(), offset + match.end())
        for offset, match in draft.matches(pattern, {sentinel[0] for sentinel in sentinels})
    )
    return replace(draft, protected=draft.protected | found) if found.any() else draft


def replace_emoji(draft: Draft, config: PreprocessConfiguration) -> Draft:
    if draft.points.itemsize == 1:
        return draft
    text = config.emoji_sentinel if config.emoji_handling == "sentinel" else ""
    found = draft.matches(_EMOJI)
    return draft.changed(((at + m.start(), at + m.end(), text) for at, m in found), protect=True)


def replace_numbers(draft: Draft, config: PreprocessConfiguration) -> Draft:
    def shape(number: regex.Match[str]) -> str:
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
    return draft.changed(((at + m.start(), at + m.end(), shape(m)) for at, m in found), True)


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
        start, end = max(offset + email.start("name"), end), offset + email.end()
        yield start, end, config.mail_sentinel
