"""Measure every figure of docs/reference/performance.md: python -m benchmarks"""

import subprocess
import sys

RUNS = [
    "start_up",
    "demo",
    "project",
    "tokenize_events --copies 10 100",
    "tokenize_events --copies 100 --set insert_clocks=true insert_spacers=true",
    "tokenize_events --copies 10 100 --whole-patient",
    "scale --copies 10 100 1000 --runs 1 --plot docs/images/scale.png",
    "hard_events --runs 1",
    "growth",
    "one_patient",
    "transfer_report --copies 100 --runs 3",
    "transfer_drafts",
    "collate_tables --csv",
    "collate_joins",
    "text_bundles",
    "sentences",
    "copies",
    "text_worst_cases --bytes 2000000",
    "training --copies 100",
    "aces_tasks",
    "windows",
    "text_for_models",
    "queries",
    "limits",
    "kills",
]


def main() -> None:
    failed = []
    for run in RUNS:
        print(f"\n## python -m benchmarks.{run}\n", flush=True)
        if subprocess.call([sys.executable, "-m", *f"benchmarks.{run}".split()]):
            failed.append(run)
    sys.exit(f"These failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
