import shutil
from pathlib import Path

from tests.formats.write import tokenloom

INPUTS = Path(__file__).parents[1] / "formats" / "inputs"


def test_a_tilde_that_no_shell_expanded_is_the_home_folder(tmp_path, monkeypatch):
    home = shutil.copytree(INPUTS, tmp_path / "home")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    configs = "--collation-config ~/collation.yaml --winnowing-config ~/winnowing.yaml"
    tokenloom(f"pipeline {configs} -r ~/raw -p ~/processed", tmp_path)
    assert (home / "processed" / "labels.parquet").is_file()
