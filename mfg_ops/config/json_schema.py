"""The JSON Schema of plant.yaml, which an editor uses for completion and validation."""

from typing import Any

from mfg_ops.config.models import DEFAULT_KIND, ModelConfig
from mfg_ops.config.plant import PlantConfig

# The sections that accept a scalar in place of a mapping.
SHORTHAND_SECTIONS = ("ReplacementLogConfig", "ChannelConfig", "RemindersConfig", "HistorianConfig")


def build_json_schema() -> dict[str, Any]:
    """Return the schema of the file as users write it, with the keys of every installed model kind."""
    schema = PlantConfig.model_json_schema()
    _add_model_kinds(schema["$defs"])
    # `historian` and `tags` can replace these keys.
    group_schema = schema["$defs"]["FilterGroupConfig"]
    group_schema["required"] = [key for key in group_schema["required"] if key not in ("unit", "time")]
    del schema["$defs"]["TagsConfig"]["required"]
    schema = _allow_yaml_forms(schema)
    for name in SHORTHAND_SECTIONS:
        schema["$defs"][name]["type"] += ["string", "number"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _add_model_kinds(definitions: dict[str, Any]) -> None:
    """Replace the definition of `ModelConfig` with a choice among the config classes of the kinds."""
    from mfg_ops.kinds import list_kinds  # The kinds import this package.

    kind_schemas = []
    for kind in list_kinds():
        if not issubclass(kind.config_class, ModelConfig):
            continue
        kind_schema = kind.config_class.model_json_schema()
        definitions |= kind_schema.pop("$defs", {})
        kind_schema["properties"]["kind"] = {"const": kind.name}
        if kind.name != DEFAULT_KIND:
            kind_schema["required"].append("kind")
        kind_schemas.append(kind_schema)
    definitions[ModelConfig.__name__] = {"anyOf": kind_schemas}


def _allow_yaml_forms(node: Any) -> Any:
    """Widen pydantic's types, which describe validated values, to those of the file, and drop the generated titles.

    In the file, a scalar may stand for a list, any value may be empty or a ${NAME}, and an editor reads the label 1 as
    a number.
    """
    if isinstance(node, list):
        return [_allow_yaml_forms(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {
        key: _allow_yaml_forms(value) for key, value in node.items() if not (key == "title" and isinstance(value, str))
    }
    match node:
        case {"type": "array", "items": item_schema}:
            return {"anyOf": [node, item_schema]}
        case {"type": "string" | "number" | "integer"} if "enum" not in node:
            return node | {"type": ["string", "number", "boolean", "null"]}
        case {"type": "object"}:
            return node | {"type": ["object", "null"]}
    return node
