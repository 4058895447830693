"""Rolling-origin evaluation."""

import pandas as pd
import pytest
from factories import START_TIME, make_filter_readings
from rul.filter_cases import FINAL_AGES, create_model

from mfg_ops.errors import DataError
from mfg_ops.parallel import override_cpu_count
from mfg_ops.rul.backtest import compute_forecast_errors, find_completed_cycles, run_backtest

READINGS = make_filter_readings(FINAL_AGES, days=700)


def split_units(readings):
    return list(create_model().reading_columns.iter_units(readings))


def get_first_forecast_of_last_cycle(result, unit):
    return result.forecasts[result.forecasts["unit"] == unit].groupby("cycle").first().iloc[-1]


@pytest.fixture(scope="module")
def backtest_result():
    return run_backtest(create_model(), split_units(READINGS), fit_count=1, max_cycles=6)


def test_run_backtest_does_not_use_future_readings(backtest_result):
    # Delaying the end of F1's last complete cycle must change its true RUL but not its earlier forecasts.
    delayed_readings = READINGS.copy()
    is_delayed = (READINGS["unit"] == "F1") & (READINGS["at"] > START_TIME + pd.Timedelta(days=660))
    delayed_readings.loc[is_delayed, "at"] += pd.Timedelta(days=20)
    delayed_result = run_backtest(create_model(), split_units(delayed_readings), fit_count=1, max_cycles=6)
    original = get_first_forecast_of_last_cycle(backtest_result, "F1")
    delayed = get_first_forecast_of_last_cycle(delayed_result, "F1")
    assert delayed["true_rul"] == pytest.approx(original["true_rul"] + 20, abs=1)
    assert delayed["rul"] == pytest.approx(original["rul"], abs=1)


def test_run_backtest_gives_same_forecasts_in_worker_processes():
    forecasts = []
    for cpu_count in (1, 2):
        with override_cpu_count(lambda count=cpu_count: count):
            result = run_backtest(
                create_model(), split_units(READINGS), fit_count=2, max_cycles=4, max_forecasts_per_cycle=5
            )
        forecasts.append(result.forecasts)
    pd.testing.assert_frame_equal(*forecasts)


def test_compute_metrics_reports_no_late_warning_for_regular_wear(backtest_result):
    assert backtest_result.compute_metrics()["late_warnings"] == 0


def test_run_backtest_rejects_history_without_finished_cycles():
    with pytest.raises(DataError, match="0 filters were observed from new to the limit"):
        run_backtest(create_model(), split_units(make_filter_readings({"F1": 50}, days=49)))


def test_compute_forecast_errors_is_predicted_minus_true_rul():
    # The filters last 99 days, so an age limit of 79 days makes every earlier forecast 20 days too short.
    model = create_model(max_age=79).fit(READINGS)
    fleet = model.segment_fleet(split_units(READINGS), has_datetime_axis=True)
    errors = compute_forecast_errors(model, find_completed_cycles(fleet)[-2:])
    assert errors.query("life_fraction < 0.7")["error"].tolist() == pytest.approx([-20] * 14, abs=1)
