"""Forecasts of remaining useful life from stored readings and replacements."""

from types import SimpleNamespace

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG, get_received_alerts
from model_scenarios import run_nightly
from webhook_server import WebhookServer


def load_readings(plant):
    """Load readings up to day 400, on which F1 has 20 days left and F2 has 80."""
    readings = make_filter_readings({"F1": 29, "F2": 69}, days=450)
    plant.load_frame("readings", readings[readings["at"] <= format_day_offset(400)])


def run_monitoring(plant, day_offset):
    plant.run_cli("watch", "--as-of", format_day_offset(day_offset))


class TestReadingsStop:
    @pytest.fixture(scope="class")
    @classmethod
    def rul_days(cls, class_plant_harness):
        """The forecasts for F1 at its last reading and five days later."""
        plant = class_plant_harness
        plant.write_config(**FILTERS_CONFIG)
        load_readings(plant)
        run_nightly(plant, 400)
        at_last_reading = plant.get_json("filters")[0]["rul_days"]
        run_monitoring(plant, 405)
        return SimpleNamespace(at_last_reading=at_last_reading, later=plant.get_json("filters")[0]["rul_days"])

    def test_forecast_matches_the_simulated_rul(self, rul_days):
        assert rul_days.at_last_reading == pytest.approx(20, abs=3)

    def test_forecast_counts_down_without_new_readings(self, rul_days):
        assert rul_days.later == pytest.approx(rul_days.at_last_reading - 5, abs=0.1)


class TestManualReplacement:
    @pytest.fixture(scope="class")
    @classmethod
    def received_alerts(cls, class_plant_harness):
        """The notifications of three runs: before a replacement of F1 is recorded, after it, and after its undo."""
        plant = class_plant_harness
        with WebhookServer() as webhook:
            plant.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url]})
            load_readings(plant)
            run_nightly(plant, 400)
            plant.run_cli("replaced", "F1", "--at", format_day_offset(400.5))
            run_monitoring(plant, 401)
            plant.run_cli("replaced", "F1", "--undo")
            run_monitoring(plant, 401.5)
            return get_received_alerts(webhook)

    def test_replacement_resolves_the_alert_until_it_is_undone(self, received_alerts):
        assert received_alerts == ["WARNING F1", "RESOLVED F1", "WARNING F1"]

    @pytest.mark.usefixtures("received_alerts")
    def test_forecast_counts_the_replacement_until_it_is_undone(self, class_plant_harness):
        query = "SELECT replacements, state FROM forecasts WHERE unit = 'F1' ORDER BY as_of"
        # Each of the two commands adds a forecast, and so does the run that follows it.
        assert class_plant_harness.query_store(query) == [(4, "warning"), *[(5, "ok")] * 2, *[(4, "warning")] * 2]

    @pytest.mark.usefixtures("received_alerts")
    def test_replaced_suggests_a_similar_unit_name(self, class_plant_harness):
        assert 'Did you mean "F1"?' in class_plant_harness.run_cli("replaced", "f1", expected_exit_code=2).stderr


class TestReplacementLogAndAgeLimit:
    @pytest.fixture(scope="class")
    @classmethod
    def forecasts(cls, class_plant_harness):
        """The forecasts on day 400 by unit, with an age limit of 60 days and a replacement of F2 logged on day 380."""
        plant = class_plant_harness
        group = FILTERS_CONFIG["filters"]["air"] | {"replacements": "replacement_log", "max_age_days": 60}
        plant.write_config(filters={"air": group})
        load_readings(plant)
        statement = "CREATE TABLE replacement_log AS SELECT 'F2' AS unit, %s::date AS changed_on"
        plant.query_source(statement, format_day_offset(380))
        run_nightly(plant, 400)
        return {forecast["unit"]: forecast for forecast in plant.get_json("filters")}

    def test_forecast_measures_age_from_the_logged_replacement(self, forecasts):
        assert (forecasts["F1"]["age_days"], forecasts["F2"]["age_days"]) == (79, 20)

    @pytest.mark.parametrize(("unit", "expected_days"), [("F1", -19), ("F2", 40)])
    def test_forecast_is_capped_by_the_age_limit(self, forecasts, unit, expected_days):
        assert forecasts[unit]["rul_days"] == max(expected_days, 0)
        assert format_day_offset(400 + expected_days).startswith(forecasts[unit]["replace_by"])


def test_forecast_step_accepts_an_empty_readings_table(plant_harness):
    plant_harness.write_config(**FILTERS_CONFIG)
    load_readings(plant_harness)
    plant_harness.query_source("TRUNCATE readings")
    plant_harness.run_cli("run")
    assert plant_harness.get_json("filters") == []
