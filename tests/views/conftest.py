import pytest

from tokenloom.views.catalog import Outputs


@pytest.fixture
def outputs(tmp_path):
    """Two datasets and two tokenizers, in a folder whose name tests the quoting."""
    return Outputs(
        tmp_path / "it's [é] {x}" / "code=1",
        datasets=["a", "b"],
        tokenizers=["a", "b"],
        pairs=[("a", "a"), ("b", "b")],
    )
