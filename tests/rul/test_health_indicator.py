"""Signal normalization, replacement detection and the replacement log."""

import numpy as np
import pandas as pd
import pytest
from factories import make_filter_readings
from rul.filter_cases import END_TIME, assert_matches_simulation, create_model, fit_hourly_model, make_hourly_readings

# Each function maps the signal and the hour to a disturbed signal.
SIGNAL_DISTURBANCES = {
    "none": lambda signal, hour: signal,
    "stopped_fan": lambda signal, hour: signal.mask(hour % 168 > 120, 0.3),
    "detached_tube": lambda signal, hour: signal.mask(hour.between(9400, 9480), 100),
    "humid_days": lambda signal, hour: signal * np.where(hour % 700 < 24, 1.3, 1),
    "spikes": lambda signal, hour: signal.mask(hour % 97 == 0, 2000).mask(hour % 89 == 0, 0),
    "short_gaps": lambda signal, hour: signal.mask(hour % 7 == 1),
}


@pytest.fixture(scope="module")
def variable_airflow_readings():
    readings = make_hourly_readings()
    hour = readings["hour"]
    relative_airflow = np.select([hour % 168 > 140, hour % 24 < 8, hour > 9400], [0, 0.5, 0.8], 1)
    return readings.assign(dp=readings["dp"] * relative_airflow**1.7, airflow=2000 * relative_airflow)


@pytest.fixture(scope="module")
def airflow_model(variable_airflow_readings):
    return create_model(airflow="airflow", rated_airflow=2000).fit(variable_airflow_readings)


@pytest.mark.parametrize("disturbance", SIGNAL_DISTURBANCES)
def test_split_cycles_ignores_signal_disturbance(disturbance):
    readings = make_hourly_readings()
    readings["dp"] = SIGNAL_DISTURBANCES[disturbance](readings["dp"], readings["hour"])
    assert_matches_simulation(create_model().fit(readings).forecast(readings))


def test_split_cycles_ignores_outage():
    readings = make_hourly_readings().query("not 9300 <= hour <= 9500")
    assert_matches_simulation(create_model().fit(readings).forecast(readings))


def test_split_cycles_supports_falling_signal():
    readings = make_hourly_readings()
    readings["dp"] = 1100 - readings["dp"]
    assert_matches_simulation(create_model(limit=600).fit(readings).forecast(readings))


def test_split_cycles_prefers_logged_time_to_nearby_detection():
    log = pd.DataFrame({"unit": ["F1"], "at": [END_TIME - pd.Timedelta(days=21)]})
    forecast = fit_hourly_model().forecast(make_hourly_readings(), log)
    assert forecast["replacements"].tolist() == [4, 4, 4]
    assert forecast["age"].tolist() == pytest.approx([21, 50, 80])


def test_split_cycles_starts_new_cycle_at_replacement_logged_after_last_reading():
    log = pd.DataFrame({"unit": ["F3"], "at": [END_TIME + pd.Timedelta(hours=5)]})
    forecast = fit_hourly_model().forecast(make_hourly_readings(), log).loc["F3"]
    assert forecast[["replacements", "age"]].tolist() == [5, 0]
    assert forecast["rul"] == pytest.approx(100, abs=5)
    assert np.isnan(forecast["normalized_reading"])


def test_normalizer_recovers_airflow_exponent(airflow_model):
    assert airflow_model.health_indicator_.normalizer.airflow_exponent == pytest.approx(1.7, abs=0.02)


def test_normalizer_removes_effect_of_reduced_airflow(airflow_model, variable_airflow_readings):
    assert_matches_simulation(airflow_model.forecast(variable_airflow_readings))


def test_normalizer_preserves_the_signal_outside_fog():
    readings = make_filter_readings({"F1": 60, "F2": 30})
    humidity = np.random.default_rng(0).uniform(40, 100, len(readings))
    fog_factor = 1 + 0.02 * (humidity - 91).clip(0)
    model = create_model(environment=["humidity"])
    fleet = list(model.reading_columns.iter_units(readings.assign(dp=readings["dp"] * fog_factor, humidity=humidity)))
    model.fit_health_indicator(fleet, has_datetime_axis=True)
    assert np.median(model.health_indicator_.normalizer.transform(fleet[0]).gain) == pytest.approx(1, abs=0.003)
