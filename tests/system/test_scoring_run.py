"""`mfg-ops score` with a model of each kind, its alerts, and the status of the runs."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME, make_parts_frame
from model_scenarios import FAST_CLASSIFIER, get_alert_texts
from webhook_server import WebhookServer

from mfg_ops.embedded import open_plant

TRAINING_ROW_COUNT = 500
NEW_ROW_COUNT = 30
LABEL_DELAY_HOURS = 4
MODELS = {
    "scrap": FAST_CLASSIFIER | {"ignore": ["strength"]},
    "strength": {
        "kind": "regression",
        "table": "parts",
        "target": "strength",
        "label_delay": f"{LABEL_DELAY_HOURS}h",
        "budget": 0.1,
    },
    "process": {"kind": "anomaly", "table": "parts", "mode": "line"},
}
PREDICTION_QUERY = """SELECT model, key, prediction, round(value::numeric, 6), flagged FROM latest_predictions
                      WHERE key::int >= %s ORDER BY 1, 2"""


def format_hour(hour):
    return (START_TIME + pd.Timedelta(hours=hour)).isoformat()


def simulate_parts(row_count):
    """Simulate a part for each hour. Its strength has a drifting offset that only the lab results reveal."""
    parts = make_parts_frame(row_count)
    offsets = np.random.default_rng(0).normal(0, 0.3, row_count).cumsum()
    return parts.assign(at=parts["id"].map(format_hour), strength=(0.2 * parts["heat"] + offsets).round(2))


def write_config(plant, models, **sections):
    plant.write_config(tables={"parts": {"key": "id", "time": "at", "impute": "median"}}, models=models, **sections)


class TestEveryKind:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Score new rows in two runs while the training locks are held, and then score all rows again."""
        plant = class_plant_harness
        results = SimpleNamespace()
        write_config(plant, MODELS)
        plant.load_frame("parts", simulate_parts(TRAINING_ROW_COUNT + NEW_ROW_COUNT))
        results.first_output = plant.run_cli("score", "--as-of", format_hour(0)).stderr
        plant.run_cli("run", "--as-of", format_hour(TRAINING_ROW_COUNT - 1))

        with WebhookServer() as mlflow, open_plant(plant.config_path) as context, context.open_store() as store:
            write_config(plant, MODELS, mlflow=f"http://127.0.0.1:{mlflow.server_port}")
            for name in MODELS:
                store.acquire_lock(f"models.{name}.train")
            for hour in (TRAINING_ROW_COUNT + 9, TRAINING_ROW_COUNT + NEW_ROW_COUNT):
                plant.run_cli("score", "--as-of", format_hour(hour))
        results.mlflow_request_count = mlflow.ping_count + len(mlflow.messages)
        write_config(plant, MODELS)
        results.steps = plant.get_steps("last_score")
        results.predictions = plant.query_store(PREDICTION_QUERY, TRAINING_ROW_COUNT)
        results.imputed_row_count = plant.query_store("SELECT count(*) FROM mfg_ops_filled.parts")[0][0]
        results.monitoring_count = plant.query_store("SELECT count(*) FROM monitoring_results")[0][0]

        plant.query_store("DELETE FROM predictions; DELETE FROM monitoring_results")
        plant.run_cli("score", "--as-of", format_hour(TRAINING_ROW_COUNT + NEW_ROW_COUNT))
        results.full_steps = plant.get_steps("last_score")
        results.full_predictions = plant.query_store(PREDICTION_QUERY, TRAINING_ROW_COUNT)
        return results

    def test_score_succeeds_before_first_nightly_run(self, results):
        assert "not synced yet" in results.first_output

    @pytest.mark.parametrize("model_name", MODELS)
    def test_score_predicts_only_new_rows(self, results, model_name):
        assert results.steps[f"models.{model_name}.score_recent"]["figures"] == {"scored": 20}

    def test_score_gives_same_predictions_as_scoring_all_rows(self, results):
        assert results.full_steps["models.strength.score_recent"]["figures"] == {"scored": 530}
        assert len(results.predictions) == len(MODELS) * NEW_ROW_COUNT
        assert results.predictions == results.full_predictions

    def test_score_sends_no_request_to_mlflow(self, results):
        assert results.mlflow_request_count == 0

    def test_score_adds_no_monitoring_result(self, results):
        assert results.monitoring_count == len(MODELS)

    def test_imputed_view_omits_rows_that_are_not_imputed_yet(self, results):
        assert results.imputed_row_count == TRAINING_ROW_COUNT

    @pytest.mark.usefixtures("results")
    def test_run_refuses_time_before_scored_rows(self, class_plant_harness):
        result = class_plant_harness.run_cli("run", "--as-of", format_hour(TRAINING_ROW_COUNT), expected_exit_code=2)
        assert "the last scoring run was as of" in result.stderr


class TestAlerts:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Score normal rows, overheated rows, normal rows and overheated rows again. Then drop a column."""
        plant = class_plant_harness
        results = SimpleNamespace(alert_counts=[])
        parts = simulate_parts(2400)
        parts.loc[(parts["id"].between(700, 1099)) | (parts["id"] >= 2250), ["heat", "speed", "power"]] += [12, 6, 84]
        with WebhookServer() as webhook:
            write_config(plant, {"scrap": MODELS["scrap"]}, alerts={"to": [webhook.url]})
            plant.load_frame("parts", parts)
            plant.run_cli("run", "--as-of", format_hour(TRAINING_ROW_COUNT))
            for hour in (699, 850, 1099, 1110, 2249, 2399):
                plant.run_cli("score", "--as-of", format_hour(hour))
                results.alert_counts.append(len(get_alert_texts(plant, "defect_rate")))
            results.messages = [message["message"] for message in webhook.messages]

            plant.query_source("ALTER TABLE parts DROP speed")
            results.failure = plant.run_cli("score", expected_exit_code=1).stderr
            plant.run_cli("score", expected_exit_code=1)
            results.failure_alerts = get_alert_texts(plant, "failed_step")
        return results

    def test_defect_rate_alert_follows_flagged_share(self, results):
        assert results.alert_counts == [0, 1, 1, 1, 0, 1]

    def test_defect_rate_notifies_once_for_each_rise_and_return(self, results):
        new_messages = [message for message in results.messages if "reminder" not in message.lower()]
        assert ["has risen" in message for message in new_messages] == [True, False, True]

    def test_score_names_dropped_column_and_remedy(self, results):
        assert 'column "speed" of table parts was dropped' in results.failure
        assert "mfg-ops run --only parts" in results.failure

    def test_failed_scoring_step_keeps_one_open_alert(self, results):
        assert len(results.failure_alerts) == 1


class TestStatusAfterPartialRun:
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, class_plant_harness):
        """Let the nightly run fail on one table, and run only the other."""
        plant = class_plant_harness
        plant.write_config(tables={name: {"key": "id", "impute": "median"} for name in ("parts", "absent")})
        plant.load_frame("parts", make_parts_frame(20))
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr("mfg_ops.steps.local_executor.MAX_WORKER_COUNT", 1)
            plant.run_cli("run", expected_exit_code=1)
        plant.run_cli("run", "--only", "parts")
        return plant

    def test_status_keeps_failed_nightly_run(self, harness):
        status = harness.get_json("status")
        assert (status["last_run"]["state"], status["last_partial_run"]["state"]) == ("failed", "success")

    def test_partial_run_keeps_alert_of_other_step(self, harness):
        assert len(get_alert_texts(harness, "failed_step")) == 1

    def test_status_csv_has_steps_of_both_runs(self, harness):
        steps = harness.run_cli("status", "--csv").csv
        assert steps.groupby("run_state")["step"].count().to_dict() == {"failed": 5, "success": 3}
