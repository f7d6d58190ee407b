"""The limits of tokenizing, code maps, labels and exports."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from benchmarks.limits.case import Case, Prepare, tokenize
from tokenloom.events.tokenizer_file import MAX_FILE_BYTES

START = datetime(2024, 1, 1)
TOKENIZE = ["tokenize", "-p", "."]
MAP_HEADER = "code,new_code,scale,offset,reason\n"


def collate(folder: Path, codes: int = 1, splits: int = 1, days: int = 2) -> None:
    """A subject for each split, with each code at the start and again `days` later."""
    subjects = pl.DataFrame(
        {"subject_id": range(splits), "split": ["train", *(f"s{n}" for n in range(1, splits))]}
    )
    subjects.write_parquet(folder / "subject_splits.parquet")
    events = pl.DataFrame({"code": [f"LAB//{n}" for n in range(codes)], "numeric_value": 1.0})
    times = pl.DataFrame({"time": [START, START + timedelta(days=days)]})
    events = subjects.select("subject_id").join(events, how="cross").join(times, how="cross")
    events.write_parquet(folder / "meds.parquet")


def tokenized(folder: Path, codes: int = 1, splits: int = 1) -> None:
    collate(folder, codes, splits)
    tokenize(folder)


def tokenizing(settings: Mapping[str, object], codes: int = 1, days: int = 2) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        collate(folder, codes, days=days)
        (folder / "config.yaml").write_text(json.dumps(settings))
        return [*TOKENIZE, "-c", "config.yaml"]

    return prepare


def wildcards(count: int) -> Prepare:
    return tokenizing({"bins_by_code": {f"*//*{n}*x": 2 for n in range(count)}}, codes=20_000)


def spacers(count: int) -> Prepare:
    return tokenizing({"insert_spacers": True, "spacers": {f"m{n}": n for n in range(count)}})


def mapping(rules: int, reason: int = 0) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        collate(folder, rules)
        rows = (f"LAB//{n},NEW//{n % 100},2,,{'x' * reason}\n" for n in range(rules))
        (folder / "map.csv").write_text(MAP_HEADER + "".join(rows))
        return [*TOKENIZE, "--code-map", "map.csv"]

    return prepare


def saved_with(section: str) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        tokenized(folder)
        (folder / "edited.yaml").write_text((folder / "tokenizer.yaml").read_text() + section)
        return [*TOKENIZE, "-t", "edited.yaml"]

    return prepare


def saved_of_size(size: int, edited: bool = False) -> Prepare:
    """Add words to a saved tokenizer, up to `size` bytes. An edited one needs the YAML parser."""

    def prepare(folder: Path) -> list[str]:
        tokenized(folder)
        head, _, rest = (folder / "tokenizer.yaml").read_text().partition("\nsubjects:")
        head, lookup = head.partition("\ndecoding:")[0], rest.partition("\nlookup:\n")[2]
        first, row = lookup.count("\n"), '  "DIAGNOSIS//{0:08}": {0}\n'
        end = first + (size - len(head) - len(lookup) - 100) // len(row.format(10**6))
        with (folder / "large.yaml").open("w") as file:
            file.write(f"{head}\nlookup:{'  # edited' * edited}\n{lookup}")
            file.writelines(map(row.format, range(first, end)))
        return [*TOKENIZE, "-t", "large.yaml"]

    return prepare


def oversized(folder: Path) -> list[str]:
    collate(folder)
    with (folder / "large.yaml").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    return [*TOKENIZE, "-t", "large.yaml"]


def aliases(levels: int) -> str:
    lines = (f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, levels))
    return "extra:\n  a0: &a0 x\n" + "".join(lines)


def winnowing(settings: Mapping[str, object], codes: int = 1) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        tokenized(folder, codes)
        (folder / "config.yaml").write_text(json.dumps(settings))
        return ["winnow", "-p", ".", "-c", "config.yaml"]

    return prepare


def numbered(form: str, count: int) -> Sequence[str]:
    return [form.format(n) for n in range(count)]


def patterns(count: int) -> Prepare:
    return winnowing({"outcome_tokens": numbered("*LAB//{}x", count)}, codes=20_000)


def exporting(splits: int) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        tokenized(folder, splits=splits)
        return ["export", "-p", ".", "-o", "tensors"]

    return prepare


CLOCKS = {"insert_clocks": True}
EVERY_LAB = {"outcome_tokens": ["LAB//*"]}
YEAR = 365 * 86_400

CASES = [
    Case("1,000 bins for 1,000 codes", tokenizing({"n_bins": 1000}, codes=1000)),
    Case("1,001 bins", tokenizing({"n_bins": 1001}), "1000"),
    Case("1,000 fixed edges", tokenizing({"bins_by_code": {"*": [*range(1000)]}}), "999 edges"),
    Case("9 cuts of a code", tokenizing({"code_parts": {"*": [*range(1, 10)]}}), "up to 8"),
    Case("1,000 wildcard patterns on 20,000 codes", wildcards(1000)),
    Case("1,001 wildcard patterns", wildcards(1001), "limit of 1,000"),
    Case("50,000 spacers", spacers(50_000)),
    Case("996,000 clock tokens for a subject", tokenizing(CLOCKS, days=166_000)),
    Case("17 million clock tokens for a subject", tokenizing(CLOCKS, days=2_900_000), "1,000,000"),
    Case("a code map of 200,000 rules", mapping(200_000)),
    Case("a code map of 200,001 rules", mapping(200_001), "200,000 rules"),
    Case("a code map of 65 million characters", mapping(65_000, 1000), "64,000,000 characters"),
    Case("tokenizer.yaml nested 17 deep", saved_with(f"extra: {'[' * 17}{']' * 17}"), "16 levels"),
    Case("tokenizer.yaml nested 100,000 deep", saved_with(f"extra: {'[' * 100_000}"), "nest"),
    Case("tokenizer.yaml with aliases that expand 9^11 times", saved_with(aliases(12)), "aliases"),
    Case("tokenizer.yaml of 128 MiB", saved_of_size(128 << 20)),
    Case("tokenizer.yaml of 64 MiB, edited by hand", saved_of_size(64 << 20, True)),
    Case("tokenizer.yaml past its limit of size", oversized, "at most"),
    Case("1,000 outcomes", winnowing(EVERY_LAB, codes=1000)),
    Case("1,001 outcomes", winnowing(EVERY_LAB, codes=1001), "limit is 1,000"),
    Case("1,000 outcome patterns on 20,000 words", patterns(1000)),
    Case("1,001 outcome patterns", patterns(1001), "limit of 1,000"),
    Case("100 splits to label", winnowing({"splits": numbered("s{}", 100)})),
    Case("101 splits to label", winnowing({"splits": numbered("s{}", 101)}), "limit of 100"),
    Case("a horizon of 200 years", winnowing({"horizon_after_threshold_s": 200 * YEAR})),
    Case("a horizon of 201 years", winnowing({"horizon_after_threshold_s": 201 * YEAR}), "horizon"),
    Case("an export of 100 splits", exporting(100)),
    Case("an export of 101 splits", exporting(101), "at most 100"),
]
