"""The imputation step: its view, its stored cells, its MLflow report and its incremental mode."""

import pandas as pd
import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG

TABLES_CONFIG = {"parts": {"key": "id"}}
SENTINEL = -200


def get_latest_mlflow_run(harness):
    client = harness.mlflow_client
    experiment = client.get_experiment_by_name("mfg-ops/tables/parts")
    return client.search_runs([experiment.experiment_id], max_results=1)[0]


class TestImputedRow:
    """Row 0 has a sentinel or NULL in a numeric, a categorical, a `never_fill`, an ignored and a target column."""

    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, class_plant_harness):
        table = {
            "key": "id",
            "never_fill": "speed",
            "ignore": "note",
            "missing": SENTINEL,
            "bounds": {"heat": [199, 201]},
        }
        class_plant_harness.write_config(tables={"parts": table}, models=PARTS_CONFIG["models"])
        frame = make_parts_frame(60).assign(note=1.0)
        frame.loc[0, ["heat", "speed", "note", "result", "line"]] = [SENTINEL, SENTINEL, None, None, None]
        class_plant_harness.load_frame("parts", frame)
        class_plant_harness.run_cli("run", "--only", "parts")
        return class_plant_harness

    def test_view_shows_null_in_columns_that_are_never_imputed(self, harness):
        rows = harness.query_store("SELECT speed, note, result FROM mfg_ops_filled.parts WHERE id = 0")
        assert rows == [(None, None, None)]

    def test_view_names_imputed_columns(self, harness):
        assert harness.query_store("SELECT filled_columns FROM mfg_ops_filled.parts WHERE id = 0") == [("heat;line",)]

    def test_numeric_cell_has_interval_within_bounds(self, harness):
        ((view_value,),) = harness.query_store("SELECT heat FROM mfg_ops_filled.parts WHERE id = 0")
        ((value, lower, upper),) = harness.query_store(
            """SELECT value::float8, lower, upper FROM filled_cells WHERE "column" = 'heat'"""
        )
        assert value == view_value
        assert 199 <= lower <= value <= upper <= 201

    def test_categorical_cell_has_probability(self, harness):
        ((view_value,),) = harness.query_store("SELECT line FROM mfg_ops_filled.parts WHERE id = 0")
        ((value, probability),) = harness.query_store(
            """SELECT value, probability FROM filled_cells WHERE "column" = 'line'"""
        )
        assert value == view_value
        assert 0.5 <= probability <= 1


class TestReport:
    @pytest.fixture(scope="class", params=["auto", "mice"])
    @classmethod
    def run_result(cls, request, class_plant_harness):
        class_plant_harness.reset_data()
        class_plant_harness.write_config(tables={"parts": {"key": "id", "impute": request.param}})
        class_plant_harness.load_frame("parts", make_parts_frame(missing_fraction=0.05).assign(empty=None))
        return class_plant_harness.run_cli("run")

    def test_message_names_column_that_is_not_imputed(self, run_result):
        assert "never measured: empty" in run_result.stderr

    def test_report_has_metrics_for_each_column(self, run_result, class_plant_harness):
        metrics = get_latest_mlflow_run(class_plant_harness).data.metrics
        assert 0.02 < metrics["power/missing"] < 0.1
        assert metrics["power/nrmse"] < metrics["power/median_nrmse"] / 2
        assert metrics["power/pfc_5"] < metrics["power/pfc_1"]

    def test_report_has_column_table_and_charts(self, run_result, class_plant_harness):
        run_id = get_latest_mlflow_run(class_plant_harness).info.run_id
        paths = {artifact.path for artifact in class_plant_harness.mlflow_client.list_artifacts(run_id)}
        assert paths == {"columns.json", "gap_pattern.svg", "before_and_after.svg"}

    def test_report_is_not_logged_again_for_unchanged_table(self, run_result, class_plant_harness):
        expected_run_id = get_latest_mlflow_run(class_plant_harness).info.run_id
        class_plant_harness.run_cli("run")
        assert get_latest_mlflow_run(class_plant_harness).info.run_id == expected_run_id


def test_view_includes_new_source_column(plant_harness):
    plant_harness.write_config(tables=TABLES_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame(40))
    plant_harness.run_cli("run")
    plant_harness.query_source("ALTER TABLE parts ADD count int; UPDATE parts SET count = id % 3 WHERE id > 0")
    plant_harness.run_cli("run")
    counts = plant_harness.query_store("SELECT count(count), count(filled_columns) FROM mfg_ops_filled.parts")
    assert counts == [(40, 1)]


def test_impute_table_accepts_empty_table(plant_harness):
    plant_harness.write_config(**PARTS_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame(5))
    plant_harness.query_source("TRUNCATE parts")
    plant_harness.run_cli("run")
    assert plant_harness.run_cli("export", "parts").csv.empty


def test_impute_table_imputes_only_changed_rows_after_small_change(plant_harness):
    def load_imputed_cells():
        return set(plant_harness.query_store('SELECT key::int, "column", value FROM filled_cells'))

    frame = make_parts_frame(200)
    frame.loc[frame["id"] < 10, "heat"] = None
    plant_harness.write_config(tables=TABLES_CONFIG)
    plant_harness.load_frame("parts", frame)
    plant_harness.run_cli("run")
    previous_cells = load_imputed_cells()

    plant_harness.query_source("DELETE FROM parts WHERE id = 0; UPDATE parts SET heat = 190 WHERE id = 1")
    plant_harness.query_source("UPDATE parts SET power = NULL WHERE id = 50")
    plant_harness.run_cli("run")

    cells = load_imputed_cells()
    assert {key for key, _, _ in previous_cells - cells} == {0, 1}
    assert [(key, column) for key, column, _ in cells - previous_cells] == [(50, "power")]
    assert plant_harness.get_json("status")["tables"]["parts"]["filled"] == 9


def test_compare_imputers_ranks_all_imputers_on_synced_table(plant_harness):
    frame = make_parts_frame(120)
    frame.loc[frame["id"] < 5, "power"] = None
    plant_harness.write_config(tables=TABLES_CONFIG)
    plant_harness.load_frame("parts", frame)
    plant_harness.run_cli("run")
    scores = pd.DataFrame(plant_harness.run_cli("compare-imputers", "parts", "--json").json)
    assert set(scores["imputer"]) == {"auto", "mice", "missforest", "cnn", "median"}
    assert scores["imputer"].iloc[-1] == "median"
