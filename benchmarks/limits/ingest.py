"""The limits of YAML, overrides, expressions, raw tables and joins."""

import gzip
import json
from collections.abc import Callable
from pathlib import Path

from benchmarks.limits.case import Case, Prepare

CONFIG = """\
subject_id: id
reference: {table: labs, start_time: at}
entries:
  - table: labs
    code: test
    time: at
"""
HEADER, ROW = "id,at,test", "1,2020-01-01,a"
ENDLESS = "    hierarchy: {column: test, parent_expr: test || 'x'}\n"
MIB = 2**20


def collating(
    more_config: str = "", table: Callable[[], str] = lambda: f"{HEADER}\n{ROW}\n"
) -> Prepare:
    def prepare(folder: Path) -> list[str]:
        (folder / "config.yaml").write_text(CONFIG + more_config, "utf-8")
        (folder / "labs.csv.gz").write_bytes(gzip.compress(table().encode(), 1))
        return ["collate", "-c", "config.yaml", "-r", ".", "-p", "out"]

    return prepare


def aliases(first: str, link: str, levels: int) -> Prepare:
    lines = (f"a{n + 1}: &a{n + 1} {link.replace('*', f'*a{n}')}\n" for n in range(levels))
    return collating(f"a0: &a0 {first}\n" + "".join(lines))


def expression(text: str) -> Prepare:
    return collating(f"    with_col_expr: {json.dumps(text)}\n")


def chain(link: str, times: int) -> Prepare:
    return expression('pl.col("test")' + link * times)


def summed(terms: int) -> Prepare:
    return expression(f"pl.sum_horizontal({'pl.lit(1),' * terms})")


def wide(columns: int) -> Prepare:
    names = "".join(f",c{n}" for n in range(columns - 3))
    return collating(table=lambda: f"{HEADER}{names}\n{ROW}{',' * (columns - 3)}\n")


def long_row(size: int) -> Prepare:
    return collating(table=lambda: f"{HEADER},note\n{ROW},{'x' * size}\n")


def titled(lines: int) -> Prepare:
    return collating(table=lambda: "title\n" * lines + f"{HEADER}\n{ROW}\n")


def joining(joins: int, rows: int = 1, matches: int = 1, onto: str = "entry") -> Prepare:
    """Join a table again and again to `rows` subjects, each of which `matches` rows of it."""
    join = {"table": "names", "key": "test", "validation": "m:m"}
    tables = [join | {"column_prefix": f"j{n}_"} for n in range(joins)]
    names = [f"j{n}_name" for n in range(joins)]
    parts: dict[str, dict[str, object]] = {
        "reference": {"table": "labs", "start_time": "at"},
        "entry": {"table": "labs", "code": names if onto == "entry" else "test", "time": "at"},
    }
    parts[onto]["augmentation_tables"] = tables
    config = {"subject_id": "id", "reference": parts["reference"], "entries": [parts["entry"]]}

    def prepare(folder: Path) -> list[str]:
        labs = "".join(f"{n},2020-01-01,a\n" for n in range(rows))
        arguments = collating(table=lambda: f"{HEADER}\n{labs}")(folder)
        (folder / "config.yaml").write_text(json.dumps(config), "utf-8")
        (folder / "names.csv").write_text("test,name\n" + "a,b\n" * matches, "utf-8")
        return arguments

    return prepare


DOUBLING = '.str.replace_all("a", "aa")'
CASES = [
    Case("YAML just under 1 MiB", collating("#" * (MIB - 1000))),
    Case("YAML of 50 MiB", collating("#" * 50 * MIB), "limit of 1 MiB"),
    Case("YAML nested 100,000 deep", collating("a: " + "[" * 100_000), "limit of 50 levels"),
    Case("YAML of 250,000 values", collating(f"a: [{'1,' * 250_000}]"), "200,000 values"),
    Case("YAML aliases for 9^20 values", aliases("x", f"[{'*, ' * 9}]", 20), "200,000 values"),
    Case("YAML merge keys for 9^20 keys", aliases("{x: 1}", f"{{<<: [{'*, ' * 9}]}}", 20), "limit"),
    Case("YAML aliases for 3 GB of text", aliases("x" * 500_000, f"[{'*, ' * 9}]", 4), "limit"),
    Case("YAML alias inside itself", collating("a: &a [*a]"), "its own anchor"),
    Case(
        "override nested 10,000 deep",
        lambda folder: [*collating()(folder), "a." * 10_000 + "a=1"],
        "limit of 50 levels",
    ),
    Case("expression of 99,000 characters", expression(f"'{'x' * 99_000}' as x")),
    Case("expression of 101,000 characters", expression("x" * 101_000), "100,000 characters"),
    Case("expression nested 149 deep", chain(".str.reverse()", 149)),
    Case("expression nested 5,000 deep", chain(".str.reverse()", 5_000), "150 levels"),
    Case("SQL nested 20,000 deep", expression("(" * 20_000 + "1" + ")" * 20_000), "SQL"),
    Case("expression of 4,900 operations", summed(4_900)),
    Case("expression of 5,100 operations", summed(5_100), "5,000 operations"),
    Case("13 replacements that each double", chain(DOUBLING, 13)),
    Case("40 replacements that each double", chain(DOUBLING, 40), "10,000 times"),
    Case("padding to a billion characters", chain(".str.zfill(1000000000)", 1), "at most 1,000"),
    Case("splitting into a billion parts", chain('.str.splitn("", 1000000000)', 1), "at most"),
    Case("hierarchy with no top", collating(ENDLESS), "limit of 100 levels"),
    Case("join of 1,448 rows to 1,448 each", joining(1, rows=1_448, matches=1_448)),
    Case("join of 10,000 rows to 10,000 each", joining(1, 10_000, 10_000), "limit of 2,097,152"),
    Case("20 joins that each double the rows", joining(20, matches=2)),
    Case("40 joins that each double the rows", joining(40, matches=2), "limit of 2,097,152"),
    Case(
        "reference joined to 20,000 rows each",
        joining(1, 20_000, 20_000, onto="reference"),
        "limit of 2,097,152",
    ),
    Case("100 joins of 500,000 rows", joining(100, rows=500_000)),
    Case("100 joins onto a reference of 500,000", joining(100, rows=500_000, onto="reference")),
    Case("5,000 joins", joining(5_000), "limit of 100"),
    Case("table of 20,000 columns", wide(20_000)),
    Case("table of 200,000 columns", wide(200_000), "limit of 20,000"),
    Case("CSV row just under 4 MiB", long_row(4 * MIB - 1000)),
    Case("gzipped CSV row of 200 MiB", long_row(200 * MIB), "4 MiB"),
    Case("CSV header in line 199", titled(198)),
    Case("CSV header in line 300", titled(299), "has no column"),
]
