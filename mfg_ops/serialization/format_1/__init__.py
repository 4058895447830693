"""Conversion of format 1, which mfg-ops 0.1.0 wrote and which identifies objects by class and attribute name.

The tables map those names to version 1 of each schema. Later changes to a schema belong in its upgrade functions, so
the tables do not change.
"""

from typing import Any

from mfg_ops.errors import DataError
from mfg_ops.serialization.format_1 import classify, impute, preprocessing, rul

CLASS_MAPPINGS = preprocessing.CLASS_MAPPINGS | impute.CLASS_MAPPINGS | classify.CLASS_MAPPINGS | rul.CLASS_MAPPINGS


def convert_node(class_name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return the format-2 manifest node for a format-1 object. Nested objects in `state` are not converted."""
    if class_name not in CLASS_MAPPINGS:
        raise DataError(f'The model archive contains the unknown class "{class_name}". Retrain the model.')
    mapping = CLASS_MAPPINGS[class_name]
    fields = {mapping.renamed.get(name, name): node for name, node in state.items() if name not in mapping.dropped}
    return {"type": mapping.type_id, "version": 1, "fields": fields}
