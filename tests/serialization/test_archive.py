import io
import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

from mfg_ops.errors import DataError
from mfg_ops.preprocessing import NumericEncoder, TableEncoder
from mfg_ops.serialization import FORMAT_VERSION, Field, Schema, dumps, loads, register_schemas


@dataclass
class Sensor:
    name: str
    limit_: float


def convert_limit_to_pascals(values):
    return {"name": values["name"], "limit": values["limit_kpa"] * 1000}


SENSOR_SCHEMA = Schema(
    "test.sensor",
    f"{__name__}:Sensor",
    ["name", Field("limit", "limit_"), Field("unit", "unit_", optional=True)],
    version=2,
    upgrades={1: convert_limit_to_pascals},
)


@pytest.fixture(autouse=True)
def register_sensor_schema():
    register_schemas([SENSOR_SCHEMA])


def build_archive(model_node, format_version=FORMAT_VERSION):
    manifest = {"format": format_version, "libraries": {"mfg-ops": "9"}, "model": model_node}
    buffer = io.BytesIO()
    np.savez(buffer, manifest=np.bytes_(json.dumps(manifest)))
    return buffer.getvalue()


def build_sensor_node(version=2, **fields):
    return {"type": "test.sensor", "version": version, "fields": fields}


@pytest.mark.parametrize(
    "value", [None, True, float("inf"), "Süd", [1, (2, "a")], {("a", 1): {"type": 2}}, Sensor("dp", 500.0)], ids=repr
)
def test_loads_restores_value(value):
    assert loads(dumps(value)) == value


@pytest.mark.parametrize("array", [np.eye(2, dtype=np.float32), np.array(["a", 1, None], dtype=object)])
def test_loads_restores_array(array):
    np.testing.assert_array_equal(loads(dumps(array)), array, strict=True)


def test_loads_restores_optional_field():
    sensor = Sensor("dp", 500.0)
    sensor.unit_ = "Pa"
    assert loads(dumps(sensor)).unit_ == "Pa"


def test_dumps_stores_schema_names_instead_of_python_names():
    manifest = json.loads(np.load(io.BytesIO(dumps(Sensor("dp", 500.0))))["manifest"].item())
    assert manifest["model"] == build_sensor_node(name="dp", limit=500.0)


def test_dumps_omits_private_attribute():
    sensor = Sensor("dp", 500.0)
    sensor._cache = object()
    assert vars(loads(dumps(sensor))) == {"name": "dp", "limit_": 500.0}


def test_dumps_rejects_attributes_that_differ_from_schema():
    sensor = Sensor("dp", 500.0)
    sensor.maximum_ = vars(sensor).pop("limit_")
    with pytest.raises(TypeError, match=r"missing \['limit_'\], unexpected \['maximum_'\]"):
        dumps(sensor)


def test_dumps_rejects_subclass_without_schema():
    class CalibratedSensor(Sensor):
        pass

    with pytest.raises(TypeError, match="CalibratedSensor: it has no schema"):
        dumps(CalibratedSensor("dp", 500.0))


def test_loads_upgrades_earlier_schema_version():
    assert loads(build_archive(build_sensor_node(version=1, name="dp", limit_kpa=0.5))) == Sensor("dp", 500.0)


def test_loads_converts_format_1_names():
    column_node = {"class": "Quantity", "state": {"name": "heat", "centre": 200.0, "scale": 10.0}}
    archive = build_archive({"class": "Encoding", "state": {"columns": {"tuple": [column_node]}}}, format_version=1)
    assert loads(archive) == TableEncoder((NumericEncoder("heat", 200.0, 10.0),))


INVALID_NODES = {
    "unknown type": ({"type": "fractions:Fraction", "version": 1, "fields": {}}, 'unknown type "fractions:Fraction"'),
    "unknown format-1 class": ({"class": "Fraction", "state": {}}, 'unknown class "Fraction"'),
    "newer version": (build_sensor_node(version=3), 'version 3 of "test.sensor".*Upgrade'),
    "missing field": (build_sensor_node(name="dp"), r"missing \['limit'\]"),
    "missing field in upgrade": (build_sensor_node(version=1, name="dp"), "'limit_kpa' is missing"),
    "unexpected field": (build_sensor_node(name="dp", limit=1, color="red"), r"unexpected \['color'\]"),
    "malformed node": ({"type": "test.sensor"}, "invalid object"),
}


@pytest.mark.parametrize(("node", "expected_message"), INVALID_NODES.values(), ids=INVALID_NODES)
def test_loads_rejects_invalid_node(node, expected_message):
    with pytest.raises(DataError, match=expected_message):
        loads(build_archive(node))


def test_loads_rejects_newer_format():
    with pytest.raises(DataError, match=r"from mfg-ops 9.*Upgrade"):
        loads(build_archive(None, FORMAT_VERSION + 1))


@pytest.mark.parametrize("changes", [{"type_id": "test.other"}, {"class_path": f"{__name__}:Other"}], ids=min)
def test_register_schemas_rejects_conflict(changes):
    with pytest.raises(ValueError, match="conflicts with the registered schema"):
        register_schemas([replace(SENSOR_SCHEMA, **changes)])


def test_schema_requires_upgrade_for_each_earlier_version():
    with pytest.raises(ValueError, match=r"must be \[1, 2\]; got \[1\]"):
        replace(SENSOR_SCHEMA, version=3)


def test_schema_rejects_duplicate_attribute():
    with pytest.raises(ValueError, match="duplicate"):
        replace(SENSOR_SCHEMA, fields=["name", Field("label", "name")])
