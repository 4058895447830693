import subprocess
import sys
from pkgutil import resolve_name

import numpy as np
import pytest
from factories import make_filter_readings, make_parts_frame
from pandas.testing import assert_frame_equal

from mfg_ops.classify import DefectClassifier
from mfg_ops.names import LearnerName, RULMethodName
from mfg_ops.rul import FilterLifeModel
from mfg_ops.serialization import dumps, loads
from mfg_ops.serialization.format_1 import CLASS_MAPPINGS
from mfg_ops.serialization.registry import get_schema_by_class, get_schema_by_type_id
from mfg_ops.serialization.schemas import BUILTIN_SCHEMAS


@pytest.mark.parametrize("schema", BUILTIN_SCHEMAS, ids=lambda schema: schema.type_id)
def test_schema_class_path_names_defining_module(schema):
    assert get_schema_by_class(resolve_name(schema.class_path)) == schema


@pytest.mark.parametrize("class_name", CLASS_MAPPINGS)
def test_format_1_mapping_refers_to_registered_schema(class_name):
    type_id = CLASS_MAPPINGS[class_name].type_id
    assert get_schema_by_type_id(type_id).type_id == type_id


def test_serialization_imports_no_estimator_library():
    code = "import sys, mfg_ops.serialization; print(sorted({'sklearn', 'pandas', 'torch'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("method", [name.value for name in LearnerName])
def test_loads_preserves_classifier_predictions(method):
    training_frame = make_parts_frame(missing_fraction=0.03)
    test_frame = make_parts_frame(seed=1, missing_fraction=0.2)
    model = DefectClassifier(0.5, [method], random_state=0)
    model.fit(training_frame.drop(columns=["id", "result"]), training_frame["result"])
    np.testing.assert_allclose(loads(dumps(model)).predict_proba(test_frame), model.predict_proba(test_frame))


@pytest.mark.parametrize("method", [name.value for name in RULMethodName])
def test_loads_preserves_rul_forecasts(method):
    readings = make_filter_readings({"F1": 20, "F2": 70})
    model = FilterLifeModel(limit=500, unit="unit", time="at", signal="dp", method=method).fit(readings)
    assert_frame_equal(loads(dumps(model)).predict(readings), model.predict(readings), check_exact=True)
