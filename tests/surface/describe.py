"""The public interface, one fact a line: python -m tests.surface.describe"""

import dataclasses
import dis
import inspect
import shutil
import tempfile
import typing
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

import typer
from pydantic import BaseModel
from pydantic_core import to_json
from tokenloom.assets.definitions import project_definitions

from tokenloom.cli.app import app
from tokenloom.views.query import VIEWS

MODULES = ["tokenloom", "tokenloom.text"]
OTHER_NAMES = [
    "tokenloom.assets.component.TokenloomComponent",
    "tokenloom.assets.definitions.defs",
    "tokenloom.assets.definitions.project_definitions",
    "tokenloom.assets.definitions.project_partitions",
    "tokenloom.resources.compute.ComputeResource",
    "tokenloom.resources.duckdb.DuckDBResource",
]
RAISED = {"<RunFailedError>": "tokenloom.project.summary.RunFailedError"}
# The project file holds every other config, so its keys are theirs too.
SETTINGS = {
    "project": "tokenloom.project.file.config.ProjectConfig",
    "resource": "tokenloom.resources.compute.ComputeResource",
    "files": "tokenloom.text.FilesSpec",
    "component": "tokenloom.assets.component.TokenloomComponent",
    "duckdb": "tokenloom.resources.duckdb.DuckDBResource",
}
INTERNAL_RESOURCES = {"tokenloom", "tokenloom_io_manager"}
PROTOCOLS = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"}
A_PROJECT = Path(__file__).parents[1] / "formats" / "inputs"


def facts():
    return [*python_facts(), *command_facts(), *setting_facts(), *view_facts(), *graph_facts()]


def python_facts():
    names = [f"{module}.{name}" for module in MODULES for name in resolve_name(module).__all__]
    named = {name: resolve_name(name) for name in names + OTHER_NAMES}
    # A class that a public function returns is public too, though its import path is not.
    waiting, seen = list(named.items()), [id(thing) for thing in named.values()]
    waiting += [(name, resolve_name(path)) for name, path in RAISED.items()]
    for name, thing in waiting:
        made_by_users = name in named
        yield f"python {name}{_signature(thing) if made_by_users and _is_ours(thing) else ''}"
        members = dict(_members(thing)) if inspect.isclass(thing) else {}
        for member, value in sorted(members.items()):
            yield f"python {name}.{member}{_signature(value)}"
        for kind in [kind for part in (thing, *members.values()) for kind in _returned(part)]:
            if id(kind) not in seen:
                seen.append(id(kind))
                waiting.append((f"<{kind.__name__}>", kind))


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("tokenloom")


def _members(kind):
    """A settings model's fields are left to `setting_facts`."""
    skipped = {"model_config", "model_post_init", "yield_for_execution", "build_defs"}
    skipped |= set(getattr(kind, "model_fields", ()))
    for owner in filter(_is_ours, reversed(kind.__mro__)):
        steps = dis.get_instructions(owner.__init__) if "__init__" in vars(owner) else []
        assigned = [step.argval for step in steps if step.opname == "STORE_ATTR"]
        for name in {*assigned, *inspect.get_annotations(owner), *vars(owner)} - skipped:
            if name in PROTOCOLS or not name.startswith("_"):
                value = getattr(kind, name, None)
                yield name, getattr(value, "__func__", value)


def _signature(thing):
    """Names, order and defaults. Annotations are spelled differently by each Python."""
    if inspect.isclass(thing) and issubclass(thing, BaseModel | Exception):
        return ""
    if not (inspect.isfunction(thing) or inspect.isclass(thing)):
        return ""
    signature = inspect.signature(thing)
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_plain(parameter.default))
        for parameter in signature.parameters.values()
        if parameter.name not in {"self", "cls"} and not parameter.name.startswith("_")
    ]
    return str(inspect.Signature(parameters))


def _plain(default):
    return default.__name__ if inspect.isroutine(default) else default


def _returned(thing):
    if isinstance(thing, property | cached_property):
        thing = thing.fget if isinstance(thing, property) else thing.func
    if inspect.isfunction(thing):
        hints = [thing.__annotations__.get("return")]
    else:
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else []
        hints = [field.type for field in fields if not field.name.startswith("_")]
    return [kind for hint in hints for kind in _classes_in(hint) if _is_ours(kind)]


def _classes_in(hint):
    if arguments := typing.get_args(hint):
        return [kind for argument in arguments for kind in _classes_in(argument)]
    return [hint] if inspect.isclass(hint) else []


def command_facts():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        called = f"command tokenloom {name}".strip()
        yield called
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for parameter in command.params:
            required = " required" * parameter.required
            if parameter in arguments:
                many = "..." * (parameter.nargs == -1)
                yield f"{called} argument {arguments.index(parameter) + 1}{many}{required}"
            else:
                value = "" if parameter.is_flag else " VALUE"
                flags = parameter.opts + parameter.secondary_opts
                yield from (f"{called} {flag}{value}{required}" for flag in flags)


def setting_facts():
    for title, model in SETTINGS.items():
        yield from dict.fromkeys(_keys(f"setting {title} ", resolve_name(model)))


def _keys(prefix, model):
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        nested = [kind for kind in _classes_in(field.annotation) if issubclass(kind, BaseModel)]
        if field.is_required():
            yield f"{key} required"
        elif nested:
            yield key
        else:
            default = field.get_default(call_default_factory=True)
            default = sorted(default) if isinstance(default, set | frozenset) else default
            yield f"{key} = {to_json(default).decode()}"
        for kind in nested:
            yield from _keys(f"{key}.", kind)


def view_facts():
    for view in VIEWS:
        for place, column in enumerate(view.columns, 1):
            yield f"view {view.name} {place} {column.name} {column.kind}"


def graph_facts():
    with tempfile.TemporaryDirectory() as scratch:
        definitions = project_definitions(shutil.copytree(A_PROJECT, Path(scratch, "project")))
        graph = definitions.resolve_asset_graph()
        names = {
            "asset": [key.to_user_string() for key in graph.get_all_asset_keys()],
            "check": [key.to_user_string() for key in graph.asset_check_keys],
            "job": [job.name for job in definitions.jobs],
            "schedule": [schedule.name for schedule in definitions.schedules or []],
            "sensor": [sensor.name for sensor in definitions.sensors or []],
            "resource": definitions.resources.keys() - INTERNAL_RESOURCES,
        }
    return [f"{kind} {name}" for kind in names for name in sorted(names[kind])]


if __name__ == "__main__":
    print(*facts(), sep="\n")
