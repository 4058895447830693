"""The `backtest` command and the nightly backtest report in MLflow."""

import pytest
from factories import make_filter_readings
from harness import FILTERS_CONFIG
from model_scenarios import run_nightly


@pytest.fixture(scope="module")
def plant(module_plant_harness):
    module_plant_harness.write_config(**FILTERS_CONFIG)
    module_plant_harness.load_frame("readings", make_filter_readings({"F1": 29, "F2": 69}, days=450))
    run_nightly(module_plant_harness, 450)
    return module_plant_harness


@pytest.fixture(scope="module")
def metrics(plant):
    return plant.run_cli("backtest", "air", "--json").json


@pytest.fixture(scope="module")
def report_run(plant):
    experiment = plant.mlflow_client.get_experiment_by_name("mfg-ops/filters/air")
    return plant.mlflow_client.search_runs([experiment.experiment_id], max_results=1)[0]


def test_backtest_has_a_small_error_on_regular_cycles(metrics):
    assert metrics["mae"] < 3


def test_backtest_warns_about_warn_days_before_the_limit(metrics):
    assert metrics["late_warnings"] == 0
    assert 28 <= metrics["median_lead"] <= 45


def test_backtest_prints_labeled_metrics(plant):
    assert "Filter life gained" in plant.run_cli("backtest", "air").stdout


def test_backtest_step_logs_the_metrics_of_the_command(report_run, metrics):
    assert report_run.data.metrics.keys() == metrics.keys()


def test_backtest_step_logs_the_charts(plant, report_run):
    paths = {artifact.path for artifact in plant.mlflow_client.list_artifacts(report_run.info.run_id)}
    assert paths == {"backtest.svg", "fan_charts.svg"}
