"""The registry of schemas. Only a class with a registered schema can be saved or built from an archive."""

from collections.abc import Iterable

from mfg_ops.errors import DataError
from mfg_ops.serialization.schema import Schema
from mfg_ops.serialization.schemas import BUILTIN_SCHEMAS

_schemas_by_type_id: dict[str, Schema] = {}
_schemas_by_class_path: dict[str, Schema] = {}


def register_schemas(schemas: Iterable[Schema]) -> None:
    """Allow `dumps` and `loads` to process the classes that `schemas` describe.

    Registering an equal schema again has no effect. A different schema for a registered type id or class raises
    ValueError.
    """
    for schema in schemas:
        for existing in (_schemas_by_type_id.get(schema.type_id), _schemas_by_class_path.get(schema.class_path)):
            if existing is not None and existing != schema:
                raise ValueError(
                    f'Schema "{schema.type_id}" for {schema.class_path} conflicts with the registered schema '
                    f'"{existing.type_id}" for {existing.class_path}.'
                )
        _schemas_by_type_id[schema.type_id] = schema
        _schemas_by_class_path[schema.class_path] = schema


def get_schema_by_type_id(type_id: str) -> Schema:
    """Return the schema for a type id from an archive. Raise DataError if none is registered."""
    if type_id not in _schemas_by_type_id:
        raise DataError(f'The model archive contains the unknown type "{type_id}". Upgrade mfg-ops to load it.')
    return _schemas_by_type_id[type_id]


def get_schema_by_class(cls: type) -> Schema:
    """Return the schema of exactly `cls`, not of a base class. Raise TypeError if none is registered."""
    class_path = f"{cls.__module__}:{cls.__qualname__}"
    if class_path not in _schemas_by_class_path:
        raise TypeError(f"Cannot serialize {class_path}: it has no schema. Add one with register_schemas.")
    return _schemas_by_class_path[class_path]


register_schemas(BUILTIN_SCHEMAS)
