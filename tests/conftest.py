import os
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
