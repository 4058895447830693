"""Conversion of raw frames to one series per unit."""

import pandas as pd
import pytest
from rul.filter_cases import assert_matches_simulation, create_model, make_hourly_readings

from mfg_ops.errors import DataError
from mfg_ops.rul.readings import from_epoch_days, to_epoch_days

# Each function maps the time column and the hour to another representation of the times.
TIME_CONVERSIONS = {
    "end_of_daylight_saving": lambda times, hour: times.mask(hour > 9000, times - pd.Timedelta(hours=1)),
    "time_zone": lambda times, hour: times.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
    "strings": lambda times, hour: times.astype(str),
}


@pytest.mark.parametrize("conversion", TIME_CONVERSIONS)
def test_iter_units_accepts_time_representation(conversion):
    readings = make_hourly_readings()
    readings["at"] = TIME_CONVERSIONS[conversion](readings["at"], readings["hour"])
    assert_matches_simulation(create_model().fit(readings).forecast(readings))


def test_iter_units_accepts_unsorted_and_duplicate_rows():
    readings = make_hourly_readings()
    readings = pd.concat([readings, readings[::5]]).sample(frac=1, random_state=0)
    assert_matches_simulation(create_model().fit(readings).forecast(readings))


def test_iter_units_treats_sentinel_as_missing():
    readings = make_hourly_readings()
    readings.loc[readings["hour"] > 9590, "dp"] = 9999
    assert_matches_simulation(create_model(missing=[9999]).fit(readings).forecast(readings))


def test_iter_units_averages_readings_with_equal_times():
    frame = pd.DataFrame({"unit": "F1", "at": [2, 1, 2], "dp": [110, 100, 130]})
    (readings,) = create_model().reading_columns.iter_units(frame)
    assert readings.time.tolist() == [1, 2]
    assert readings.signal.tolist() == [100, 120]


def test_to_epoch_days_names_column_and_invalid_value():
    with pytest.raises(DataError, match=r'"at" must contain .*yesterday'):
        to_epoch_days(pd.Series(["2026-01-01", None, "yesterday"], name="at"))


def test_from_epoch_days_inverts_to_epoch_days():
    time = pd.Timestamp("2026-03-29 02:30:00.125", tz="UTC")
    assert from_epoch_days(to_epoch_days([time])[0]) == time
