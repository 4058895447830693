"""Pickle-free serialization of fitted models, in a versioned format that later releases can load.

To store a new class, add a `Schema` to its package's table in `schemas/`, or pass one to `register_schemas`. To rename
or move a class or an attribute, edit only the Python names in its schema. To change what is stored, increment the
schema's `version` and add an upgrade function.
"""

from mfg_ops.serialization.archive import FORMAT_VERSION, dumps, get_library_versions, loads
from mfg_ops.serialization.registry import register_schemas
from mfg_ops.serialization.schema import Field, Schema

__all__ = ["FORMAT_VERSION", "Field", "Schema", "dumps", "get_library_versions", "loads", "register_schemas"]
