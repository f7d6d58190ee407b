"""Time applying a frozen tokenizer with and without the transfer report.

Example: python -m benchmarks.transfer_report --copies 10 100
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.tokenize_events import add_data_options, check_agreement, grow

# `tokenize -t` always reports. This does the rest as a command, to share the tuning at start-up.
WITHOUT_REPORT = """
from pathlib import Path
from tokenloom.cli import main
from tokenloom.cli.app import app

@app.command()
def plain(folder: Path, saved: Path):
    from tokenloom.events.engine.jobs import tokenize_to
    from tokenloom.events.stored import TIMELINES_FILE, TOKENIZER_FILE
    from tokenloom.events.tokenizer_file import read_tokenizer, write_tokenizer
    from tokenloom.io.collated import Collated
    from tokenloom.io.publishing import publish
    from tokenloom.support.compute import Compute

    learned = read_tokenizer(saved)
    with publish(folder) as staging:
        tokenize_to(Collated.in_folder(folder), learned, staging.path(TIMELINES_FILE), Compute())
        write_tokenizer(learned, staging.path(TOKENIZER_FILE), is_training=False)

main()
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--runs", type=int, default=5, help="runs of each kind at each size")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "pyarrow", "numpy"))
    print(f"Runs of each: {args.runs}.\n")
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch)
        grow(args, source, 1)
        harness.measure([harness.program("tokenloom"), "tokenize", "-p", source])
        rows = [compare(source / "tokenizer.yaml", copies, args) for copies in args.copies]
    print(harness.markdown_table(rows))


def compare(tokenizer: Path, copies: int, args: argparse.Namespace) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        plain, reported = Path(scratch, "plain"), Path(scratch, "reported")
        grow(args, plain, copies)
        shutil.copytree(plain, reported)
        commands: dict[str, harness.Command] = {
            "without": [sys.executable, "-c", WITHOUT_REPORT, "plain", plain, tokenizer],
            "with": [harness.program("tokenloom"), "tokenize", "-p", reported, "-t", tokenizer],
        }
        runs = harness.measure_in_turn(commands, args.runs)
        if list(Path(scratch).glob("*/transfer_report.json")) != [
            reported / "transfer_report.json"
        ]:
            sys.exit("Only the runs with the report should write one.")
        events, _ = harness.apart(check_agreement, plain, reported)
    added = harness.median_seconds(runs["with"]) / harness.median_seconds(runs["without"]) - 1
    return {
        "copies": str(copies),
        "events": f"{events:,}",
        **{f"time {kind}": harness.describe_time(runs[kind]) for kind in runs},
        "time added": f"{added:.0%}",
        **{f"memory {kind}": harness.describe_memory(runs[kind]) for kind in runs},
    }


if __name__ == "__main__":
    main()
