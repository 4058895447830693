"""Batch scoring, `predict` and pyfunc give the same result for lab values and window features."""

import mlflow.pyfunc
import pandas as pd
import pytest

CREATE_TABLES = """
SELECT setseed(0.5);
CREATE TABLE kiln AS SELECT at, 900 + 20 * sin(extract(epoch FROM at) / 7000) + random() AS heat
FROM generate_series(timestamp '2026-03-01', '2026-03-10', '10 minutes') AS at;
CREATE TABLE lab AS SELECT row_number() OVER (ORDER BY at) AS id, at + interval '30 minutes' AS at,
    CASE WHEN x < 0.3 THEN '<0.3' WHEN x > 0.95 THEN 'ND' ELSE round(x::numeric, 2)::text END AS pb,
    CASE WHEN y < 0.1 THEN 'Bad Input' ELSE round(100 * y::numeric, 1) || ' Pa' END AS dp,
    CASE WHEN (heat - 900) / 20 + x > 0.8 THEN 'NG' ELSE 'OK' END AS result
FROM (SELECT *, random() AS x, random() AS y FROM kiln WHERE extract(minute FROM at) = 0) AS samples;
UPDATE lab SET dp = '0.05 kPa' WHERE id = 7"""
KILN = {"table": "kiln", "time": "at", "windows": "1h", "statistics": ["mean", "slope"]}


class TestModelInputs:
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, class_plant_harness):
        harness = class_plant_harness
        harness.query_source(CREATE_TABLES)
        table = {"key": "id", "time": "at", "impute": "median", "missing": {"pb": "ND"}, "sensors": {"kiln": KILN}}
        model = {"table": "lab", "target": "result", "methods": "svm", "budget": 2}
        harness.write_config(timezone="Asia/Seoul", tables={"lab": table}, models={"scrap": model})
        harness.run_cli("run")
        for name, columns in {"lab": ["id", "at", "pb", "dp"], "kiln": ["at", "heat"]}.items():
            rows = harness.query_source(f"SELECT {', '.join(columns)} FROM {name} ORDER BY 1")
            pd.DataFrame(rows, columns=columns).to_csv(harness.directory / f"{name}.csv", index=False)
        return harness

    @pytest.fixture(scope="class")
    @classmethod
    def stored_probabilities(cls, harness):
        rows = harness.query_store("SELECT probability FROM latest_predictions ORDER BY key::int")
        return pd.Series([probability for (probability,) in rows], dtype=float)

    @pytest.fixture(scope="class")
    @classmethod
    def file_predictions(cls, harness):
        readings = f"kiln={harness.directory / 'kiln.csv'}"
        return harness.run_cli("predict", "scrap", harness.directory / "lab.csv", "--readings", readings).csv

    def test_predict_matches_batch_scoring(self, file_predictions, stored_probabilities):
        assert stored_probabilities.nunique() > 20
        pd.testing.assert_series_equal(
            file_predictions["probability"], stored_probabilities, atol=1e-4, check_names=False
        )

    def test_predict_requires_readings(self, harness):
        result = harness.run_cli("predict", "scrap", harness.directory / "lab.csv", expected_exit_code=1)
        assert "--readings kiln=FILE" in result.stderr

    def test_pyfunc_matches_batch_scoring(self, harness, file_predictions, stored_probabilities, monkeypatch):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", harness.services.get_url("mlflow"))
        model = mlflow.pyfunc.load_model("models:/scrap@champion")
        rows = pd.read_csv(harness.directory / "lab.csv").join(file_predictions.filter(like="kiln."))
        probabilities = model.predict(rows)["probability"]
        pd.testing.assert_series_equal(probabilities, stored_probabilities, atol=1e-4, check_names=False)
