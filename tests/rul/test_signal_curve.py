"""The expected signal of a filter over its whole life."""

from copy import copy

import numpy as np
import pytest
from rul.filter_cases import WEAR_LAWS, create_model, make_calendar_readings, make_unit_frame


@pytest.fixture(scope="module")
def readings():
    return make_calendar_readings("cubic", interval_days=102, days=400)


@pytest.fixture(scope="module")
def model(readings):
    return create_model().fit(readings)


def predict_curves(model, readings):
    forecasts = {}
    model.forecast(readings, on_unit=forecasts.__setitem__)
    return {unit: model.predict_signal_curve(forecast) for unit, forecast in forecasts.items()}


def test_predict_signal_curve_follows_the_true_law(model, readings):
    curves = predict_curves(model, readings)
    assert [curve.observed_age for curve in curves.values()] == pytest.approx([8, 25, 45], abs=1)
    for curve in curves.values():
        assert curve.age[0] == 0
        assert (np.diff(curve.age) > 0).all()
        np.testing.assert_allclose(curve.signal, 100 + 400 * WEAR_LAWS["cubic"](curve.age / 100), rtol=0.06)


def test_predict_signal_curve_ends_at_the_unit_limit_despite_max_age(model, readings):
    curve = predict_curves(copy(model).set_params(max_age=50, unit_limits={"F2": 400}), readings)["F2"]
    assert curve.signal[-1] == pytest.approx(400)
    assert curve.age[-1] == pytest.approx(88.5, abs=3)


def test_predict_signal_curve_returns_none_without_a_point_estimate(model):
    assert predict_curves(model, make_unit_frame([150] * 9000)) == {"X": None}
