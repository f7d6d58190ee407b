"""The padding in training windows, with and without packing, and how fast they are read.

Example: python -m benchmarks.windows --windows 1024 8192
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from tokenloom import Project

DATA = harness.SHARED / "data"
PROJECT = {
    "datasets": {
        "clif": {"collated": str(DATA / "clif_demo" / "collated")},
        "meds": {"meds": str(DATA / "meds_demo")},
        "mimic": {"tables": str(DATA / "mimic_iv_demo"), "collation": "mimic_iv"},
    },
    "tokenizers": {
        "clif": {"train_on": ["clif"]},
        "meds": {"train_on": ["meds"], "config": "whole_patient"},
        "mimic": {"train_on": ["mimic"], "config": "whole_patient"},
    },
}
OPTIONS = [(False, False), (True, False), (True, True)]  # pack, repeat_static


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, nargs="+", default=[1024, 8192], help="lengths")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "numpy"))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tokenloom.yaml").write_text(json.dumps(PROJECT), "utf-8")
        project = Project.load(scratch)
        project.run()
        rows = [
            measure(project, name, window, *options)
            for name in PROJECT["datasets"]
            for window in args.windows
            for options in OPTIONS
        ]
    print(harness.markdown_table(rows))


def measure(
    project: Project, name: str, window: int, pack: bool, repeat_static: bool
) -> dict[str, str]:
    """Read every window of the training split, and count its real tokens."""
    data = project.training_export(
        name, name, window=window, pack=pack, repeat_static=repeat_static
    )
    began = time.perf_counter()
    real = sum(int(data[item]["mask"].sum()) for item in range(len(data)))
    seconds = time.perf_counter() - began
    least = -(-real // window)
    return {
        "dataset": name,
        "window": f"{window:,}",
        "pack": str(pack),
        "repeat_static": str(repeat_static),
        "windows": f"{len(data):,}",
        "padding": f"{1 - real / (len(data) * window):.2%}",
        "least possible": f"{1 - real / (least * window):.2%}",
        "million tokens a second": f"{real / seconds / 1e6:.0f}",
    }


if __name__ == "__main__":
    main()
