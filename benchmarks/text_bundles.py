"""Time a word bundle against Hugging Face `tokenizers`, and measure the memory of streaming.

Example: python -m benchmarks.text_bundles --megabytes 20 --runs 3
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks import harness, text_contenders

# Each task, with Tokenloom's contender and its peer's.
RACES = {"words with raw spans": ("tokenloom_words", "tokenizers_words")}
COPIES = 10


@dataclass(frozen=True)
class Corpus:
    path: Path
    documents: int
    megabytes: float


@dataclass(frozen=True)
class Run(harness.Measurement):
    """Its seconds are those of the work alone."""

    tokens: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--dictionary",
        type=Path,
        default=Path("/usr/share/dictd/gcide.dict.dz"),
        help="gzipped Latin-1 text; the default comes with Debian's dict-gcide",
    )
    parser.add_argument("--megabytes", type=float, default=20, help="how much of it to use")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each contender")
    args = parser.parse_args()
    if not args.dictionary.is_file():
        sys.exit(f"{args.dictionary} is missing. Install dict-gcide, or give --dictionary.")

    print(harness.describe_machine("tokenloom", "tokenizers", "numpy", "pyarrow"))
    with tempfile.TemporaryDirectory() as scratch:
        once, repeated = (prepare(args, copies, Path(scratch)) for copies in (1, COPIES))
        print(
            f"{once.megabytes:.1f} MB of {args.dictionary.name} in {once.documents:,} documents. "
            f"Runs of each: {args.runs}. Times leave out start-up and reading the documents.\n"
            "Tokenloom also removes punctuation and finds sentences, so token counts differ.\n"
        )
        rows = [row for task in RACES for row in race(task, once, args.runs)]
        print(harness.markdown_table(rows))
        print(
            f"\nStreaming from JSON Lines, one run each. The larger file is the same documents "
            f"{COPIES} times over under new ids, so its vocabulary is the same.\n"
        )
        print(harness.markdown_table(stream([once, repeated])))


def prepare(args: argparse.Namespace, copies: int, scratch: Path) -> Corpus:
    path = scratch / f"{copies}.jsonl"
    # In a process of its own, because this one's memory would count towards later peaks.
    with ProcessPoolExecutor(1) as pool:
        job = pool.submit(
            text_contenders.write_corpus, args.dictionary, args.megabytes, copies, path
        )
        documents, size = job.result()
    return Corpus(path, documents, size / 1e6)


def run(contender: str, corpus: Corpus) -> Run:
    report = corpus.path.with_name("report.json")
    process = harness.measure(
        [sys.executable, "-m", text_contenders.__name__, contender, corpus.path, report]
    )
    seconds, tokens = json.loads(report.read_text())
    print(f"{contender}, {corpus.megabytes:.0f} MB: {seconds:.2f} s", file=sys.stderr)
    return Run(seconds, process.peak_bytes, tokens)


def race(task: str, corpus: Corpus, runs: int) -> list[dict[str, str]]:
    # In turn, so that a slow spell of the machine hits all of them.
    rounds = [[run(contender, corpus) for contender in RACES[task]] for _ in range(runs)]
    results = list(zip(*rounds, strict=True))
    peer = harness.median_seconds(results[-1])
    return [
        {
            "task": task,
            "tool": contender.partition("_")[0],
            **describe(corpus, own),
            "times faster": f"{peer / harness.median_seconds(own):.1f}",
        }
        for contender, own in zip(RACES[task], results, strict=True)
    ]


def stream(corpora: Sequence[Corpus]) -> list[dict[str, str]]:
    runs = [run("tokenloom_streaming", corpus) for corpus in corpora]
    return [
        {
            "text": f"{corpus.megabytes:.0f} MB",
            **describe(corpus, [own]),
            "times the memory": f"{own.peak_bytes / runs[0].peak_bytes:.2f}",
        }
        for corpus, own in zip(corpora, runs, strict=True)
    ]


def describe(corpus: Corpus, runs: Sequence[Run]) -> dict[str, str]:
    return {
        "tokens": f"{runs[0].tokens:,}",
        "time": harness.describe_time(runs),
        "MB/s": f"{corpus.megabytes / harness.median_seconds(runs):.1f}",
        "memory": harness.describe_memory(runs),
    }


if __name__ == "__main__":
    main()
