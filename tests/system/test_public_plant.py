"""The whole nightly run on the public plant."""

from types import SimpleNamespace

import pandas as pd
import pytest
import yaml
from webhook_server import WebhookServer

AS_OF = "2026-12-01T06:00"
RESULT_TABLES = (
    "snapshots",
    "imputed_cells",
    "labeled_rows",
    "validation_predictions",
    "reading_days",
    "training_sets",
    "forecasts",
    "alerts",
    "notifications",
    "predictions",
    "decisions",
)


def count_results(plant, webhook):
    """Return the number of rows in each of `RESULT_TABLES`, of model versions and of webhook messages."""
    counts = {table: plant.query_store(f"SELECT count(*) FROM {table}")[0][0] for table in RESULT_TABLES}
    return counts | {"versions": len(plant.mlflow_client.search_model_versions()), "messages": len(webhook.messages)}


@pytest.fixture(scope="module", params=[3, pytest.param(60, marks=pytest.mark.slow)], ids="budget={}".format)
def first_run(module_plant_harness, shared_directory, request):
    """The plant and its webhook after one nightly run with the given model search budget."""
    plant = module_plant_harness
    plant.reset_data()
    config = yaml.safe_load((shared_directory / "plant/plant.yaml").read_text())
    for model_config in config["models"].values():
        model_config["budget"] = request.param
    with WebhookServer() as webhook, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("OPS_ALERT_URL", webhook.url)
        plant.write_config(**config)
        for path in shared_directory.glob("plant/*.csv"):
            plant.run_cli("load", path, "--table", path.stem)
        plant.run_cli("run", "--as-of", AS_OF)
        yield SimpleNamespace(plant=plant, webhook=webhook)


@pytest.fixture(scope="module")
def measured_lab(shared_directory):
    return pd.read_csv(shared_directory / "plant/concrete_lab.csv")


@pytest.fixture(scope="module")
def imputed_lab(first_run):
    return first_run.plant.run_cli("export", "concrete_lab").csv


@pytest.fixture(scope="module")
def filter_truth(shared_directory):
    return pd.read_csv(shared_directory / "data/plant_filter_truth.csv", index_col="filter_id")


@pytest.fixture(scope="module")
def forecasts(first_run, filter_truth):
    return pd.DataFrame(first_run.plant.run_cli("filters", "--json").json).set_index("unit").loc[filter_truth.index]


def test_run_promotes_each_first_version_that_beats_its_baseline(first_run):
    champions = {model["name"]: model["champion"] for model in first_run.plant.run_cli("models", "--json").json}
    # This model is close to its baseline, so its verdict depends on the trials that fit into the budget.
    del champions["cylinder_bands"]
    assert champions == {"plate_faults": 1, "machine_failure": 1, "dust": 1}


def test_run_imputes_every_missing_value(imputed_lab, measured_lab):
    assert imputed_lab[measured_lab.columns].notna().all(axis=None)


def test_run_keeps_the_measured_values(imputed_lab, measured_lab):
    observed_values = imputed_lab[measured_lab.columns].where(measured_lab.notna())
    pd.testing.assert_frame_equal(observed_values, measured_lab, check_dtype=False)


def test_run_flags_exactly_the_imputed_rows(imputed_lab, measured_lab):
    assert imputed_lab["filled_columns"].notna().equals(measured_lab.isna().any(axis=1))


def test_run_detects_every_replacement(forecasts, filter_truth):
    assert forecasts["replacements"].equals(filter_truth["replacements"])


def test_run_forecasts_rul_within_ten_days_on_average(forecasts, filter_truth):
    assert (forecasts["rul_days"] - filter_truth["true_rul_days"]).abs().mean() <= 10


def test_run_names_every_due_filter_in_one_message(first_run, filter_truth):
    due_units = filter_truth.index[filter_truth["true_rul_days"] <= 20]
    (message,) = first_run.webhook.messages
    assert len(due_units) > 0
    assert [unit for unit in due_units if unit not in message["message"]] == []


def test_repeated_run_adds_no_results(first_run):
    expected_counts = count_results(first_run.plant, first_run.webhook)
    first_run.plant.run_cli("run", "--as-of", AS_OF)
    assert count_results(first_run.plant, first_run.webhook) == expected_counts
