import dagster as dg
import pytest


@pytest.fixture
def history_in_memory(monkeypatch):
    """For tests that never read the run history. Storing it is most of a tiny run's time."""
    monkeypatch.setattr(
        "tokenloom.assets.launch.open_instance", lambda _: dg.DagsterInstance.ephemeral()
    )
