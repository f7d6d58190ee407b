"""The project file's JSON Schema. To write it anew: python -m tokenloom.project.file.schema"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import BeforeValidatorFunctionSchema

from tokenloom.config.yaml_files import read_yaml
from tokenloom.project.file.config import DatasetConfig, ProjectConfig, source_keys
from tokenloom.project.file.outline import NAME
from tokenloom.project.state import SCHEMA

DESCRIPTIONS = Path(__file__).with_name("descriptions.yaml")

# Editors have this draft built in, and would fetch a later one.
_DRAFT = "http://json-schema.org/draft-07/schema#"
# Pydantic leaves the bounds of a type with a validator under its own names.
_RENAMED = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "prefixItems": "items",
}


class _AsTyped(GenerateJsonSchema):
    def function_before_schema(self, schema: BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Allow what our validators do: one item for a list, and a number for a name."""
        strict = super().function_before_schema(schema)
        if "items" in strict:
            return {"anyOf": [strict, strict["items"]]}
        if schema["schema"]["type"] == "str":
            return strict | {"type": ["string", "integer"]}
        return strict


def project_schema() -> dict[str, Any]:
    """Build the schema from the models, with the descriptions that editors show."""
    generated = ProjectConfig.model_json_schema(schema_generator=_AsTyped)
    schema: dict[str, Any] = _plain(generated, generated["$defs"])
    for section in ("datasets", "tokenizers", "corpora", "tasks"):
        schema["properties"][section]["propertyNames"] = {"pattern": f"^{NAME.pattern}$"}
    texts = read_yaml(DESCRIPTIONS)
    # Sources describe their own keys.
    fields = DatasetConfig.model_fields.items()
    texts["datasets"] |= {key: field.description for key, field in fields if field.description}
    texts["datasets"]["_"] += f" Each has exactly one of {source_keys()}."
    _describe(schema, texts, "tokenloom.yaml")
    return {"$schema": _DRAFT, **schema}


def _plain(node: Any, models: dict[str, Any]) -> Any:
    """Write references out, and drop the names and docstrings of classes."""
    if isinstance(node, list):
        return [_plain(item, models) for item in node]
    if not isinstance(node, dict):
        return node
    if reference := node.get("$ref"):
        node = models[reference.rpartition("/")[2]] | node
    return {
        _RENAMED.get(keyword, keyword): (
            # A setting may have the name of a keyword, as an entry's `description` has.
            {name: _plain(setting, models) for name, setting in value.items()}
            if keyword == "properties"
            else _plain(value, models)
        )
        for keyword, value in node.items()
        if keyword not in ("$defs", "$ref", "title", "description") and value is not None
    }


def _describe(node: dict[str, Any], texts: str | dict[str, Any], where: str) -> None:
    inner = {"_": texts} if isinstance(texts, str) else dict(texts)
    node["description"] = inner.pop("_")
    keys = keys_below(node)
    if unmatched := keys.keys() ^ inner.keys():
        raise ValueError(f"{DESCRIPTIONS.name} and the models differ under {where}: {unmatched}")
    for key, below in keys.items():
        _describe(below, inner[key], f"{where}.{key}")


def keys_below(node: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Give the settings one level down, by their keys."""
    return {key: below for form in forms(node) for key, below in form.get("properties", {}).items()}


def forms(node: Any) -> Iterator[dict[str, Any]]:
    """Yield a node and those that stand for it: its alternatives, and the items inside it."""
    if isinstance(node, dict):
        yield node
        for inner in (node.get("items"), node.get("additionalProperties"), *node.get("anyOf", ())):
            yield from forms(inner)


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(project_schema(), indent=1) + "\n", "utf-8", newline="\n")
