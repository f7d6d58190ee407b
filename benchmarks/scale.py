"""Time and memory of `tokenloom tokenize` against size, and of reading and writing alone.

Example: python -m benchmarks.scale --copies 10 100 1000 --memory 1GB --plot docs/images/scale.png
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness
from benchmarks.tokenize_events import add_data_options, grow


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_options(parser)
    parser.add_argument("--memory", default="1GB", help="the budget")
    parser.add_argument("--runs", type=int, default=3, help="runs at each size")
    parser.add_argument("--data", type=Path, help="keep the grown data here, and reuse it")
    parser.add_argument("--plot", type=Path, help="a picture to write; needs matplotlib")
    parser.add_argument("--floor", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.floor:
        read_and_write(args.floor)
        return

    print(harness.describe_machine("tokenloom", "pyarrow", "numpy"))
    results, rows = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for copies in args.copies:
            folder = (args.data or Path(scratch)) / f"x{copies}"
            if not folder.exists():
                grow(args, folder, copies)
            command = [harness.program("tokenloom"), "tokenize", "-p", folder]
            runs = harness.measure_in_turn({"own": [*command, "--memory", args.memory]}, args.runs)
            harness.measure([sys.executable, "-m", __spec__.name, "--floor", folder])
            events = count_events(folder)
            results[events] = runs["own"]
            seconds = harness.median_seconds(runs["own"])
            rows.append(
                {
                    "events": f"{events:,}",
                    "time": harness.describe_time(runs["own"]),
                    "ns per event": f"{seconds / events * 1e9:.0f}",
                    "memory": harness.describe_memory(runs["own"]),
                    "floor": f"{float((folder / 'floor.txt').read_text('utf-8')):.2f} s",
                }
            )
    print(harness.markdown_table(rows))
    if args.plot:
        plot(results, args.memory, args.plot)


def count_events(folder: Path) -> int:
    import pyarrow.parquet as pq

    return pq.read_metadata(folder / "meds.parquet").num_rows


def read_and_write(folder: Path) -> None:
    """Decode the events, and encode the finished timelines again. Decoding those is left out."""
    import time

    import pyarrow.parquet as pq

    from tokenloom.events.engine.timelines import PARQUET_OPTIONS
    from tokenloom.io.collated import EventsFile
    from tokenloom.io.parquet_joining import encode_part
    from tokenloom.support.compute import available_cores

    events, seconds = EventsFile(folder / "meds.parquet"), 0.0
    timelines = pq.ParquetFile(folder / "tokens_times.parquet")
    with ThreadPoolExecutor(available_cores()) as pool, tempfile.TemporaryFile(dir=folder) as out:
        started = time.perf_counter()
        list(pool.map(lambda n: sum(map(len, events.read([n]))), range(len(events.row_groups))))
        seconds += time.perf_counter() - started
        for first in range(0, timelines.num_row_groups, 16):
            groups = range(first, min(first + 16, timelines.num_row_groups))
            tables = list(map(timelines.read_row_group, groups))
            started = time.perf_counter()
            out.writelines(pool.map(lambda table: encode_part(table, **PARQUET_OPTIONS), tables))
            seconds += time.perf_counter() - started
    (folder / "floor.txt").write_text(str(seconds), "utf-8")


def plot(results: dict[int, list[harness.Measurement]], budget: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 3), layout="constrained")
    time, memory = figure.subplots(1, 2)
    millions = [events / 1e6 for events in results]
    time.plot(millions, list(map(harness.median_seconds, results.values())), "o-")
    peaks = [max(run.peak_bytes for run in runs) / harness.GIB for runs in results.values()]
    memory.plot(millions, peaks, "o-")
    time.set(xlabel="million events", ylabel="seconds", ylim=0)
    memory.set(xlabel="million events", ylabel="peak GiB", ylim=(0, max(1, *peaks)))
    figure.suptitle(f"tokenloom tokenize --memory {budget}")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
