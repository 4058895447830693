"""Scoring of the forecasts and alerts that were issued."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME, format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.config import FilterGroupConfig
from mfg_ops.kinds.remaining_life.accuracy import score_unit
from mfg_ops.kinds.remaining_life.accuracy_report import summarize_lives
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.store.repositories.issued_forecasts import IssuedAlert, IssuedForecasts

LIFETIME_DAYS = 100


def make_cycle(start_day, last_age, is_replaced, limit_wear=1):
    ages = np.arange(last_age + 1.0)
    environment = np.empty((len(ages), 0))
    wear = ages / LIFETIME_DAYS
    return ServiceCycle(
        start_day, start_day + ages, wear, np.ones(len(ages)), environment, None, is_replaced, True, limit_wear
    )


def score_filter(replacement_day=103, alert_day=None, bias=0, first_day=0, limit_wear=1, **settings):
    """Score a filter that would last `LIFETIME_DAYS`. Its daily forecasts have the error `bias` ± 5 days."""
    cycles = [make_cycle(0, replacement_day - 1, True, limit_wear), make_cycle(replacement_day, 10, False)]
    days = np.arange(first_day, replacement_day + 10.0)
    rul = LIFETIME_DAYS - days + bias
    forecasts = IssuedForecasts(*(values.tolist() for values in (days, rul, rul - 5, rul + 5)))
    alerts = [] if alert_day is None else [IssuedAlert(alert_day, alert_day)]
    group = FilterGroupConfig(**FILTERS_CONFIG["filters"]["air"], **settings)
    return [life.record for life in score_unit("F1", cycles, forecasts, alerts, group)]


@given(bias=st.integers(-20, 20).map(lambda value: value + 0.5))
def test_score_unit_measures_the_error_and_the_coverage(bias):
    (record,) = score_filter(bias=bias)
    assert (record.outcome, record.forecasts) == ("limit", LIFETIME_DAYS)
    assert (record.error_30_days, record.error_7_days) == pytest.approx((bias, bias))
    assert record.covered_forecasts == (LIFETIME_DAYS if abs(bias) < 5 else 0)
    assert record.outlived_forecasts == (LIFETIME_DAYS if bias < -5 else 0)


@pytest.mark.parametrize(
    ("replacement_day", "alert_day", "expected_verdict", "expected_lead_days"),
    [
        (103, 70, "timely", 30),
        (103, 95, "late", 5),
        (103, 101, "missed", -1),
        (103, None, "missed", None),
        (103, 105, "missed", None),  # This alert is on the next filter.
        (103, 30, "false", 70),
        (80, 77, "unknown", 3),
        (80, None, "unknown", None),
        (80, 10, "false", 70),
    ],
)
def test_score_unit_judges_the_first_alert(replacement_day, alert_day, expected_verdict, expected_lead_days):
    (record,) = score_filter(replacement_day, alert_day)
    assert (record.alert, record.lead_days) == (expected_verdict, expected_lead_days)


@pytest.mark.parametrize(("bias", "expected_outlived_count"), [(0, 0), (-50, 60)])
def test_score_unit_censors_an_early_replacement(bias, expected_outlived_count):
    (record,) = score_filter(replacement_day=60, bias=bias)
    assert record.outcome == "replaced_early"
    assert (record.error_30_days, record.error_7_days, record.covered_forecasts) == (None, None, None)
    assert record.outlived_forecasts == expected_outlived_count


@pytest.mark.parametrize(
    ("settings", "expected_outcome"), [({"limit_wear": 0.8}, "limit"), ({"max_age_days": 80}, "age_limit")]
)
def test_score_unit_ends_a_life_at_its_first_limit(settings, expected_outcome):
    (record,) = score_filter(bias=-20, **settings)
    assert (record.outcome, record.error_30_days) == (expected_outcome, 0)


def test_score_unit_has_no_error_without_a_forecast_near_the_horizon():
    (record,) = score_filter(first_day=80)
    assert (record.error_30_days, record.error_7_days) == (None, 0)


def test_score_unit_omits_a_life_that_ended_too_soon_after_the_first_forecast():
    assert score_filter(first_day=96) == []


def test_summarize_lives_excludes_censored_lives_from_the_accuracy():
    records = [*score_filter(alert_day=70, bias=2), *score_filter(bias=-8), *score_filter(60, alert_day=55, bias=-50)]
    assert {title: value for title, value, _ in summarize_lives(records)} == {
        "Finished lives": "3",
        "Error at 30 days": "5.0 days",
        "Error at 7 days": "5.0 days",
        "Inside the 90% interval": "50%",
        "Upper bound outlived": "100%",
        "Alert lead time": "15 days",
        "Missed alerts": "1",
    }


class TestCommand:
    @pytest.fixture(scope="class")
    @classmethod
    def plant(cls, class_plant_harness):
        """F1 reaches the limit on day 99. F2 is replaced on day 85, at an age of 65 days."""
        plant = class_plant_harness
        plant.write_config(**FILTERS_CONFIG)
        early_readings = make_filter_readings({"F2": 90}, days=110).query("index >= 20")
        early_readings.loc[85:, "dp"] = early_readings["dp"].iloc[:26].to_numpy()
        plant.load_frame("readings", pd.concat([make_filter_readings({"F1": 10}, days=110), early_readings]))
        for command, day in [("watch", 69), ("watch", 92), ("run", 110)]:
            plant.run_cli(command, "--as-of", format_day_offset(day))
        return plant

    def test_json_scores_the_stored_forecasts_and_alerts(self, plant):
        completed, censored = plant.get_json("forecast-accuracy", "air")
        end_day = (
            pd.Timestamp(completed["ended_at"]).tz_localize(None) - START_TIME.tz_localize(None)
        ).total_seconds() / 86400
        assert end_day == pytest.approx(99, abs=0.5)
        rul_days = [
            row[0] for row in plant.query_store("SELECT rul_days FROM forecasts WHERE unit = 'F1' ORDER BY as_of")
        ]
        assert completed["error_30_days"] == pytest.approx(rul_days[0] - (end_day - 69), abs=0.01)
        assert completed["error_7_days"] == pytest.approx(rul_days[1] - (end_day - 92), abs=0.01)
        assert (completed["unit"], completed["forecasts"], completed["alert"]) == ("F1", 2, "timely")
        assert (censored["unit"], censored["outcome"], censored["error_30_days"]) == ("F2", "replaced_early", None)

    def test_nightly_run_stores_the_report_for_the_page(self, plant):
        ((summary, lives),) = plant.query_store("SELECT summary, lives FROM accuracy_reports")
        assert lives == plant.get_json("forecast-accuracy", "air")
        assert [row[0] for row in summary["rows"]] == ["F1", "F2"]
        assert ["timely alert" in chart for chart in summary["charts"]] == [True, True]

    def test_csv_lists_the_lives_since_a_date(self, plant):
        result = plant.run_cli("forecast-accuracy", "air", "--csv", "--since", format_day_offset(90)[:10])
        assert [line.split(",")[0] for line in result.stdout.splitlines()] == ["unit", "F1"]

    def test_table_is_printed_with_a_chart(self, plant, tmp_path):
        output = plant.run_cli("forecast-accuracy", "air", "--chart", str(tmp_path / "chart.svg")).stdout
        assert "1 to the limit, 1 replaced early" in output
        assert {"timely alert", "replaced early"} <= set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())

    def test_merged_unit_keeps_the_forecasts_of_its_old_name(self, plant):
        expected = plant.get_json("forecast-accuracy", "air")
        plant.query_store(
            """INSERT INTO retired_units ("group", unit, merged_into, retired_at, actor, reason, open_alert_ids)
               VALUES ('air', 'old', 'F1', now(), 'test', '', '{}');
               UPDATE forecasts SET unit = 'old' WHERE unit = 'F1'; UPDATE alerts SET unit = 'old' WHERE unit = 'F1'"""
        )
        try:
            assert plant.get_json("forecast-accuracy", "air") == expected
        finally:
            plant.query_store("UPDATE forecasts SET unit = 'F1' WHERE unit = 'old'")

    @pytest.mark.parametrize("arguments", [["water"], ["air", "--chart", "chart.png"], ["air", "--since", "May"]])
    def test_invalid_argument_is_named(self, plant, arguments):
        assert arguments[-1] in plant.run_cli("forecast-accuracy", *arguments, expected_exit_code=2).stderr
