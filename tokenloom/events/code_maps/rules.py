"""A code map's rules, read from its file and checked."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from tokenloom.events import words
from tokenloom.support.errors import TokenloomError

COLUMNS = ("code", "new_code", "scale", "offset", "reason")
# A spreadsheet would run these as formulas, or make numbers or dates of them. A reader trims.
_NOT_PLAIN_TEXT = re.compile(r"^[\s'=+@#.\d-]|^(true|false|[a-z]{3,9}[ -]?\d+)$|\s$", re.IGNORECASE)
_FAILED_FORMULA = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC)!)")


@dataclass(frozen=True)
class Rule:
    """Renames `code` to `new_code`, and turns each of its values into `value * scale + offset`."""

    code: str
    new_code: str
    scale: float = 1
    offset: float = 0
    reason: str = ""

    @property
    def converts(self) -> bool:
        return (self.scale, self.offset) != (1, 0)


@dataclass(frozen=True)
class CodeMap:
    """The rules of a file. `lines` gives the line of each code's rule, for messages."""

    path: Path
    rules: tuple[Rule, ...]
    lines: dict[str, int] = field(default_factory=dict, compare=False)

    def where(self, code: str) -> str:
        return f"{self.path}, line {self.lines[code]}" if code in self.lines else str(self.path)


def read_code_map(path: Path) -> CodeMap:
    """Read a code map from a CSV file or a workbook, and refuse it at its first mistake."""
    from tokenloom.events.code_maps.table import read_rows  # tokenizing alone needs no Polars

    rules, lines = [], dict[str, int]()
    for line, code, new_code, scale, offset, reason in read_rows(path, COLUMNS):
        if _FAILED_FORMULA.fullmatch(new_code):
            raise TokenloomError(
                f'{path}, line {line}: the new_code "{new_code}" is a spreadsheet\'s error. '
                "Mend its formula, or leave it blank to keep the code."
            )
        code, new_code, reason = map(_from_cell, (code, new_code, reason))
        rule = Rule(code, new_code or code, scale, offset, reason)
        if mistake := _mistake(rule, lines):
            raise TokenloomError(f"{path}, line {line}: {mistake}")
        rules.append(rule)
        lines[code] = line
    return CodeMap(path, tuple(rules), lines)


def _mistake(rule: Rule, earlier: dict[str, int]) -> str | None:
    new = rule.new_code
    if not (rule.code.strip() and new.strip()):
        return "the code is blank. Fill it in, or delete the line."
    if rule.code in earlier:
        return f'"{rule.code}" has a rule in line {earlier[rule.code]} already. Keep one.'
    if rule.scale == 0:
        return "the scale is zero, which would make all values equal. Blank or 1 keeps them."
    if new != rule.code and (
        new in (words.BEGIN, words.END, words.UNKNOWN) or words.is_withheld(new)
    ):
        return f'"{new}" is a reserved word. Choose another new_code.'
    return None


def as_cell(text: str) -> str:
    """Protect text from a spreadsheet with an apostrophe, and its last spaces with another."""
    if not _NOT_PLAIN_TEXT.search(text) and unicodedata.is_normalized("NFC", text):
        return text
    return f"'{text}'" if re.search(r"\s'*$", text) else f"'{text}"


def _from_cell(cell: str) -> str:
    """Undo `as_cell`."""
    if cell.startswith("'"):
        return re.sub(r"(\s'*)'$", r"\1", cell[1:])
    return unicodedata.normalize("NFC", cell)  # as collation does to the codes of a CSV file
