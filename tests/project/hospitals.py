"""Tiny projects, written in place."""

from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from tokenloom import Project
from tokenloom.project.runner import build_step
from tokenloom.project.status import Freshness
from tokenloom.support.compute import Compute


def write_dataset(folder, code="LAB//sodium", splits=(("p1", "train"), ("p2", "held_out"))):
    folder.mkdir(parents=True, exist_ok=True)
    events = {
        "subject_id": ["p1", "p1", "p2"],
        "time": [datetime(2020, 1, 1, hour) for hour in (1, 2, 3)],
        "code": [code] * 3,
        "numeric_value": pa.array([1, 2, 2], pa.float32()),
        "text_value": pa.nulls(3, pa.string()),
    }
    pq.write_table(pa.table(events), folder / "meds.parquet")
    rows = [{"subject_id": subject, "split": split} for subject, split in splits]
    pq.write_table(pa.Table.from_pylist(rows), folder / "subject_splits.parquet")


def write_project(folder, datasets=("a",), **sections):
    for name in datasets:
        if not (folder / "data" / name).exists():
            write_dataset(folder / "data" / name, code=f"LAB//{name}")
    file = {"datasets": {name: {"collated": f"data/{name}"} for name in datasets}, **sections}
    (folder / "tokenloom.yaml").write_text(yaml.safe_dump(file))
    return Project.load(folder)


def build(project, *names, force=False):
    """Build without Dagster, and give the labels of the steps that did work."""
    return [
        step.label
        for step in project._pipeline.steps
        if (step.name in names or not names)
        and build_step(step, project._pipeline.hashes, Compute.within(), force).reasons
    ]


def stale(project):
    return {
        s.label: why
        for s in project._pipeline.steps
        if (why := Freshness(project._pipeline.hashes).why_stale(s))
    }


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files}
