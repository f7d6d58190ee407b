"""Checking settings against a model, with every problem reported at once in plain words."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from tokenloom.config.overrides import DOTTED_KEYS, ImpliedMapping
from tokenloom.config.yaml_files import find_lines, read_yaml
from tokenloom.support.errors import TokenloomError, suggest

MAX_PROBLEMS_SHOWN = 20

Model = TypeVar("Model", bound=BaseModel)
Keys = tuple[str | int, ...]
# For each unknown key, told apart by the identity of its value, the keys allowed in its place.
_AllowedKeys = dict[tuple[object, int], list[str]]

_EXPECTED = {
    "bool": "true or false",
    "dict": "a mapping of key: value",
    "float": "a number",
    "int": "a whole number",
    "list": "a list, such as [a, b]",
    "model": "a mapping of key: value",
    "path": "a path",
    "string": "text",
    "tuple": "a list, such as [a, b]",
}


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, but got {_describe_value(value)}")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_boolean)]
"""A whole number. A plain `int` field would read `true` as 1."""

Number = Annotated[float, BeforeValidator(_refuse_boolean)]

ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
"""For a `Literal` of lower-case words."""


def choose(value: Any, names: Sequence[str], aliases: Mapping[str, str]) -> str:
    """Return the name that `value` spells or is an alias of, in any case, or raise ValueError."""
    meanings = {**{name.casefold(): name for name in names}, **aliases}
    typed = "none" if value is None else str(value)
    if typed.casefold() not in meanings:
        raise ValueError(f'"{typed}" is not a choice. {suggest(typed, names)}')
    return meanings[typed.casefold()]


def one_of(*names: str, **aliases: str) -> BeforeValidator:
    """Make a validator that accepts what `choose` does."""
    return BeforeValidator(lambda value: choose(value, names, aliases))


class Settings(BaseModel):
    """The base of all settings: frozen, and with no unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _note_allowed_keys(cls, data: Any, info: ValidationInfo) -> Any:
        # Pydantic's error for an unknown key does not say which nested model refused it.
        if isinstance(data, Mapping) and info.context and "allowed" in info.context:
            names = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = ((key, id(value)) for key, value in data.items() if key not in names)
            info.context["allowed"].update(dict.fromkeys(unknown, names))
        return data


def read_config(
    config: Path | str | Mapping[str, Any] | None, name: str, example: str, overridden: bool = False
) -> tuple[Mapping[str, Any], str, Path | None]:
    """Read a config given as a YAML file or a mapping, as the last arguments of `parse_settings`.

    Errors call a mapping `name`, and show `example` as a line that a config might have. They say
    so if the file will be `overridden`.
    """
    source = Path(config).expanduser() if isinstance(config, str | Path) else None
    data = read_yaml(source) if source else {} if config is None else config
    origin = str(source or name)
    if not isinstance(data, Mapping):
        raise TokenloomError(f'{origin}: expected lines of key: value, such as "{example}".')
    return data, f"{origin} with overrides" if source and overridden else origin, source


def parse_settings(model: type[Model], data: Any, origin: str, source: Path | None = None) -> Model:
    """Check `data` against `model`, and report all its problems in one TokenloomError.

    Each line of the error starts with `origin`. Given the YAML file that `data` came from as
    `source`, it names the line too.
    """
    allowed: _AllowedKeys = {}
    folder = source.parent if source else Path()  # where a `ProjectPath` starts
    try:
        return model.model_validate(data, context={"allowed": allowed, "folder": folder})
    except ValidationError as error:
        problems = _problems(error.errors(), data, allowed)
    typed = read_yaml(source) if source else None
    shown = problems[:MAX_PROBLEMS_SHOWN]
    numbers = find_lines(source, [keys for keys, _ in shown]) if source else [None] * len(shown)
    lines = []
    for (keys, cause), line in zip(shown, numbers, strict=True):
        where, found = [origin], _descend(data, keys)
        # A value that an override changed is not the fault of the file's line.
        if line and _descend(typed, keys) == found:
            where.append(f"line {line}")
        if isinstance(found[1], ImpliedMapping) and found[0] == keys and not cause.endswith("?"):
            cause += f" {DOTTED_KEYS}"
        if keys:
            where.append(".".join(map(str, keys)))
        lines.append(f"{', '.join(where)}: {cause}")
    if len(problems) > len(lines):
        lines.append(f"There are {len(problems) - len(lines):,} more problems.")
    raise TokenloomError("\n".join(lines))


def _problems(
    errors: Sequence[ErrorDetails], data: Any, allowed: _AllowedKeys
) -> list[tuple[Keys, str]]:
    located = [(_keys(error, data), error) for error in errors]
    # A union reports each of its branches. Those of the wrong type say nothing if another fits.
    fitting = {
        keys[:length]
        for keys, error in located
        for length in range(len(keys) + (not _is_wrong_type(error)))
    }
    problems = (
        (keys, _cause(error, allowed))
        for keys, error in located
        if not (_is_wrong_type(error) and keys in fitting)
    )
    return list(dict.fromkeys(problems))


def _is_wrong_type(error: ErrorDetails) -> bool:
    return error["type"].endswith("_type") or error["type"] == "is_instance_of"


def _keys(error: ErrorDetails, data: Any) -> Keys:
    if error["type"] == "missing":
        return (*_descend(data, error["loc"][:-1])[0], error["loc"][-1])
    return _descend(data, error["loc"])[0]


def _descend(data: Any, steps: Keys) -> tuple[Keys, Any]:
    """Follow `steps` into `data`, past names of union branches. Return the keys and the value."""
    found = []
    for step in steps:
        if (isinstance(data, Mapping) and step in data) or (
            isinstance(data, list | tuple) and step in range(len(data))
        ):
            found.append(step)
            data = data[step]  # type: ignore[index]
    return tuple(found), data


def _cause(error: ErrorDetails, allowed: _AllowedKeys) -> str:
    kind, value = error["type"], error["input"]
    if kind == "extra_forbidden":
        key = error["loc"][-1]
        if str(key).startswith("\xa0"):
            return "this line is indented with non-breaking spaces. Use plain ones."
        names = allowed.get((key, id(value)))
        return f"unknown key. {suggest(str(key), names)}" if names else "unknown key."
    if kind == "missing":
        return "this key is required."
    if kind == "value_error":
        message = str(error["ctx"]["error"])
        return message if message.endswith((".", "?")) else f"{message}."
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected and kind.endswith(("_type", "_parsing", "_from_float")):
        bracketed = isinstance(value, list) and len(value) == 1  # as YAML reads [UNK]
        quotable = kind == "string_type" and (bracketed or isinstance(value, int | float))
        remedy = " Put it in quotes." if quotable else ""
        if isinstance(value, str) and ":\xa0" in value:
            remedy = " The space after its colon is a non-breaking one. Use a plain one."
        return f"expected {expected}, but got {_describe_value(value)}.{remedy}"
    return f"{error['msg'].removeprefix('Input ')}, but got {_describe_value(value)}."


def _describe_value(value: Any) -> str:
    if value is None:
        return "no value"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list" if value else "an empty list"
    text = str(value)
    shown = text if len(text) <= 60 else f"{text[:60]}..."
    return f'"{shown}"' if isinstance(value, str) else shown
