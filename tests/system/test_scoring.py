"""Batch scoring, production monitoring, and rescoring after a change of champion."""

from types import SimpleNamespace

import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG, get_received_alerts
from model_scenarios import (
    FAST_CLASSIFIER,
    ROW_COUNT,
    configure_classifier,
    count_predictions_by_version,
    get_alert_texts,
    get_model_status,
    run_nightly,
    train_weak_and_better_version,
)
from webhook_server import WebhookServer

SCORE_STEP = "models.scrap.score"


def load_predictions(plant):
    return plant.query_store("SELECT * FROM latest_predictions ORDER BY key")


def load_predicted_labels(plant):
    return dict(plant.query_store("SELECT key::int, prediction FROM latest_predictions"))


class TestMonitoring:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Add unlabeled rows, then wrong labels for them, and then rows with heat in degrees Fahrenheit."""
        plant = class_plant_harness
        results = SimpleNamespace(new_rows=make_parts_frame(200, seed=2))
        with WebhookServer() as webhook:
            configure_classifier(plant, webhook, promotion="auto")
            plant.load_frame("parts", make_parts_frame(400))
            run_nightly(plant, 0)
            plant.load_frame("parts", results.new_rows.assign(result=None))
            run_nightly(plant, 1)
            results.prediction_counts = count_predictions_by_version(plant)
            results.predicted_labels = load_predicted_labels(plant)
            results.score_step = plant.get_steps()[SCORE_STEP]
            results.alerts_without_labels = get_received_alerts(webhook)
            results.live_f1_without_labels = get_model_status(plant)["live_f1"]

            configure_classifier(plant, webhook)
            plant.load_frame("parts", results.new_rows.assign(result=results.new_rows["result"][::-1].to_numpy()))
            run_nightly(plant, 2)
            results.live_f1_with_wrong_labels = get_model_status(plant)["live_f1"]
            results.live_score_alerts = get_alert_texts(plant, "live_score")

            drifted_rows = make_parts_frame(40, seed=50)
            plant.load_frame("parts", drifted_rows.assign(heat=drifted_rows["heat"] * 1.8 + 32, result=None))
            run_nightly(plant, 3)
            results.last_message = webhook.messages[-1]["message"]
        return results

    def test_score_step_scores_only_the_new_rows(self, results):
        assert results.prediction_counts == {1: 600}
        assert results.score_step["figures"] == {"scored": 200}

    def test_score_step_predicts_unlabeled_rows_accurately(self, results):
        predicted_labels = results.new_rows["id"].map(results.predicted_labels)
        assert (predicted_labels == results.new_rows["result"]).mean() > 0.9

    def test_monitoring_raises_no_alert_for_rows_of_the_same_distribution(self, results):
        assert results.alerts_without_labels == []

    def test_live_score_is_undefined_without_labels(self, results):
        assert results.live_f1_without_labels is None

    def test_live_score_uses_labels_that_arrive_later(self, results):
        assert results.live_f1_with_wrong_labels < 0.4

    def test_monitoring_alerts_on_a_degraded_live_score(self, results):
        assert len(results.live_score_alerts) == 1

    def test_drift_notification_names_the_column_and_its_range(self, results):
        assert "training rows: heat is 3" in results.last_message


class TestRescoring:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Change the champion by command and by alias, and finally roll back after rows were deleted."""
        plant = class_plant_harness
        results = SimpleNamespace()
        train_weak_and_better_version(plant)
        results.original_predictions = load_predictions(plant)
        results.original_labels = load_predicted_labels(plant)
        plant.run_cli("promote", "scrap")
        results.counts_after_promotion = count_predictions_by_version(plant)
        results.labels_after_promotion = load_predicted_labels(plant)
        plant.run_cli("rollback", "scrap")
        results.predictions_after_rollback = load_predictions(plant)

        plant.mlflow_client.set_registered_model_alias("scrap", "champion", "2")
        run_nightly(plant, 2)
        results.counts_after_alias_move = count_predictions_by_version(plant)
        results.blocked_champion_alerts = get_alert_texts(plant, "blocked_champion")
        plant.mlflow_client.set_registered_model_alias("scrap", "champion", "1")
        plant.run_cli("reject", "scrap", expected_exit_code=2)
        results.counts_after_refused_decision = count_predictions_by_version(plant)

        plant.run_cli("promote", "scrap", 2)
        plant.query_source("DELETE FROM parts WHERE id < 10")
        run_nightly(plant, 3)
        results.counts_after_deletion = count_predictions_by_version(plant)
        plant.run_cli("rollback", "scrap")
        return results

    def test_promote_rescores_all_rows(self, results):
        assert results.counts_after_promotion == {2: ROW_COUNT}
        assert results.labels_after_promotion != results.original_labels

    def test_rollback_restores_the_earlier_predictions(self, results):
        assert results.predictions_after_rollback == results.original_predictions

    def test_run_rescores_after_an_alias_move(self, results):
        assert results.counts_after_alias_move == {2: ROW_COUNT}

    def test_alias_move_to_an_unblocked_version_raises_no_alert(self, results):
        assert results.blocked_champion_alerts == []

    def test_refused_decision_rescores_after_an_alias_move(self, results):
        assert results.counts_after_refused_decision == {1: ROW_COUNT}

    def test_latest_predictions_excludes_deleted_rows(self, results):
        assert results.counts_after_deletion == {2: ROW_COUNT - 10}

    @pytest.mark.usefixtures("results")
    def test_rollback_does_not_restore_predictions_of_deleted_rows(self, class_plant_harness):
        query = "SELECT version, min(key::int) FROM latest_predictions GROUP BY version"
        assert class_plant_harness.query_store(query) == [(1, 10)]


class TestLiveScoreAfterRescoring:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Let version 1 score 50 new labeled rows, promote version 2, and roll back."""
        plant = class_plant_harness
        results = SimpleNamespace()
        train_weak_and_better_version(plant)
        plant.load_frame("parts", make_parts_frame(50, seed=30))
        run_nightly(plant, 2)
        results.original_f1 = get_model_status(plant)["live_f1"]
        plant.run_cli("promote", "scrap", 2)
        results.counts_after_promotion = count_predictions_by_version(plant)
        results.f1_after_promotion = get_model_status(plant)["live_f1"]
        plant.run_cli("rollback", "scrap")
        results.f1_after_rollback = get_model_status(plant)["live_f1"]
        return results

    def test_live_score_covers_the_rows_labeled_since_the_training(self, results):
        assert results.counts_after_promotion == {2: ROW_COUNT + 50}
        assert results.f1_after_promotion > results.original_f1

    def test_rollback_restores_the_live_score(self, results):
        assert results.original_f1 is not None
        assert results.f1_after_rollback == results.original_f1


class TestRescoringFailure:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Promote version 2 while a constraint rejects its predictions. Then drop the constraint and run."""
        plant = class_plant_harness
        results = SimpleNamespace()
        train_weak_and_better_version(plant)
        plant.query_store("ALTER TABLE predictions ADD CONSTRAINT simulated_failure CHECK (version = 1)")
        results.promotion = plant.run_cli("promote", "scrap")
        results.counts_after_failure = count_predictions_by_version(plant)
        results.failed_step_alerts = get_alert_texts(plant, "failed_step")
        plant.query_store("ALTER TABLE predictions DROP CONSTRAINT simulated_failure")
        run_nightly(plant, 2)
        results.counts_after_run = count_predictions_by_version(plant)
        return results

    def test_promote_succeeds_and_reports_the_failure(self, results):
        assert "now the champion. Updating its predictions failed" in results.promotion.stdout

    def test_latest_predictions_excludes_the_former_champion(self, results):
        assert results.counts_after_failure == {}

    def test_rescoring_failure_raises_an_alert(self, results):
        assert len(results.failed_step_alerts) == 1

    def test_next_run_completes_the_rescoring(self, results):
        assert results.counts_after_run == {2: ROW_COUNT}


def test_score_step_rescores_once_after_each_change_of_table(plant_harness):
    row_counts = {"parts": 240, "other_parts": 300}
    for table_name, row_count in row_counts.items():
        plant_harness.load_frame(table_name, make_parts_frame(row_count))
    tables = dict.fromkeys(row_counts, PARTS_CONFIG["tables"]["parts"])
    for table_name in ("parts", "other_parts", "parts"):
        plant_harness.write_config(tables=tables, models={"scrap": FAST_CLASSIFIER | {"table": table_name}})
        run_nightly(plant_harness, 0)
        assert count_predictions_by_version(plant_harness) == {1: row_counts[table_name]}
    run_nightly(plant_harness, 0)
    assert plant_harness.get_steps()[SCORE_STEP]["message"] == "nothing new"
