"""Reading and writing of model archives.

An archive is a NumPy .npz file. Its entry `manifest` is a JSON object with the keys `format` (the format version),
`libraries` (library versions) and `model`. The other entries are the model's arrays. In `model`, scalars and lists are
plain JSON, and every other value is one of these objects:

    {"seconds": number}                                      a timedelta
    {"tuple": [item, ...]}
    {"dict": [[key, value], ...]}
    {"objects": [item, ...]}                                 an array of dtype object
    {"array": entry_name}                                    any other array
    {"type": type_id, "version": n, "fields": {name: value}} an instance of a class with a schema
    {"class": class_name, "state": {attribute: value}}       an instance in format 1
"""

import io
import json
from collections.abc import Mapping
from datetime import timedelta
from functools import cache
from importlib import metadata
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from mfg_ops.errors import DataError
from mfg_ops.serialization import format_1
from mfg_ops.serialization.registry import get_schema_by_class, get_schema_by_type_id

FORMAT_VERSION = 2
RECORDED_LIBRARIES = ("mfg-ops", "lightgbm", "numpy", "pandas", "scikit-learn", "scipy")
MANIFEST_ENTRY = "manifest"


@cache
def get_library_versions() -> dict[str, str]:
    """Return the installed version of each library that a loaded model depends on."""
    return {name: metadata.version(name) for name in RECORDED_LIBRARIES}


def dumps(model: Any) -> bytes:
    """Serialize `model` to an archive.

    Raises
    ------
    TypeError
        If `model` contains an object that has no schema, or whose public attributes differ from its schema.
    """
    arrays: dict[str, Any] = {}
    manifest = {"format": FORMAT_VERSION, "libraries": get_library_versions(), "model": _encode_value(model, arrays)}
    arrays[MANIFEST_ENTRY] = np.bytes_(json.dumps(manifest))
    buffer = io.BytesIO()
    # np.savez_compressed has no parameter for the compression level, and is several times slower.
    with ZipFile(buffer, "w", ZIP_DEFLATED, compresslevel=1) as zip_file:
        for name, array in arrays.items():
            with zip_file.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)
    return buffer.getvalue()


def loads(archive: bytes) -> Any:
    """Build the model in `archive`, which may have the current or any earlier format.

    Raises
    ------
    DataError
        If the archive has a newer format, or contains an unknown type, a newer schema version or invalid fields.
    """
    with np.load(io.BytesIO(archive), allow_pickle=False) as entries:
        manifest = json.loads(entries[MANIFEST_ENTRY].item())
        if manifest["format"] > FORMAT_VERSION:
            raise DataError(
                f"The model archive has format {manifest['format']} from mfg-ops {manifest['libraries']['mfg-ops']}, "
                f"and this release supports formats up to {FORMAT_VERSION}. Upgrade mfg-ops to load it."
            )
        return _decode_value(manifest["model"], entries)


def _encode_value(value: Any, arrays: dict[str, Any]) -> Any:
    """Return the JSON form of `value`, and add the arrays that it refers to to `arrays`."""
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case timedelta():
            return {"seconds": value.total_seconds()}
        case list():
            return [_encode_value(item, arrays) for item in value]
        case tuple():
            return {"tuple": _encode_value(list(value), arrays)}
        case dict():
            return {"dict": [_encode_value([key, item], arrays) for key, item in value.items()]}
        case np.ndarray() if value.dtype == object:
            return {"objects": _encode_value(value.tolist(), arrays)}
        case np.ndarray():
            entry_name = str(len(arrays))
            arrays[entry_name] = value
            return {"array": entry_name}
        case _:
            schema = get_schema_by_class(type(value))
            fields = {name: _encode_value(item, arrays) for name, item in schema.extract_values(value).items()}
            return {"type": schema.type_id, "version": schema.version, "fields": fields}


def _decode_value(node: Any, arrays: Mapping[str, Any]) -> Any:
    """Build the value whose JSON form is `node`."""
    match node:
        case list():
            return [_decode_value(item, arrays) for item in node]
        case {"seconds": seconds}:
            return timedelta(seconds=seconds)
        case {"tuple": items}:
            return tuple(_decode_value(items, arrays))
        case {"dict": pairs}:
            return dict(_decode_value(pairs, arrays))
        case {"objects": items}:
            return np.array(_decode_value(items, arrays), dtype=object)
        case {"array": entry_name}:
            return arrays[entry_name]
        case {"type": type_id, "version": version, "fields": fields}:
            schema = get_schema_by_type_id(type_id)
            values = {name: _decode_value(item, arrays) for name, item in fields.items()}
            return schema.build_instance(values, version)
        case {"class": class_name, "state": state}:
            return _decode_value(format_1.convert_node(class_name, state), arrays)
        case dict():
            raise DataError(
                f"The model archive contains an invalid object with the keys {sorted(node)}. "
                "Restore the archive from a backup, or retrain the model."
            )
        case _:
            return node
