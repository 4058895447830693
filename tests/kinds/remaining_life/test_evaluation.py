"""The evaluation, promotion and use of remaining useful life models."""

from types import SimpleNamespace

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG, get_received_alerts
from model_scenarios import get_alert_texts, get_aliases, get_forecast_versions, get_model_status, run_nightly
from webhook_server import WebhookServer


def run_with_settings(plant, webhook, day_offset, **settings):
    plant.write_config(filters={"air": FILTERS_CONFIG["filters"]["air"] | settings}, alerts={"to": [webhook.url]})
    run_nightly(plant, day_offset)


def train_first_champion(plant, webhook):
    """Train version 1, with limit 500 and method wear."""
    plant.load_frame("readings", make_filter_readings({"F1": 5, "F2": 15}, days=400))
    run_with_settings(plant, webhook, 400)


class TestChallenger:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Train version 2 on day 350, evaluate it again on day 450, and then promote it."""
        plant = class_plant_harness
        results = SimpleNamespace()
        plant.write_config(**FILTERS_CONFIG)
        plant.load_frame("readings", make_filter_readings({f"F{index}": 12 * index for index in range(8)}, days=500))
        run_nightly(plant, 250)
        run_nightly(plant, 350)
        results.initial_status = get_model_status(plant)
        run_nightly(plant, 450)
        results.later_tags = plant.mlflow_client.get_model_version("air", "2").tags
        plant.run_cli("promote", "air", 2, "--force")
        plant.run_cli("watch", "--as-of", format_day_offset(451))
        plant.query_source("DELETE FROM readings")
        return results

    def test_evaluator_is_inconclusive_for_a_new_challenger(self, results):
        status = results.initial_status
        assert (status["champion"], status["challenger"], status["verdict"]) == (1, 2, "too little evidence")

    def test_evaluator_uses_the_cycles_that_ended_after_training(self, results):
        assert results.later_tags["evidence"] == "9 lives"

    @pytest.mark.usefixtures("results")
    def test_monitoring_run_uses_the_promoted_version(self, class_plant_harness):
        assert get_forecast_versions(class_plant_harness) == {2}

    @pytest.mark.usefixtures("results")
    def test_predict_forecasts_a_new_unit_with_a_numeric_name(self, class_plant_harness):
        path = class_plant_harness.directory / "unit.csv"
        make_filter_readings({"007": 79}, days=60).to_csv(path, index=False)
        (row,) = class_plant_harness.run_cli("predict", "air", path).stdout.splitlines()[1:]
        unit, rul_days, *_ = row.split(",")
        assert unit == "007"
        assert float(rul_days) == pytest.approx(20, abs=4)


class TestRevertedConfig:
    @pytest.fixture(
        scope="class",
        params=[
            pytest.param(({"limit": 450}, "limit 450.0 (the config has 500.0)"), id="limit"),
            pytest.param(({"method": "paper"}, "method 'paper' (the config has 'wear')"), id="method"),
        ],
    )
    @classmethod
    def results(cls, class_plant_harness, request):
        """Change a setting so that version 2 becomes the champion, and then revert it."""
        settings, expected_reason = request.param
        plant = class_plant_harness
        plant.reset_data()
        with WebhookServer() as webhook:
            train_first_champion(plant, webhook)
            run_with_settings(plant, webhook, 400.1, **settings)
            plant.run_cli("promote", "air", 2, "--force")  # This has no effect unless version 2 is blocked.
            webhook.messages.clear()
            run_with_settings(plant, webhook, 400.2)
            return SimpleNamespace(plant=plant, webhook=webhook, expected_reason=expected_reason)

    def test_nightly_run_restores_the_existing_version(self, results):
        assert get_aliases(results.plant) == (1, None)
        assert get_forecast_versions(results.plant) == {1}

    def test_decision_names_the_changed_setting(self, results):
        assert results.expected_reason in results.plant.get_json("decisions", "air")[-1]["reason"]

    def test_notification_names_the_changed_setting(self, results):
        assert "INFO air" in get_received_alerts(results.webhook)
        assert results.expected_reason in results.webhook.messages[-1]["message"]


class TestRollbackToIncompatibleVersion:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Lower the limit, roll back to the version with the old limit, run again, and then promote."""
        plant = class_plant_harness
        results = SimpleNamespace()
        with WebhookServer() as webhook:
            train_first_champion(plant, webhook)
            run_with_settings(plant, webhook, 400.1, limit=450)
            plant.run_cli("rollback", "air")
            results.versions_after_rollback = get_forecast_versions(plant)
            run_with_settings(plant, webhook, 400.2, limit=450)
            results.aliases_after_run = get_aliases(plant)
            results.alerts_after_run = get_alert_texts(plant, "incompatible_champion")
            plant.run_cli("promote", "air")
        return results

    def test_rollback_forecasts_with_the_trend(self, results):
        assert results.versions_after_rollback == {None}

    def test_nightly_run_does_not_reverse_the_rollback(self, results):
        assert results.aliases_after_run == (1, 2)

    def test_compatibility_alert_names_the_changed_setting(self, results):
        (text,) = results.alerts_after_run
        assert "limit 500.0 (the config has 450.0)" in text

    @pytest.mark.usefixtures("results")
    def test_promote_forecasts_again_and_resolves_the_alert(self, class_plant_harness):
        assert get_forecast_versions(class_plant_harness) == {2}
        assert get_alert_texts(class_plant_harness, "incompatible_champion") == []


def test_compatibility_alert_is_open_while_training_is_skipped(plant_harness, webhook, monkeypatch):
    train_first_champion(plant_harness, webhook)
    monkeypatch.setattr("mfg_ops.kinds.remaining_life.training.MIN_VALIDATION_CYCLES", 1000)
    run_with_settings(plant_harness, webhook, 400.1, limit=5000)
    assert len(get_alert_texts(plant_harness, "incompatible_champion")) == 1
    run_with_settings(plant_harness, webhook, 400.2)
    assert get_received_alerts(webhook) == ["WARNING air", "RESOLVED air"]
