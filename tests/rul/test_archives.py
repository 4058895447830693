"""Serialization of fitted RUL models, including archives in format 1."""

import io
import json
import tarfile
from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from factories import make_filter_readings
from rul.filter_cases import create_model, fit_dusty_model, make_dusty_readings

from mfg_ops.names import RULMethodName
from mfg_ops.serialization import dumps, loads

RELEASE_DIRECTORY = Path(__file__).parents[1] / "stored" / "0.1.0"
# The released backup has no covariates. Release 0.1.0 wrote these archives of `fit_dusty_model` and their forecasts.
COVARIATE_ARCHIVE_DIRECTORY = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def released_models():
    """The RUL models in the backup of release 0.1.0, by method."""
    with tarfile.open(RELEASE_DIRECTORY / "backup.tgz") as backup:
        archives = [backup.extractfile(member).read() for member in backup if member.name.endswith("model.npz")]
    rul_archives = [archive for archive in archives if get_root_class_name(archive) == "FilterLifeModel"]
    return {model.method: model for model in map(loads, rul_archives)}


def get_root_class_name(format_1_archive):
    return json.loads(np.load(io.BytesIO(format_1_archive))["manifest"].item())["model"]["class"]


@pytest.mark.parametrize("method", ["wear", "paper"])
def test_loads_restores_forecasts(method):
    model = fit_dusty_model(method)
    readings = make_dusty_readings()
    pd.testing.assert_frame_equal(loads(dumps(model)).forecast(readings), model.forecast(readings), check_exact=True)


def test_loads_restores_trend_model():
    readings = make_filter_readings({"F1": 70}, days=49)
    model = create_model().fit(readings)
    pd.testing.assert_frame_equal(loads(dumps(model)).forecast(readings), model.forecast(readings), check_exact=True)


def test_dumps_stores_method_enum_as_plain_string():
    model = create_model(method=RULMethodName.PAPER).fit(make_filter_readings({"F1": 70}, days=49))
    assert type(loads(dumps(model)).method) is str


@pytest.mark.parametrize("method", ["wear", "paper"])
def test_loads_reproduces_released_predictions(released_models, method):
    expected = pd.DataFrame(json.loads((RELEASE_DIRECTORY / "answers.json").read_text())[method])
    predictions = released_models[method].predict(make_filter_readings({"F9": 60}, days=50))
    pd.testing.assert_frame_equal(predictions.reset_index(), expected, rtol=1e-8)


@pytest.mark.parametrize("method", ["wear", "paper"])
def test_loads_reproduces_format_1_forecasts_with_covariates(method):
    model = loads((COVARIATE_ARCHIVE_DIRECTORY / f"{method}.npz").read_bytes())
    readings = make_filter_readings({"F9": 60}, days=60).assign(dust=50.0, temperature=45.0, humidity=70.0)
    expected = json.loads((COVARIATE_ARCHIVE_DIRECTORY / "expected.json").read_text())[method]
    assert model.forecast(readings).loc["F9", list(expected)].to_dict() == pytest.approx(expected)


@pytest.mark.parametrize("method", ["wear", "paper"])
def test_released_model_forecasts_time_to_limit_of_unit(released_models, method):
    readings = make_filter_readings({"F9": 60}, days=50)
    model = released_models[method]
    rul = model.predict(readings).loc["F9", "rul"]
    assert 0 < copy(model).set_params(unit_limits={"F9": 300}).predict(readings).loc["F9", "rul"] < 0.6 * rul
