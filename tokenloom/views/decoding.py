"""SQL that turns tokens into their strings, and refuses to do so with the wrong vocabulary."""

from pathlib import Path

from tokenloom.views.quoting import literal, path_literal


def strings_by_token(rows: str, column: str) -> str:
    """A list to index by token. A token that the rows skip leaves a hole, not a shift."""
    return f"""(
        SELECT list({column} ORDER BY token)
        FROM (SELECT unnest(range(max(token) + 1)) AS token FROM {rows})
        LEFT JOIN {rows} USING (token))"""


def same_fingerprint(key: str, tokens: Path, vocabulary: Path) -> str:
    """Compared when the query runs, since a connection or a database file may outlive a run."""
    return " = ".join(
        f"(SELECT any_value(value) FROM parquet_kv_metadata({path_literal(path)}) "
        f"WHERE key = {literal(key)})"
        for path in (tokens, vocabulary)
    )


def or_refuse(condition: str, refusal: str) -> str:
    return f"CASE WHEN {condition} THEN true ELSE error({literal(refusal)}) END"
