"""Fuzz our parsers: python -m benchmarks.fuzz_expressions [--seconds N] [--seed N] [PARSER ...]

Any input must work or be refused with a TokenloomError, and a well-formed one must read back as it
was written. The first input of each kind of failure is printed, to be kept as a test.
"""

import argparse
import json
import sys
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, get_args

import polars as pl

from tokenloom.config.overrides import apply_overrides
from tokenloom.config.yaml_files import parse_yaml
from tokenloom.io.tables.time_text import TimeUnit
from tokenloom.io.tables.times import TimeOptions, read_times
from tokenloom.sources.collating.jobs import collate_events
from tokenloom.sources.config import CollationConfig, Entry, SplitSettings, load_collation
from tokenloom.sources.expressions import tree as allowed
from tokenloom.support.compute import Compute
from tokenloom.support.errors import TokenloomError

SLOW_SECONDS = 5

TABLES = {
    "stays.csv": "id,at\n1,2020-01-01\n2,2020-01-02\n",
    "labs.csv": "id,at,s,n,b\n1,2020-01-01 10:00,é a,1.5,yes\n1,2020-03-29 02:30,,-2,no\n2,,x,,\n",
}
ENTRY = {"table": "labs", "code": "s", "time": "at"}
CONFIG = {
    "subject_id": "id",
    "reference": {"table": "stays", "start_time": "at"},
    "entries": [ENTRY],
}
NOISE = [*"()[]{}'\"\\.,:;=~*&!|%#<>+-_ \n\t\0é\udcff\u2028\u0663", "9" * 30, "1e999", "--", "<<"]
COLUMNS = ["s", "n", "b", "at", "id"]
VALUES = [
    *("0", "1", "-1", "2.5", "1000000", "9" * 30, "None", "True", "[]", "[1, 2]", '["x", None]'),
    *('""', '"x"', '"n"', '"("', '"1d"', '"%Y"', '"%"', '"2020-01-01"', '"UTC"', '"{}"', '"*"'),
    *("{1: 2}", '{"x": "y"}', "pl.Int8", "pl.Date", "str", "float", 'pl.Datetime("ns")'),
]
SQL_VALUES = ["1", "-1", "2.5", "9" * 30, "null", "true", "''", "'x%'", "'('", "'2020-01-01'", "*"]
SQL_FORMS = [
    *(f"({{}} {sign} {{}})" for sign in [*"+-*/%^=<", "||", "and", "or", "like", "not ilike"]),
    *(f"{name}({{}})" for name in ("abs", "sum", "avg", "year", "date", "trim", "count", "not")),
    *(f"{name}({{}}, {{}})" for name in ("round", "left", "nullif", "strptime", "strftime")),
    *(f"{name}({{}}, {{}}, {{}})" for name in ("substr", "replace", "split_part", "greatest")),
    *(f"cast({{}} as {kind})" for kind in ("int", "date", "bool", "text", "interval", "int[]")),
    *("{} in ({}, {})", "{} between {} and {}", "case when {} then {} else {} end", "{} is null"),
    *("first({} order by {})", "count(distinct {})", "max({}) filter (where {})", "concat()"),
    *("interval ({}) day", "extract(hour from {})", "count(order by {})", "coalesce({}, {})"),
]
KEYS = [
    *CollationConfig.model_fields,
    *(f"entries.0.{name}" for name in Entry.model_fields),
    *(f"subject_splits.{name}" for name in SplitSettings.model_fields),
]
YAML = [
    *(*COLUMNS, *VALUES, "null", "days", "ms", "tab", "utf-16", "idna", ",", "%d/%m/%Y", "dates"),
    *("&a [*a]", "{<<: 1}", "{<<: [{a: 1}]}", "!!str [1]", "!!int x", '"\\x00"', "1.0e+999", "<<"),
]
FORMATS = ["%d/%m/%Y %H:%M:%S", "%Y%m%d%H%M%S", "%b %d, %Y %I:%M:%S %p", "%Y-%j %T", "%d.%m.%Y %T"]


def mutated(rng: Random, text: str) -> str:
    """Half of the time, with a few slips of the hand."""
    for _ in range(rng.choice([0, 0, 0, 1, 1, 3])):
        at = rng.randint(0, len(text))
        added = rng.choice(["", rng.choice(NOISE), text[rng.randint(0, at) : at]])
        text = text[:at] + added + text[at + rng.randint(0, 2) :]
    return text


def polars_form(rng: Random, depth: int) -> str:
    if not depth:
        return f'pl.col("{rng.choice(COLUMNS)}")'
    first = polars_form(rng, depth - 1)
    rest = [
        rng.choice(VALUES) if rng.random() < 0.7 else polars_form(rng, depth - 1)
        for _ in range(rng.choice([0, 0, 1, 1, 1, 2]))
    ]
    if rest and rng.random() < 0.15:
        return f"({first} {rng.choice([*'+-*/%&|<', '==', '**', '//'])} {rest[0]})"
    name = rng.choice(sorted(allowed.CALLS))
    if name.startswith("pl."):
        return f"{name}({', '.join(rng.sample([first, *rest], rng.randint(0, len(rest) + 1)))})"
    return f"{first}.{name}({', '.join(rest)})"


def sql_form(rng: Random, depth: int) -> str:
    if not depth or rng.random() < 0.2:
        return rng.choice(rng.choice([[f'"{name}"' for name in COLUMNS], SQL_VALUES]))
    return rng.choice(SQL_FORMS).format(*(sql_form(rng, depth - 1) for _ in range(3)))


def collate(config: CollationConfig, raw: Path) -> None:
    collate_events(config, raw, raw / "events.out", Compute(threads=1))


def expressions(rng: Random, raw: Path, tried: list[Any]) -> None:
    form, named = rng.choice([(polars_form, '({}).alias("s")')] * 3 + [(sql_form, "{} as s")])
    text = form(rng, rng.choice([1, 1, 2, 3]))
    text = named.format(mutated(rng, text) if rng.random() < 0.3 else text)
    setting: dict[str, Any] = {rng.choice(["filter_expr", "with_col_expr", "agg_expr"]): text}
    if "agg_expr" in setting:
        setting |= {"time": None, "static": True}
    tried.append(setting)
    collate(load_collation(CONFIG | {"entries": [ENTRY | setting]}), raw)


def overrides(rng: Random, raw: Path, tried: list[Any]) -> None:
    key, value = (mutated(rng, rng.choice(COLUMNS)).replace("\udcff", "") for _ in range(2))
    if key and '"' not in key:
        tried.append(f'a."{key}"={json.dumps(value)}')
        assert apply_overrides({}, tried) == {"a": {key: value}}
    tried[:] = [
        mutated(rng, rng.choice([f"{key}={rng.choice(YAML)}"] * 5 + [f"~{key}"]))
        for key in rng.choices(KEYS, k=rng.choice([1, 1, 2]))
    ]
    collate(load_collation(CONFIG, tried), raw)


def yaml(rng: Random, raw: Path, tried: list[Any]) -> None:
    forms = ["a: {}", "b: &a {}", "c: *a", "<<: {}", "  - {}", "? {}", "{}: |\n  x", "%YAML {}"]
    lines = (form.format(rng.choice(YAML)) for form in rng.choices(forms, k=rng.randint(1, 3)))
    tried.append(mutated(rng, "\n".join(lines)))
    parse_yaml(tried[0], "fuzz", typed=True)


def times(rng: Random, raw: Path, tried: list[Any]) -> None:
    zone = timezone(timedelta(minutes=15 * rng.randint(-48, 56)))
    instant = datetime(1700, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(17 * 10**9))
    spelling, unit = rng.choice([None, *FORMATS]), rng.choice(get_args(TimeUnit))
    text = instant.strftime(spelling) if spelling else instant.astimezone(zone).isoformat()
    tried += [text, spelling, unit]
    read = read_times(pl.Series([text]), TimeOptions("UTC", unit, spelling))
    assert read.times[0] == instant
    forms = [text, text, str(instant.timestamp()), "9999-12-31 23:59:59", "2021-03-14 02:30"]
    texts = [mutated(rng, form).replace("\udcff", "") for form in rng.choices(forms, k=8)]
    reading = TimeOptions(
        rng.choice(["UTC", "America/Chicago", "Pacific/Apia"]),
        unit,
        spelling and mutated(rng, spelling).replace("\udcff", ""),
        rng.choice([None, None, "s", "ns"]),
    )
    tried[:] = [texts, reading]
    together = read_times(pl.Series(texts), reading).times.to_physical()
    # How a value is read must not depend on its neighbours, which the size of a batch decides.
    alone = read_times(pl.Series(texts[-1:]), reading).times.to_physical()
    assert alone[0] == together[-1]


Attempt = Callable[[Random, Path, list[Any]], None]
PARSERS: dict[str, Attempt] = {
    each.__name__: each for each in (expressions, overrides, yaml, times)
}


def fuzz(name: str, seed: int, seconds: float, raw: Path) -> int:
    failures: set[str] = set()
    cases = refused = 0
    end = time.monotonic() + seconds
    while (start := time.monotonic()) < end:
        tried: list[Any] = []
        kind = detail = ""
        try:
            PARSERS[name](Random(f"{seed} {cases}"), raw, tried)
        except TokenloomError:
            refused += 1
        except (Exception, pl.exceptions.PanicException) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind, detail = f"{type(error).__name__} in {place.name}", str(error)[:200]
        if time.monotonic() - start > SLOW_SECONDS:
            kind = f"slow case {cases}"
        if kind and kind not in failures:
            failures.add(kind)
            print(f"{kind}: {detail!a}\n  {tried!a}", flush=True)
        cases += 1
    print(f"{name}: {cases:,} inputs, {refused:,} refused, {len(failures)} kinds of failure")
    return len(failures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=", ".join(PARSERS))
    parser.add_argument("--seconds", type=float, default=60, help="for each parser")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with TemporaryDirectory() as raw:
        for name, content in TABLES.items():
            Path(raw, name).write_text(content, "utf-8")
        failures = [
            fuzz(name, args.seed, args.seconds, Path(raw)) for name in args.parsers or PARSERS
        ]
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
