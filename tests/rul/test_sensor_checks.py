"""The `at_limit` and `stuck` columns of a forecast."""

import pytest
from rul.filter_cases import fit_hourly_model, make_unit_frame


def forecast_signal(signal):
    return fit_hourly_model().forecast(make_unit_frame(signal)).iloc[0]


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        pytest.param([480, 485, 490, 495], False, id="below_limit"),
        pytest.param([480, 485, 490, 505], True, id="one_reading"),
        pytest.param([300, 600, 300, 480, 490, 505], False, id="one_reading_after_spike"),
        pytest.param([300, 600, 300, 480, 505, 505], True, id="two_readings_after_spike"),
    ],
)
def test_is_at_limit_requires_second_reading_only_after_spike(signal, expected):
    assert forecast_signal(signal)["at_limit"] == expected


def test_measure_flatline_duration_reports_abnormal_run():
    assert forecast_signal([*range(200, 220), *[220] * 25])["stuck"] == pytest.approx(1)


def test_measure_flatline_duration_ignores_normal_run_of_coarse_sensor():
    assert forecast_signal([200] * 20 + [210] * 20 + [220] * 25)["stuck"] == 0
