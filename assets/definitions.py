"""What Dagster loads: the project in TOKENLOOM_PROJECT or the current folder, else the demo."""

import os
from pathlib import Path

import dagster as dg
from tokenloom.assets.graph import build_definitions
from tokenloom.resources.project import ProjectResource

from tokenloom.project.location import PROJECT_FILE, PROJECT_VARIABLE, find_project
from tokenloom.project.project import Project


@dg.definitions
def defs() -> dg.Definitions:
    project = Project.load(_project_or_demo())
    return build_definitions(ProjectResource(project, project.compute()))


def _project_or_demo() -> Path:
    folder = find_project()
    if os.environ.get(PROJECT_VARIABLE) or (folder / PROJECT_FILE).exists():
        return folder
    demo = folder / "tokenloom-demo"
    if not (demo / PROJECT_FILE).exists():
        from tokenloom.demo.project import write_demo

        write_demo(demo)
    return demo
