"""Counting the documents whose meaning a cleaning step will change, so that the user is warned."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tokenloom.text.config import PreprocessConfiguration, runs_by_default

NOTICES = {
    "numbers_changed": (
        "document",
        'had a number or a sign changed by the default cleaning, which turns "0.5 mg" into "05 mg" '
        'and "(-) fever" into "fever". Set cleaning_profile: clinical to keep them, or '
        "cleaning_profile: classic if this is meant",
    ),
    "signs_as_markdown": (
        "document",
        'lost a "-", "+" or ">" at the start of a line to strip_markdown, so "- fever" became '
        '"fever". Set cleaning_profile: clinical to keep them, or cleaning_profile: classic if '
        "they are only marks",
    ),
}

_DIGIT = r"[0-9\x{660}-\x{669}\x{6f0}-\x{6f9}\x{966}-\x{96f}\x{ff10}-\x{ff19}]"
_DASH = r"[-\x{2010}-\x{2015}\x{ff0d}]"
_MARK = r"[!-#%-*,-/:;?@\[-\]_{}\xb7\x{66b}\x{2010}-\x{2027}\x{ff0c}-\x{ff0f}\x{ff1a}]"
_CHANGED_NUMBER = "|".join(
    [
        rf"{_DIGIT}{_MARK}+{_DIGIT}",  # 1.0  1/2  5-10
        rf"{_DIGIT} ?%",
        rf"(?:^|[\s(\[<>=:~^])(?:{_DASH}\.?|\.){_DIGIT}",  # -4  .5
        rf"\({_DASH}\)|\+/?{_DASH}|(?:^|\s){_DASH}ve\b",
        rf"\b(?:[A-Z]{{2,4}}\d{{0,2}}|Rh){_DASH}(?:[\s,.;/)]|$)",  # PR-  HER2-
    ]
)
# 1,000 means the same without its comma, and an address or a tag is not read as a number.
_HARMLESS = r"\S*(?:://|www\.|@\w+\.)\S*|<[a-zA-Z][^<>]*>|\b[1-9]\d{0,2}(?:,\d{3})+\b"
_SIGN_AS_MARKDOWN = r"(?m)^[ \t]*(?:[-+][ \t]+[^-\s]|> \.?\d)"


def watched_losses(config: PreprocessConfiguration) -> list[str]:
    """List the kinds in NOTICES that these settings can cause, and that the user did not choose."""
    is_classic = config.cleaning_profile == "classic"
    chose_profile = "cleaning_profile" in config.model_fields_set
    settled = config.cleaning_profile == "clinical" or (is_classic and chose_profile)
    watched = {
        "numbers_changed": runs_by_default(config, "remove_punctuation")
        and not config.replace_numbers,
        "signs_as_markdown": config.strip_markdown and not settled,
    }
    return [kind for kind, is_watched in watched.items() if is_watched]


def count_losses(texts: Sequence[str], config: PreprocessConfiguration) -> Counter[str]:
    """Count the texts of each kind in NOTICES.

    >>> +count_losses(["Gave 0.5 mg.", "No fever, day 2."], PreprocessConfiguration())
    Counter({'numbers_changed': 1})
    """
    counts = Counter[str]()
    if not (watched := watched_losses(config)):
        return counts
    strings = pa.array(texts, pa.large_string())
    if "numbers_changed" in watched:
        found = strings.filter(pc.match_substring_regex(strings, _CHANGED_NUMBER))
        # Replacing is slower than matching, and few texts need it.
        doubtful = found.filter(pc.match_substring_regex(found, _HARMLESS))
        rest = pc.replace_substring_regex(doubtful, _HARMLESS, "0")
        counts["numbers_changed"] = (
            len(found) - pc.match_substring_regex(rest, _CHANGED_NUMBER).false_count
        )
    if "signs_as_markdown" in watched:
        matched = pc.match_substring_regex(strings, _SIGN_AS_MARKDOWN)
        counts["signs_as_markdown"] = matched.true_count
    return counts
