from functools import partial

import pytest

from tests.events.tiny import Run, by_steps, by_tuned_path


def pytest_itemcollected(item):
    # Tiny data draws notices all the time. Tests that care read `Tokenizer.notices`.
    item.add_marker(pytest.mark.filterwarnings("ignore::tokenloom.support.errors.TokenloomWarning"))


@pytest.fixture(params=[by_tuned_path, by_steps], ids=["tuned", "steps"])
def run(request):
    """Tokenizes a folder. A test that asks for it holds for the tuned path and for the steps."""
    return partial(Run, request.param)
