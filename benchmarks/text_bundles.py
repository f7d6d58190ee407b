"""Time text bundles against `tokenizers` and tokie, and measure the memory of streaming.

Example: python -m benchmarks.text_bundles --megabytes 20 --runs 3 --only bert gpt2
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks import harness, text_contenders

MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
# Each task, with its subword model if it has one.
RACES = {"words": None, **MODELS}
STREAMS = {"stream-words": None, "stream-bert": MODELS["bert"]}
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
    digests: list[str]  # of the subwords' ids, starts and ends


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
    tasks = [*RACES, *STREAMS]
    parser.add_argument("--only", nargs="+", choices=tasks, default=tasks, help="the tasks to run")
    args = parser.parse_args()
    if not args.dictionary.is_file():
        sys.exit(f"{args.dictionary} is missing. Install dict-gcide, or give --dictionary.")

    if not find_spec("tokie"):
        sys.exit('tokie is not installed. Run: pip install ".[benchmarks]"')
    print(harness.describe_machine("tokenloom", "tokenizers", "tokie", "numba", "numpy"))
    with tempfile.TemporaryDirectory() as scratch:
        once = prepare(args, 1, Path(scratch))
        print(
            f"{once.megabytes:.1f} MB of {args.dictionary.name} in {once.documents:,} documents. "
            "Times leave out start-up, loading a tokenizer and, unless streaming, loading the "
            "compiled kernels and reading the documents."
        )
        if races := [task for task in RACES if task in args.only]:
            print(
                f"\nRuns of each: {args.runs}. Words have raw spans. Tokenloom also removes "
                "punctuation and finds sentences, so word counts differ.\n"
                "Subwords have ids, offsets and, but for tokie's, three masks, all in NumPy. "
                "Tokenloom's time includes cleaning and raw spans. The peers' text is cleaned "
                "beforehand.\n"
            )
            rows = [row for task in races for row in race(task, once, args.runs)]
            print(harness.markdown_table(rows))
        if streams := [task for task in STREAMS if task in args.only]:
            print(
                f"\nStreaming from JSON Lines, one run each. The larger file is the same documents "
                f"{COPIES} times over under new ids, so its vocabulary is the same.\n"
            )
            corpora = [once, prepare(args, COPIES, Path(scratch))]
            rows = [row for task in streams for row in stream(task, corpora)]
            print(harness.markdown_table(rows))


def prepare(args: argparse.Namespace, copies: int, scratch: Path) -> Corpus:
    path = scratch / f"{copies}.jsonl"
    # In a process of its own, because this one's memory would count towards later peaks.
    with ProcessPoolExecutor(1) as pool:
        job = pool.submit(
            text_contenders.write_corpus, args.dictionary, args.megabytes, copies, path
        )
        documents, size = job.result()
    return Corpus(path, documents, size / 1e6)


def run(contender: str, corpus: Corpus, model: str | None) -> Run:
    report = corpus.path.with_name("report.json")
    models = [model] if model else []
    process = harness.measure(
        [sys.executable, "-m", text_contenders.__name__, contender, corpus.path, report, *models]
    )
    seconds, tokens, digests = json.loads(report.read_text("utf-8"))
    print(contender, *models, f"on {corpus.megabytes:.0f} MB: {seconds:.2f} s", file=sys.stderr)
    return Run(seconds, process.peak_bytes, tokens, digests)


def race(task: str, corpus: Corpus, runs: int) -> list[dict[str, str]]:
    model = RACES[task]
    level = "subwords" if model else "words"
    tools = ["tokenloom", *(["tokie"] if model else []), "tokenizers"]
    # In turn, so that a slow spell of the machine hits all of them.
    rounds = [[run(f"{tool}_{level}", corpus, model) for tool in tools] for _ in range(runs)]
    if any(own.digests != theirs.digests for own, *_, theirs in rounds):
        sys.exit(f"With {model}, Tokenloom's ids or offsets differ from those of tokenizers.")
    results = list(zip(*rounds, strict=True))
    peer = harness.median_seconds(results[-1])
    return [
        {
            "task": task,
            "tool": tool,
            **describe(corpus, own),
            "times faster": f"{peer / harness.median_seconds(own):.1f}",
            "equal to tokenizers'": what_agrees(own[0], results[-1][0]),
        }
        for tool, own in zip(tools, results, strict=True)
    ]


def what_agrees(own: Run, library: Run) -> str:
    if not own.digests:
        return ""
    if own.digests == library.digests:
        return "ids and offsets"
    return "ids only" if own.digests[0] == library.digests[0] else "neither"


def stream(task: str, corpora: Sequence[Corpus]) -> list[dict[str, str]]:
    runs = [run("tokenloom_streaming", corpus, STREAMS[task]) for corpus in corpora]
    return [
        {
            "task": task,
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
