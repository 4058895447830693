"""The classification of falls, leaks, sensor faults, log entries and cleanings."""

from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME
from rul.filter_cases import END_TIME, create_model, fit_dusty_model, make_dusty_readings
from scipy.signal import lfilter

from mfg_ops.rul.normalization import SignalNormalizer

LIFETIME_DAYS = 80
TRAINING_DAYS = 260
EVENT_DAY = 300  # The filter of F1 is 60 days old, and reads 330 Pa.
DAYS = np.arange(0, 340, 0.25)
AGES = DAYS % LIFETIME_DAYS
REPLACEMENT_DAYS = np.arange(LIFETIME_DAYS, DAYS[-1], LIFETIME_DAYS)
NOISE = np.random.default_rng(0).normal(size=(2, len(DAYS)))
TRUE_SIGNAL = 100 * 5.02 ** (AGES / LIFETIME_DAYS)
SIGNAL = TRUE_SIGNAL + 2 * NOISE[0]
FROZEN_VALUE = SIGNAL[DAYS < EVENT_DAY][-1]

# The signal from EVENT_DAY onward, the expected condition, and a fragment of the expected note.
FAULTS = {
    "tear": (190 + 2 * NOISE[1], "suspected_leak", "not to the level of a new filter"),
    "widening_tear": (np.interp(DAYS, [300, 303], [330, 200]) + NOISE[1], "suspected_leak", "not to the level"),
    "collapse": (42 + 2 * NOISE[1], "suspected_leak", "far below"),
    "zero": (0 * DAYS, "sensor_fault", "reads zero"),
    "inches_of_water": (SIGNAL / 249.1, "sensor_fault", "changed its scale"),
    "tenfold": (SIGNAL * 10, "sensor_fault", "changed its scale"),
    "frozen": (FROZEN_VALUE + 0 * DAYS, "sensor_fault", "frozen"),
    "frozen_with_noise": (FROZEN_VALUE + 0.2 * NOISE[1], "sensor_fault", "frozen"),
    "positive_offset": (SIGNAL + 90, "sensor_fault", "shifted"),
    "negative_offset": (SIGNAL - 110, "sensor_fault", "shifted"),
}


def get_time(day):
    return START_TIME + pd.to_timedelta(day, "D")


def make_readings(signal=SIGNAL, airflow=1000.0, unit="F1"):
    return pd.DataFrame({"unit": unit, "at": get_time(DAYS), "dp": signal, "flow": airflow})


def make_log(days):
    return pd.DataFrame({"unit": "F1", "at": get_time(np.array(days))})


def change_signal(values, start_day=EVENT_DAY, end_day=np.inf, signal=SIGNAL):
    return np.where((start_day <= DAYS) & (end_day > DAYS), values, signal)


@cache
def fit_model(airflow="flow"):
    return create_model(airflow=airflow).fit(make_readings()[DAYS < TRAINING_DAYS])


@cache
def fit_fleet_model():
    """Fit to enough replacements to learn the wear at which they are usual."""
    fleet = pd.concat(make_readings(unit=unit)[DAYS < TRAINING_DAYS] for unit in ("F1", "F2", "F3"))
    return create_model(airflow="flow").fit(fleet)


def forecast_on(day, readings, log=None, airflow="flow"):
    return fit_model(airflow).forecast(readings, log, as_of=get_time(day)).loc["F1"]


@pytest.mark.parametrize("fault", FAULTS)
def test_forecast_flags_fault_and_counts_down(fault):
    values, expected_condition, expected_note = FAULTS[fault]
    signal = change_signal(values)
    forecast = forecast_on(EVENT_DAY + 5, make_readings(signal))
    assert (forecast["condition"], forecast["replacements"]) == (expected_condition, 3)
    assert expected_note in forecast["note"]
    assert forecast["rul"] == pytest.approx(15, abs=2)
    assert forecast["reading"] == signal[DAYS == EVENT_DAY + 5]


@pytest.mark.parametrize(("autocorrelation", "expected_range"), [(0, (0.4, 1)), (0.9, (0, 0.25))])
def test_forecast_flags_plateau_as_frozen_unless_signal_wanders(autocorrelation, expected_range):
    conditions = []
    for seed in range(30):
        innovations = np.random.default_rng(seed).normal(0, 2, len(DAYS))  # as noisy as the working sensor
        signal = change_signal(FROZEN_VALUE + lfilter([1], [1, -autocorrelation], innovations))
        conditions.append(forecast_on(EVENT_DAY + 18, make_readings(signal))["condition"])
    assert expected_range[0] <= conditions.count("sensor_fault") / len(conditions) <= expected_range[1]


@pytest.mark.parametrize("fault", FAULTS)
def test_forecast_resumes_after_fault_ends(fault):
    forecast = forecast_on(EVENT_DAY + 10, make_readings(change_signal(FAULTS[fault][0], end_day=EVENT_DAY + 6)))
    assert (forecast["condition"], forecast["replacements"]) == ("normal", 3)
    assert forecast["rul"] == pytest.approx(10, abs=2)


@pytest.mark.parametrize("fault", FAULTS)
def test_split_cycles_excludes_faulty_readings(fault):
    signal = change_signal(FAULTS[fault][0], end_day=EVENT_DAY + 8)
    model = fit_model()
    (readings,) = model.reading_columns.iter_units(make_readings(signal))
    cycle = model.health_indicator_.split_cycles(readings)[3]
    days = cycle.time - readings.time[0]
    assert np.isnan(cycle.wear[(days > EVENT_DAY + 3) & (days < EVENT_DAY + 8)]).all()


def test_forecast_reports_overdue_time_of_fault():
    forecast = forecast_on(EVENT_DAY + 35, make_readings(change_signal(0)))
    assert forecast["rul"] == 0
    assert forecast["overdue"] == pytest.approx(16, abs=3)


def test_forecast_ends_leak_at_replacement():
    forecast = forecast_on(322, make_readings(change_signal(FAULTS["tear"][0], end_day=320)))
    assert forecast[["condition", "replacements", "inferred", "age"]].tolist() == ["normal", 4, True, 2]


def test_forecast_flags_zero_airflow_with_running_signal():
    forecast = forecast_on(EVENT_DAY + 5, make_readings(airflow=change_signal(0, signal=1000)))
    assert forecast["condition"] == "sensor_fault"
    assert forecast["rul"] == pytest.approx(15, abs=2)


def test_forecast_holds_while_measured_fan_is_off():
    forecast = forecast_on(EVENT_DAY + 10, make_readings(change_signal(0), change_signal(0, signal=1000)))
    assert forecast["condition"] == "stopped"
    assert forecast["rul"] == pytest.approx(20, abs=3)


@pytest.mark.parametrize("fraction", [0, 0.225, 0.45])  # 0.225 gives the level of a new filter.
@pytest.mark.parametrize(("day", "expected_condition"), [(315.25, "stopped"), (317, "normal")])
def test_forecast_ignores_slowdown_without_airflow(fraction, day, expected_condition):
    forecast = forecast_on(day, make_readings(change_signal(SIGNAL * fraction, 314, 315.5)), airflow=None)
    assert (forecast["condition"], forecast["replacements"]) == (expected_condition, 3)
    assert forecast["rul"] == pytest.approx(320 - day, abs=2)


def test_forecast_uses_upper_envelope_without_airflow():
    readings = make_readings(SIGNAL * np.where((DAYS % 1 == 0) | (DAYS % 7 >= 5), 0.5, 1))
    forecast = create_model().fit(readings[DAYS < TRAINING_DAYS]).forecast(readings, as_of=get_time(303.5)).loc["F1"]
    assert (forecast["condition"], forecast["replacements"]) == ("normal", 3)
    assert forecast["rul"] == pytest.approx(16.5, abs=3)


@pytest.mark.parametrize(("end_day", "expected_condition"), [(302.75, "stopped"), (304, "sensor_fault")])
def test_forecast_allows_stop_that_adjoins_scheduled_weekend(end_day, expected_condition):
    signal = np.where(DAYS % 7 >= 5, 0, SIGNAL)  # The weekend before EVENT_DAY starts on day 299.
    forecast = forecast_on(end_day, make_readings(change_signal(0, signal=signal)), airflow=None)
    assert forecast["condition"] == expected_condition


def test_night_setback_does_not_end_leak():
    signal = change_signal(FAULTS["tear"][0]) * np.where(DAYS >= 310, 0.53, 1)
    assert forecast_on(310.5, make_readings(signal), airflow=None)["condition"] == "suspected_leak"


def test_forecast_ignores_setbacks_in_half_of_readings():
    readings = make_readings(SIGNAL * np.where(DAYS % 0.5 == 0.25, 0.6, 1))
    forecast = forecast_on(EVENT_DAY, readings, airflow=None)
    assert forecast[["condition", "replacements"]].tolist() == ["normal", 3]
    assert forecast["rul"] == pytest.approx(20, abs=3)


@pytest.mark.parametrize(("other_end_day", "expected_condition"), [(np.inf, "stopped"), (EVENT_DAY, "sensor_fault")])
def test_forecast_attributes_shared_fall_to_fans(other_end_day, expected_condition):
    other_units = [make_readings(change_signal(0, end_day=other_end_day), unit=unit) for unit in ("F2", "F3")]
    readings = pd.concat([make_readings(change_signal(0)), *other_units])
    assert forecast_on(EVENT_DAY + 6, readings, airflow=None)["condition"] == expected_condition


@pytest.mark.parametrize("error_days", [-13, -5, 0, 5, 13])
def test_log_entry_and_nearby_fall_count_once(error_days):
    forecast = forecast_on(335, make_readings(), make_log(REPLACEMENT_DAYS + error_days))
    assert forecast[["condition", "replacements", "inferred", "age"]].tolist() == ["normal", 4, False, 15]


def test_log_entry_after_last_reading_waits_if_log_has_been_misdated():
    log = make_log([*(REPLACEMENT_DAYS[:-1] + 5), 315.1])
    assert forecast_on(315.2, make_readings(), log)["replacements"] == 3


def test_early_log_entry_waits_for_its_fall():
    forecast = forecast_on(318, make_readings(), make_log(REPLACEMENT_DAYS - 5))
    assert forecast["replacements"] == 3
    assert forecast["rul"] == pytest.approx(2, abs=2)


@pytest.mark.parametrize(("day", "expected"), [(322, ["suspected_leak", 3]), (339, ["normal", 4])])
def test_unlogged_fall_is_suspect_until_signal_rises(day, expected):
    forecast = forecast_on(day, make_readings(), make_log(REPLACEMENT_DAYS[:-1]))
    assert forecast[["condition", "replacements"]].tolist() == expected


def test_log_entry_ends_suspected_leak():
    log = make_log([*REPLACEMENT_DAYS[:-1], EVENT_DAY + 1])
    forecast = forecast_on(EVENT_DAY + 2, make_readings(change_signal(FAULTS["tear"][0])), log)
    assert forecast[["condition", "replacements"]].tolist() == ["normal", 4]


def test_inferred_replacement_is_withdrawn_if_signal_never_rises():
    forecast = forecast_on(339, make_readings(change_signal(100 + 2 * NOISE[1], start_day=312)))
    assert forecast[["condition", "replacements", "rul"]].tolist() == ["suspected_leak", 3, 0]


@pytest.mark.parametrize("has_log", [False, True])
@pytest.mark.parametrize("fraction", [0.45, 0.7])  # 0.7 gives the level of a new filter.
def test_leak_stays_suspected_while_torn_filter_loads_slowly(fraction, has_log):
    signal_at_tear = TRUE_SIGNAL[DAYS == 260][0]
    torn_signal = fraction * signal_at_tear + 0.25 * (SIGNAL - signal_at_tear)
    log = make_log(REPLACEMENT_DAYS[:-1]) if has_log else None
    readings = make_readings(change_signal(torn_signal, start_day=260))
    forecast = fit_fleet_model().forecast(readings, log, as_of=get_time(319)).loc["F1"]
    assert forecast[["condition", "replacements"]].tolist() == ["suspected_leak", 3]
    assert forecast["rul"] < 7


@pytest.mark.parametrize(("day", "expected"), [(283, ["suspected_leak", 3]), (330, ["normal", 4])])
def test_premature_replacement_is_inferred_once_its_gain_excludes_a_leak(day, expected):
    readings = make_readings(change_signal(np.roll(SIGNAL, np.count_nonzero(DAYS < 280)), start_day=280))
    forecast = fit_fleet_model().forecast(readings, as_of=get_time(day)).loc["F1"]
    assert forecast[["condition", "replacements"]].tolist() == expected


def test_end_of_offset_is_not_learned_as_early_replacement():
    signal = change_signal(SIGNAL + 80, start_day=81.5, end_day=87)
    fleet = pd.concat(make_readings(signal, unit=unit) for unit in ("F1", "F2", "F3"))
    model = create_model(airflow="flow")
    model.fit_health_indicator(model.reading_columns.iter_units(fleet), has_datetime_axis=True)
    assert model.health_indicator_.replacement_profile.min_replaced_wear > 0.7


@pytest.mark.parametrize("fault", ["zero", "frozen"])
def test_replacement_during_sensor_fault_is_not_premature(fault):
    values = 0 if fault == "zero" else SIGNAL[DAYS == 294.75]
    readings = make_readings(change_signal(values, start_day=295, end_day=321))
    forecast = fit_fleet_model().forecast(readings, as_of=get_time(323)).loc["F1"]
    assert forecast[["condition", "replacements"]].tolist() == ["normal", 4]


@pytest.mark.parametrize("torn_signal", [92, 108])
@pytest.mark.parametrize(("is_replaced", "expected"), [(False, ["suspected_leak", 3]), (True, ["normal", 4])])
def test_small_shift_ends_leak(torn_signal, is_replaced, expected):
    signal = change_signal(torn_signal + NOISE[1], 270, 320 if is_replaced else np.inf, TRUE_SIGNAL + NOISE[0])
    forecast = fit_fleet_model().forecast(make_readings(signal), as_of=get_time(328)).loc["F1"]
    assert forecast[["condition", "replacements"]].tolist() == expected


def test_small_shift_on_calendar_date_is_replacement():
    # From day 240, clean air reduces the gain of a filter from 80 Pa to 8 Pa.
    readings = make_readings(100 + AGES * np.where(DAYS < 240, 1, 0.1) + NOISE[0])
    training_readings = pd.concat(readings.assign(unit=unit)[DAYS < 200] for unit in ("F1", "F2", "F3"))
    model = create_model(airflow="flow")
    model.fit_health_indicator(model.reading_columns.iter_units(training_readings), has_datetime_axis=True)
    forecast = model.forecast(readings).loc["F1"]
    assert forecast[["condition", "replacements"]].tolist() == ["normal", 4]


def test_fault_counts_down_by_measured_load():
    readings = make_dusty_readings().query("unit == 6").assign(flow=1000.0)
    model = copy(fit_dusty_model("wear")).set_params(airflow="flow")
    model.health_indicator_ = replace(
        model.health_indicator_, normalizer=replace(model.health_indicator_.normalizer, rated_airflow=1000)
    )
    is_faulty = readings["at"] > END_TIME - pd.Timedelta(days=20)
    last_valid_rul = model.predict(readings[~is_faulty]).loc[6, "rul"]
    readings["dp"] = readings["dp"].mask(is_faulty, 0)
    clean_rul, dusty_rul = (
        model.predict(readings.assign(dust=readings["dust"] * np.where(is_faulty, factor, 1))).loc[6, "rul"]
        for factor in (0.4, 1.6)
    )
    assert dusty_rul + 10 < clean_rul <= last_valid_rul


def test_unlogged_fall_is_inferred_replacement_if_log_has_been_late():
    forecast = forecast_on(322, make_readings(), make_log(REPLACEMENT_DAYS[:-1] + 5))
    assert forecast[["condition", "replacements", "inferred"]].tolist() == ["normal", 4, True]


@pytest.mark.parametrize(("day", "expected_condition"), [(283, "sensor_fault"), (289, "sensor_fault"), (294, "normal")])
def test_forecast_follows_offset_through_weekend_setbacks(day, expected_condition):
    airflow = np.where(DAYS % 7 < 5, 1000.0, 550)
    signal = SIGNAL * (airflow / 1000) ** 1.5
    readings = make_readings(change_signal(signal + 80, 280, 290.5, signal), airflow)
    forecast = forecast_on(day, readings)
    assert forecast[["condition", "replacements"]].tolist() == [expected_condition, 3]


@pytest.mark.parametrize("fault", ["tear", "zero", "tenfold", "frozen", "positive_offset"])
def test_forecast_flags_fault_from_one_daily_reading_before_fan_stops(fault):
    is_stopped = (DAYS % 7 < 2) & (DAYS % 1 == 0)  # EVENT_DAY is the last day before a stop.
    signal = change_signal(FAULTS[fault][0], start_day=EVENT_DAY)
    is_zero = is_stopped & ((DAYS < EVENT_DAY) | (fault != "frozen"))
    readings = make_readings(np.where(is_zero, 0, signal), np.where(is_stopped, 0.0, 1000))[DAYS % 1 == 0]
    readings.loc[DAYS[readings.index] == EVENT_DAY - 1, "dp"] = FROZEN_VALUE
    assert forecast_on(EVENT_DAY + 2, readings)["condition"] == FAULTS[fault][1]


def test_change_of_unit_does_not_undo_preceding_replacement():
    forecast = forecast_on(254, make_readings(change_signal(10 * SIGNAL, start_day=250)))
    assert forecast[["condition", "replacements"]].tolist() == ["sensor_fault", 3]


@pytest.mark.parametrize("has_cleaning_log", [False, True])
@pytest.mark.parametrize("interval_days", [2, 8])
def test_forecast_uses_residual_of_cleanable_filter(interval_days, has_cleaning_log):
    cake = 150 * (DAYS % interval_days) / (interval_days - 0.25)
    readings = make_readings(100 + (TRUE_SIGNAL - 100) * 250 / 400 + cake + 2 * NOISE[0])
    cleanings = make_log(np.arange(0, DAYS[-1], interval_days)) if has_cleaning_log else None
    model = create_model(airflow="flow").fit(readings[DAYS < TRAINING_DAYS], cleanings=cleanings)
    forecast = model.forecast(readings, as_of=get_time(EVENT_DAY + 1), cleanings=cleanings).loc["F1"]
    assert forecast[["condition", "replacements", "cleanings"]].tolist() == ["normal", 3, 61 // interval_days]
    assert forecast["rul"] == pytest.approx(19, abs=2 + interval_days / 4)


def test_forecast_ignores_spike_at_cleaning():
    signal = 100 + (TRUE_SIGNAL - 100) * 250 / 400 + 150 * (DAYS % 4) / 3.75 + 2 * NOISE[0]
    readings = make_readings(np.where(DAYS == EVENT_DAY, 70, signal))
    model = create_model(airflow="flow").fit(readings[DAYS < TRAINING_DAYS])
    forecast = model.forecast(readings, as_of=get_time(EVENT_DAY + 2)).loc["F1"]
    assert forecast["condition"] == "normal"
    assert forecast["rul"] == pytest.approx(18, abs=4)


def test_timer_cake_is_independent_of_weekend_stops():
    airflow = np.where(DAYS % 7 < 5, 1000.0, 0)
    running_days = np.cumsum(airflow > 0) / 4
    cake = 50 * (running_days - running_days[np.arange(len(DAYS)) // 12 * 12])
    readings = make_readings((100 + (TRUE_SIGNAL - 100) * 250 / 400 + cake + NOISE[0]) * (airflow > 0), airflow)
    model = create_model(airflow="flow")
    (unit_readings,) = model.reading_columns.iter_units(readings)
    model.fit_health_indicator([unit_readings], has_datetime_axis=True)
    assert model.forecast_unit(unit_readings).events.cake_wear == pytest.approx(140 / 400, abs=0.05)


def test_normalizer_does_not_attribute_daily_cleaning_to_temperature():
    rng = np.random.default_rng(0)
    days = np.arange(0, 100, 1 / 24)
    temperature = 0.2 * days - 5 * np.cos(2 * np.pi * (days - 0.1)) + rng.normal(0, 0.5, len(days))
    signal = (200 + 60 * ((days - 0.8) % 1)) * rng.normal(1, 0.03, len(days))
    readings = pd.DataFrame({"unit": "F1", "at": get_time(days), "dp": signal, "temperature": temperature})
    (unit_readings,) = create_model(environment=["temperature"]).reading_columns.iter_units(readings)
    normalizer = SignalNormalizer.fit([replace(unit_readings, has_airflow_column=True)], 500, None, True, True)
    assert np.ptp(normalizer.transform(unit_readings).gain) < 0.05


def make_deadband_readings(deadband=12):
    is_stored = []
    stored_value = np.inf
    for value in TRUE_SIGNAL:
        is_stored.append(abs(value - stored_value) >= deadband)
        stored_value = value if is_stored[-1] else stored_value
    return make_readings(TRUE_SIGNAL)[is_stored]


def test_forecast_treats_missing_rows_of_deadband_sensor_as_unchanged():
    forecast = forecast_on(324, make_deadband_readings())
    assert forecast[["condition", "replacements", "read_at"]].tolist() == [
        "normal",
        4,
        get_time(320).tz_localize("UTC"),
    ]
    assert forecast["max_silence"] > 4
    assert forecast["rul"] == pytest.approx(76, abs=3)


def test_forecast_holds_airflow_that_is_stored_on_change():
    airflow = np.select([DAYS == 0, DAYS == EVENT_DAY], [1000, 600], np.nan)
    forecast = forecast_on(EVENT_DAY + 8, make_readings(change_signal(SIGNAL * 0.6**1.5), airflow))
    assert forecast["condition"] == "normal"
    assert forecast["normalized_reading"] == pytest.approx(TRUE_SIGNAL[DAYS == EVENT_DAY + 8][0], rel=0.02)


@pytest.mark.parametrize(("limit", "expected_rul", "expected_at_limit"), [(400, 8.7, False), (300, 0, True)])
def test_forecast_uses_limit_of_unit(limit, expected_rul, expected_at_limit):
    model = create_model(airflow="flow", unit_limits={"F1": limit}).fit(make_readings()[DAYS < TRAINING_DAYS])
    forecast = model.forecast(make_readings(), as_of=get_time(EVENT_DAY)).loc["F1"]
    assert forecast["rul"] == pytest.approx(expected_rul, abs=2)
    assert forecast["at_limit"] == expected_at_limit
