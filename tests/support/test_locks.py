import sys

import pytest

from tokenloom.support import scratch as locks


@pytest.mark.parametrize("platform", sorted({sys.platform, "win32"}))
def test_a_lock_excludes_others_and_leaves_no_file(tmp_path, monkeypatch, platform):
    monkeypatch.setattr(locks, "sys", type("sys", (), {"platform": platform}))
    with locks.locked(tmp_path / "job"):
        for _ in range(2):  # a failed attempt must not free it
            with pytest.raises(TimeoutError), locks.locked(tmp_path / "job", wait=False):
                pass
    assert list(tmp_path.iterdir()) == []
