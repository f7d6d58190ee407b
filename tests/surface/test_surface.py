"""public.txt is what users may rely on. A release adds lines to it, and takes none away.

The one exception: a line may change to give a function a new optional argument at its end.
"""

from pathlib import Path

import pytest

from tests.surface.describe import facts

PINNED = set((Path(__file__).parent / "public.txt").read_text("utf-8").splitlines())


@pytest.fixture(scope="module")
def present():
    return set(facts())


def test_nothing_public_is_removed_or_changed(present):
    assert sorted(PINNED - present) == []


def test_nothing_becomes_public_by_accident(present):
    assert sorted(present - PINNED) == [], "Make these private, or add them to public.txt."
