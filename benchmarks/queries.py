"""Time two queries of `tokens` on a large project, as commands and in a DuckDB client.

Example: python -m benchmarks.queries --copies 100
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from benchmarks.tokenize_events import add_data_options, grow

CLIENT = """
import sys, duckdb
with duckdb.connect(sys.argv[1], read_only=True) as connection:
    connection.sql(sys.argv[2]).fetchall()
"""
# The longest timeline is the hardest case.
LONGEST = """
    SELECT subject_id, len(tokens) AS tokens, (SELECT count(*) FROM events) AS events
    FROM tokens_times ORDER BY 2 DESC, 1 LIMIT 1"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.set_defaults(copies=[100])
    parser.add_argument("--runs", type=int, default=5, help="runs of each query at each size")
    args = parser.parse_args()

    rows = [row for copies in args.copies for row in time_queries(copies, args)]
    print(harness.describe_machine("tokenloom", "duckdb"))
    print(f"Runs of each: {args.runs}. Times are of whole processes, start-up included.\n")
    print(harness.markdown_table(rows))


def time_queries(copies: int, args: argparse.Namespace) -> list[dict[str, str]]:
    tokenloom = harness.program("tokenloom")
    with tempfile.TemporaryDirectory() as scratch:
        grow(args, Path(scratch, "data"), copies)
        Path(scratch, "tokenloom.yaml").write_text("datasets: {grown: {collated: data}}\n", "utf-8")
        harness.measure([tokenloom, "run", "--project", scratch])
        command = [tokenloom, "sql", "--project", scratch, "--format", "json"]
        client = [sys.executable, "-c", CLIENT, str(Path(scratch, "out", "tokenloom.duckdb"))]
        (longest,) = json.loads(subprocess.check_output([*command, LONGEST]))
        subject = longest["subject_id"].replace("'", "''")
        queries = {
            f"one subject's {longest['tokens']:,} rows": (
                f"FROM tokens WHERE subject_id = '{subject}'"
            ),
            "token counts by word": "SELECT word, count(*) FROM tokens GROUP BY word",
        }
        rows = []
        for name, query in queries.items():
            ways = {"`tokenloom sql`": [*command, query], "DuckDB client": [*client, query]}
            runs = harness.measure_in_turn(ways, args.runs)
            times = {way: harness.describe_time(runs[way]) for way in ways}
            rows.append({"events": f"{longest['events']:,}", "query": name, **times})
    return rows


if __name__ == "__main__":
    main()
