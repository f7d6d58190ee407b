"""pyproject.toml and constraints.txt name the libraries and files that the code needs."""

import ast
import re
import sys
import tomllib

import pytest

from tests.test_architecture import ROOT, SOURCES

pytestmark = pytest.mark.slow

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PROJECT = PYPROJECT["project"]
EXTRAS = PROJECT["optional-dependencies"]
USED_WITHOUT_IMPORT = {"dagster-webserver", "tzdata"}


def names(requirements):
    return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}


def imported_libraries():
    modules = set()
    for path in SOURCES.values():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    tops = {module.partition(".")[0] for module in modules} - {"tokenloom"}
    others = tops - sys.stdlib_module_names
    return {"pyyaml" if top == "yaml" else top.replace("_", "-") for top in others}


def test_the_libraries_declared_are_those_imported():
    optional = (EXTRAS[extra] for extra in EXTRAS.keys() - {"benchmarks", "dev", "examples"})
    declared = names(PROJECT["dependencies"]).union(*map(names, optional))
    assert declared == imported_libraries() | USED_WITHOUT_IMPORT


def test_every_library_has_a_tested_version():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pinned = names(line for line in lines if not line.startswith("#"))
    assert names(PROJECT["dependencies"]).union(*map(names, EXTRAS.values())) <= pinned


def test_every_data_file_goes_into_the_wheel():
    patterns = PYPROJECT["tool"]["setuptools"]["package-data"]
    packages = {".".join(parts[:-1]): path.parent for parts, path in SOURCES.items()}
    present, packed = set(), set()
    for package, folder in packages.items():
        present.update(folder.rglob("[!.]*.*"))
        for pattern in patterns["*"] + patterns.get(package, []):
            packed.update(folder.glob(pattern))
    left_out = {path for path in present - packed if "__pycache__" not in path.parts}
    assert {path for path in left_out if path.suffix != ".py"} == set()
