"""Windows, tags, chunks and the export, on copies of the NCBI abstracts.

Example: python -m benchmarks.text_for_models --copies 20 200
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import harness

ABSTRACTS = harness.SHARED / "data" / "ncbi_disease" / "abstracts.jsonl"
MODELS = ("google-bert/bert-base-uncased", "openai-community/gpt2")
WINDOW, OVERLAP = 128, 32


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, nargs="+", default=[20, 200], help="corpus sizes")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "tokenizers"))
    print(harness.markdown_table([measure_export(copies) for copies in args.copies]), end="\n\n")
    print(harness.markdown_table([measure_inputs(model, args.copies[0]) for model in MODELS]))


def measure_export(copies: int) -> dict[str, str]:
    """Bundle the copies with GPT-2, and time the command that exports them."""
    lines = [json.dumps({"text": row["text"]}) + "\n" for row in _abstracts()]
    tokenloom = harness.program("tokenloom")
    with tempfile.TemporaryDirectory() as scratch:
        source, bundle, tensors = (Path(scratch, name) for name in ("a.jsonl", "bundle", "out"))
        with source.open("w", encoding="utf-8") as file:
            for _ in range(copies):
                file.writelines(lines)
        settings = ["cleaning_profile=clinical", f"subword.source={MODELS[1]}"]
        harness.measure([tokenloom, "bundle", source, "-o", bundle, *settings])
        runs = [harness.measure([tokenloom, "export", "-p", bundle, "-o", tensors])]
        (split,) = json.loads((tensors / "export.json").read_bytes())["splits"]
    return {
        "tokens": f"{split['tokens']:,}",
        "export": harness.describe_time(runs),
        "peak memory": harness.describe_memory(runs),
    }


def measure_inputs(model: str, copies: int) -> dict[str, str]:
    """Time each step from a bundle, and count the mentions that return from their tags."""
    from tokenloom import text

    rows = _abstracts() * copies
    mentions, row = [each["mentions"] for each in rows], {"tokenizer": model}

    def timed(name: str, work: Callable[[], Any]) -> Any:
        began, result = time.perf_counter(), work()
        row[name] = f"{time.perf_counter() - began:.2f} s"
        return result

    config = {"cleaning_profile": "clinical", "subword": {"source": model}}
    bundle = text.preprocess_corpus([each["text"] for each in rows], config)
    windows = text.make_windows(bundle, WINDOW, overlap=OVERLAP)
    timed("windows", lambda: windows[:])
    tags, names = timed("spans to tags", lambda: text.spans_to_tags(windows, mentions))
    found = timed("tags to spans", lambda: text.tags_to_spans(windows, tags, names))
    timed("chunks", lambda: text.make_chunks(bundle, WINDOW))
    pairs = zip(mentions, found.values(), strict=True)
    exact = sum(len(set(map(tuple, given)) & set(back)) for given, back in pairs)
    return row | {"exact mentions": f"{exact:,} of {sum(map(len, mentions)):,}"}


def _abstracts() -> list[dict[str, Any]]:
    return [json.loads(line) for line in ABSTRACTS.read_text("utf-8").splitlines()]


if __name__ == "__main__":
    main()
