"""Time and memory of `tokenloom tokenize` against size, and of reading and writing alone.

Example: python -m benchmarks.scale --copies 10 100 1000 --memory 1GB --plot docs/images/scale.png
"""

import argparse
import statistics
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
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "pyarrow", "numpy"))
    results, rows = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        for copies in args.copies:
            folder = (args.data or Path(scratch)) / f"x{copies}"
            if not folder.exists():
                grow(args, folder, copies)
            command = [harness.program("tokenloom"), "tokenize", "-p", folder]
            runs = harness.measure_in_turn({"own": [*command, "--memory", args.memory]}, args.runs)
            floor = statistics.median(harness.apart(read_and_write, folder) for _ in runs["own"])
            events = count_events(folder)
            results[events] = runs["own"]
            seconds = harness.median_seconds(runs["own"])
            rows.append(
                {
                    "events": f"{events:,}",
                    "time": harness.describe_time(runs["own"]),
                    "ns per event": f"{seconds / events * 1e9:.0f}",
                    "memory": harness.describe_memory(runs["own"]),
                    "floor": f"{floor:.2f} s",
                    "over the floor": f"{seconds / floor:.1f}",
                }
            )
    print(harness.markdown_table(rows))
    if args.plot:
        plot(results, args.memory, args.plot)


def count_events(folder: Path) -> int:
    import pyarrow.parquet as pq

    return pq.read_metadata(folder / "meds.parquet").num_rows


def read_and_write(folder: Path) -> float:
    """Time Arrow as it decodes the events and encodes the finished timelines, on every core."""
    import time

    import pyarrow as pa
    import pyarrow.parquet as pq

    from tokenloom.io.collated import EventsFile
    from tokenloom.support.compute import available_cores

    def encode(table: pa.Table) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        options = {"write_batch_size": 1 << 16, "write_statistics": ["subject_id"]}
        pq.write_table(table, sink, compression="zstd", use_dictionary=False, **options)
        return sink.getvalue()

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
            out.writelines(pool.map(encode, tables))
            seconds += time.perf_counter() - started
    return seconds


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
