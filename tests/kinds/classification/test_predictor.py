"""Scoring raw rows with a classifier through `mfg-ops predict`, pyfunc and `mlflow models serve`."""

import sys

import mlflow
import pandas as pd
import pytest
import requests
from factories import make_parts_frame
from harness import PARTS_CONFIG, is_url_healthy, run_server, wait_until

CHAMPION_URI = "models:/scrap@champion"
# The rows have missing values, an unknown category, and a different column order than the training table.
RAW_ROWS = pd.DataFrame({"line": ["=east", None], "speed": [62, 40], "heat": [225, None], "power": [1070.0, 780]})
EXPECTED_LABELS = ["bad", "good"]
UNSUPPORTED_ROWS = pd.DataFrame(
    {"line": [None, "north"], "speed": [None, 50], "heat": [None, -9999], "power": [None, 900]}
)
EXPECTED_STATUSES = ["insufficient_data", "out_of_range"]


def predict_file(plant, rows, expected_exit_code=0, **csv_options):
    path = plant.directory / "new.csv"
    rows.to_csv(path, index=False, **csv_options)
    return plant.run_cli("predict", "scrap", path, expected_exit_code=expected_exit_code)


def post_rows(server_url, rows):
    wait_until(lambda: is_url_healthy(f"{server_url}/ping"))
    body = f'{{"dataframe_records": {rows.to_json(orient="records")}}}'
    return requests.post(f"{server_url}/invocations", body, headers={"Content-Type": "application/json"})


def test_predict_fails_without_a_champion(plant_harness):
    plant_harness.write_config(**PARTS_CONFIG)
    assert "no champion yet" in predict_file(plant_harness, RAW_ROWS, expected_exit_code=1).stderr


class TestChampion:
    @pytest.fixture(scope="class")
    @classmethod
    def plant(cls, class_plant_harness):
        class_plant_harness.write_config(**PARTS_CONFIG)
        unlabeled_rows = UNSUPPORTED_ROWS.assign(id=[-2, -1])
        class_plant_harness.load_frame("parts", pd.concat([make_parts_frame(), unlabeled_rows]))
        class_plant_harness.run_cli("run")
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("MLFLOW_TRACKING_URI", class_plant_harness.services.get_url("mlflow"))
            yield class_plant_harness

    @pytest.fixture(scope="class")
    @classmethod
    def server_url(cls, plant):
        port = plant.services.home.ensure_free_port("model_server")
        arguments = ["models", "serve", "-m", CHAMPION_URI, "--env-manager", "local", "--port", str(port)]
        with run_server([sys.executable, "-m", "mlflow", *arguments]):
            yield f"http://127.0.0.1:{port}"

    def test_model_server_scores_raw_rows(self, server_url):
        predictions = post_rows(server_url, RAW_ROWS).json()["predictions"]
        assert [row["prediction"] for row in predictions] == EXPECTED_LABELS

    def test_model_server_accepts_columns_with_only_missing_values(self, server_url):
        (row,) = post_rows(server_url, RAW_ROWS[1:]).json()["predictions"]
        assert row["prediction"] == "good"

    def test_model_server_names_a_missing_column(self, server_url):
        response = post_rows(server_url, RAW_ROWS.drop(columns="heat"))
        assert response.status_code == 400
        assert "heat" in response.text

    @pytest.mark.usefixtures("plant")
    def test_pyfunc_scores_raw_rows(self):
        predictions = mlflow.pyfunc.load_model(CHAMPION_URI).predict(RAW_ROWS)
        assert predictions["prediction"].tolist() == EXPECTED_LABELS

    @pytest.mark.usefixtures("plant")
    def test_pyfunc_abstains_on_unsupported_rows(self):
        predictions = mlflow.pyfunc.load_model(CHAMPION_URI).predict(UNSUPPORTED_ROWS)
        assert predictions["status"].tolist() == EXPECTED_STATUSES
        assert predictions["prediction"].isna().all()

    def test_model_server_abstains_on_unsupported_rows(self, server_url):
        predictions = post_rows(server_url, UNSUPPORTED_ROWS).json()["predictions"]
        assert [(row["prediction"], row["status"]) for row in predictions] == [
            (None, name) for name in EXPECTED_STATUSES
        ]

    def test_predict_abstains_on_unsupported_rows(self, plant):
        predictions = predict_file(plant, pd.concat([RAW_ROWS, UNSUPPORTED_ROWS]).assign(id=range(4))).csv
        assert predictions["status"].tolist() == ["ok", "ok", *EXPECTED_STATUSES]
        assert predictions["prediction"].isna().tolist() == [False, False, True, True]

    def test_score_step_abstains_on_unsupported_rows(self, plant):
        query = (
            "SELECT prediction, probability, flagged, status FROM latest_predictions WHERE key::int < 0 ORDER BY status"
        )
        assert plant.query_store(query) == [(None, None, False, status) for status in EXPECTED_STATUSES]

    def test_score_step_flags_the_defects(self, plant):
        query = "SELECT DISTINCT prediction, flagged FROM latest_predictions WHERE status = 'ok' ORDER BY 1"
        assert plant.query_store(query) == [("bad", True), ("good", False)]

    def test_predict_reads_uppercase_headers_and_decimal_commas(self, plant):
        result = predict_file(plant, RAW_ROWS.rename(columns=str.upper), sep=";", decimal=",")
        assert result.csv["prediction"].tolist() == EXPECTED_LABELS

    def test_predict_escapes_formulas_in_the_output(self, plant):
        assert predict_file(plant, RAW_ROWS).csv["line"][0] == "'=east"

    def test_predict_names_a_missing_column(self, plant):
        result = predict_file(plant, RAW_ROWS.drop(columns="heat"), expected_exit_code=1)
        assert 'no column "heat"' in result.stderr
