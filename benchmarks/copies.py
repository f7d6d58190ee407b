"""The search for copies across splits: what it finds, and its time and memory as a corpus grows.

Example: python -m benchmarks.copies --documents 10000 100000 --memory 500MB
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness

WORDS = 150  # in each note
PLANTED = 20  # every other one with a twentieth of its words replaced
ALL_EDITED = "each note outside train is an edited copy"
# Each kind of corpus, and how many words at the start of a note are the same in all the notes.
KINDS = {"distinct notes": 0, "one template": 110, "identical notes": WORDS, ALL_EDITED: 0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--memory", default="500MB", help="the budget")
    args = parser.parse_args()

    print(harness.describe_machine("tokenloom", "polars", "duckdb"))
    rows = [measure(kind, size, args.memory) for kind in KINDS for size in args.documents]
    print(harness.markdown_table(rows))


def measure(kind: str, size: int, memory: str) -> dict[str, str]:
    """Bundle one corpus, which looks for its copies, and then time that search alone."""
    with tempfile.TemporaryDirectory() as scratch:
        notes, out = Path(scratch, "notes.parquet"), Path(scratch, "bundle")
        megabytes = harness.apart(write_notes, notes, size, kind) / 1e6
        command = [harness.program("tokenloom"), "bundle", notes, "-o", out, "--memory", memory]
        whole = harness.measure([*command, "split_column=split"])
        seconds, found, others = harness.apart(search_again, out, memory)
    return {
        "corpus": kind,
        "notes": f"{size:,} ({megabytes:.0f} MB)",
        "all of `bundle`": f"{whole.seconds:.1f} s, {whole.peak_bytes / 1e6:.0f} MB",
        "the search's CPU time": f"{seconds:.2f} s",
        "planted copies found": f"{found} of {PLANTED}",
        "other pairs": f"{others:,}",
    }


def write_notes(path: Path, size: int, kind: str) -> int:
    """Write notes of pieces of the NCBI abstracts, a fifth outside train. Return their bytes."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    lines = (harness.SHARED / "data/ncbi_disease/abstracts.jsonl").read_text("utf-8").splitlines()
    words = pa.array([word for line in lines for word in json.loads(line)["text"].split()])
    random = np.random.default_rng(0)
    # Runs of three words, so that common phrases recur as they do in prose.
    starts = random.integers(len(words) - 3, size=(size, WORDS // 3, 1), dtype=np.int32)
    chosen = (starts + np.arange(3, dtype=np.int32)).reshape(size, WORDS)
    chosen[:, : KINDS[kind]] = np.arange(KINDS[kind])
    if kind == ALL_EDITED:
        chosen[:-1:5, 10:] = chosen[1::5, 10:]
    planted = np.arange(PLANTED) * (size // PLANTED // 5 * 5)
    if KINDS[kind] == WORDS:  # these must not hide among the identical ones
        chosen[planted + 1] = random.integers(len(words), size=(PLANTED, WORDS))
    chosen[planted] = chosen[planted + 1]
    chosen[planted[::2], 7::20] = random.integers(len(words), size=(PLANTED // 2, 8))
    offsets = np.arange(size + 1) * WORDS
    texts = pc.binary_join(pa.LargeListArray.from_arrays(offsets, words.take(chosen.ravel())), " ")
    ids = [f"note-{row}" for row in range(size)]
    for number, row in enumerate(planted):
        ids[row : row + 2] = f"copy-{number}", f"original-{number}"
    splits = np.where(np.arange(size) % 5, "train", "held_out")
    pq.write_table(pa.table({"id": ids, "split": splits, "text": texts}), path, 5_000)
    return int(texts.nbytes)


def search_again(bundle: Path, memory: str) -> tuple[float, int, int]:
    """Time the search by itself, and count its planted pairs and its others."""
    import polars as pl
    from pydantic import ByteSize, TypeAdapter

    from tokenloom.support.compute import Compute
    from tokenloom.text.copies import write_copies

    compute = Compute.within(memory=TypeAdapter(ByteSize).validate_python(memory))
    began = time.process_time()
    write_copies(bundle / "documents.parquet", bundle / "again.parquet", compute)
    seconds = time.process_time() - began
    pairs = pl.read_parquet(bundle / "copies.parquet")
    if not pairs.equals(pl.read_parquet(bundle / "again.parquet")):
        sys.exit("Two searches of one corpus gave different pairs.")
    original = pl.col("document_id").str.replace("copy", "original")
    found = len(pairs.filter(original == pl.col("training_document_id")))
    return seconds, found, len(pairs) - found


if __name__ == "__main__":
    main()
