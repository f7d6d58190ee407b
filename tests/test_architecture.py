import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.cli.test_tokenize import collated

ROOT = Path(__file__).resolve().parents[1]

# A package may import only from the layers before its own.
LAYERS = [
    {"support"},
    {"config", "io"},
    {"events", "text"},
    {"sources"},
    {"views", "training", "demo"},
    {"project"},
    {"resources"},
    {"assets"},
    {"api"},
    {"cli"},
]
HEIGHT = {package: height for height, layer in enumerate(LAYERS) for package in layer}

SOURCES = {
    ("tokenloom", *path.relative_to(home).parts): path
    for home, pattern in [(ROOT / "tokenloom", ""), (ROOT, "assets/"), (ROOT, "resources/")]
    for path in home.glob(f"{pattern}**/*.py")
}


def imports():
    """Each import inside a subpackage, as that subpackage, the file and the dotted name's parts."""
    for parts, path in SOURCES.items():
        for node in ast.walk(ast.parse(path.read_bytes())) if parts[1][0] != "_" else []:
            if isinstance(node, ast.Import | ast.ImportFrom):
                base = list(parts[: -getattr(node, "level", 0)])
                base += node.module.split(".") if getattr(node, "module", None) else []
                for alias in node.names:
                    yield (
                        parts[1].removesuffix(".py"),
                        "/".join(parts),
                        base + alias.name.split("."),
                    )


def test_imports_point_one_way():
    upward = [
        (file, ".".join(name[:3]))
        for package, file, name in imports()
        if name[0] == "tokenloom" and name[1] != package and HEIGHT[name[1]] >= HEIGHT[package]
    ]
    assert upward == []


def test_only_assets_and_resources_import_dagster():
    importers = {package for package, _, name in imports() if name[0].startswith("dagster")}
    assert importers == {"assets", "resources"}


def test_no_private_part_of_dagster_is_imported():
    names = [name for _, _, name in imports() if name[0].startswith("dagster")]
    assert [name for name in names if any(part.startswith("_") for part in name)] == []


def test_pyproject_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(parts[:-1]) for parts in SOURCES}


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"dagster", "duckdb", "numpy", "polars", "pyarrow", "pydantic", "rich"}),
        (["tokenize", "-p", "."], {"dagster", "duckdb", "polars", "rich"}),
    ],
)
def test_a_command_imports_only_what_it_needs(tmp_path, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "tokenloom", *arguments]
    folder = collated(tmp_path / "events")
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "typer" in imported
    assert imported & unwanted == set()
