"""A source of any kind, with a code map applied to its events."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from tokenloom.events.code_maps.applying import apply_code_map
from tokenloom.events.code_maps.rules import CodeMap, read_code_map
from tokenloom.io.collated import EVENTS_FILE
from tokenloom.io.publishing import Staging
from tokenloom.project.stages.sources import Source
from tokenloom.project.stages.step import StepResult
from tokenloom.sources.meds.metadata import DESCRIPTIONS_FILE, read_descriptions, write_descriptions
from tokenloom.support.compute import Compute


def with_code_map(source: Source, path: Path) -> Source:
    def build(staging: Staging, compute: Compute) -> StepResult:
        code_map = read_code_map(path)  # first, so that a mistake in it costs no collating
        made = source.events.build(staging, compute)
        events = staging.path(EVENTS_FILE)
        counts, notices = apply_code_map(code_map, events, events, compute)
        if DESCRIPTIONS_FILE in staging.names:
            _rename_described(code_map, staging.path(DESCRIPTIONS_FILE))
        return replace(made, counts={**made.counts, **counts}, notices=[*made.notices, *notices])

    def files() -> dict[str, Path]:
        return {**source.events.files(), "code map": path}

    return replace(source, events=replace(source.events, build=build, files=files))


def _rename_described(code_map: CodeMap, path: Path) -> None:
    """Where codes merge, the one that keeps its name keeps its description."""
    renamed = pl.col("code").replace({rule.code: rule.new_code for rule in code_map.rules})
    described = read_descriptions(path).sort(renamed != pl.col("code"), "code")
    merged = described.with_columns(renamed).unique("code", keep="first")
    write_descriptions(merged.sort("code"), path)
