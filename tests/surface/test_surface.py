"""public.txt is what users may rely on. A release adds lines to it, and takes none away.

A line also holds when what it describes has been widened: a required setting has become optional,
or a function has gained optional arguments at its end. The wider line is then added too.
"""

import re
from pathlib import Path

import pytest

from tests.surface.describe import facts

PINNED = set((Path(__file__).parent / "public.txt").read_text("utf-8").splitlines())


@pytest.fixture(scope="module")
def present():
    return set(facts())


def widens(new, old):
    if old.endswith(" required"):
        return new.startswith(old.removesuffix("required") + "= ")
    optional_arguments = r"(, \*|, \w+=[^,]+)+\)"
    return bool(re.fullmatch(re.escape(old.removesuffix(")")) + optional_arguments, new))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("python f(a)", "python f(a, *, b=None)", True),
        ("python f(a)", "python f(a, b)", False),
        ("python f(a=1)", "python f(a=2)", False),
        ("setting x required", "setting x = null", True),
        ("setting x = null", "setting x required", False),
    ],
)
def test_only_optional_additions_widen_a_line(old, new, expected):
    assert widens(new, old) is expected


def test_nothing_public_is_removed_or_changed(present):
    assert [old for old in PINNED - present if not any(widens(new, old) for new in present)] == []


def test_nothing_becomes_public_by_accident(present):
    assert sorted(present - PINNED) == [], "Make these private, or add them to public.txt."
