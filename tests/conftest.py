import os
import signal
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    # A background job ignores Ctrl-C. Dagster would copy that to SIGTERM, and the processes that
    # tests start and then stop would inherit both.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Many tests start a process, and without bytecode each would compile every library again.
    if hasattr(config, "cache") and os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = str(config.cache.mkdir("bytecode"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public data and awkward cases that sits beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        reason = "the public test data is not in ../shared/data"
        if os.environ.get("TOKENLOOM_REQUIRE_DATA"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder


@pytest.fixture(scope="session")
def hub_tokenizer():
    """Gives a model's tokenizer as its own library loads it, with truncation and padding off."""

    @cache
    def load(name):
        from tokenizers import Tokenizer

        try:
            tokenizer = Tokenizer.from_pretrained(name)
        except Exception as error:
            reason = f"{name} cannot be downloaded from Hugging Face: {error}"
            (pytest.fail if os.environ.get("TOKENLOOM_REQUIRE_DATA") else pytest.skip)(reason)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    return load
