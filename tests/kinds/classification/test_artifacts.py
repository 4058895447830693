"""What a training run logs to MLflow and saves in the store."""

import json
from contextlib import chdir
from types import SimpleNamespace

import pytest
from factories import make_parts_frame
from model_scenarios import configure_classifier, get_training_run


class TestModelSearchRun:
    @pytest.fixture(scope="class")
    @classmethod
    def training(cls, class_plant_harness):
        """Version 1 and its exported training set. The source table is modified afterwards."""
        plant = class_plant_harness
        configure_classifier(plant, methods="forest", oversampling=["none", "smote"], budget=60)
        rows = make_parts_frame(400, missing_fraction=0.03).query("result == 'good' or id % 2 == 0")
        plant.load_frame("parts", rows)
        plant.run_cli("run")
        run = get_training_run(plant, 1)
        training = SimpleNamespace(
            source_rows=rows.set_index("id"),
            run=run,
            artifact_paths={artifact.path for artifact in plant.mlflow_client.list_artifacts(run.info.run_id)},
            exported_rows=plant.run_cli("training-set", "scrap", "--oversampled").csv,
        )
        plant.query_source("UPDATE parts SET heat = heat + 1; DELETE FROM parts WHERE id < 20")
        plant.run_cli("run")
        return training

    def test_run_has_the_leaderboard_and_classifier_charts(self, training):
        expected = {"leaderboard.json", "confusion_matrix.svg", "precision_recall.svg", "real_and_synthetic.svg"}
        assert training.artifact_paths >= expected

    def test_run_has_the_smts_charts(self, training):
        expected = {"smts_gains.svg", "smts_distances.svg", "smts_sensors.svg", "smts_sensors.json"}
        assert training.artifact_paths >= expected

    def test_run_scores_smts_beside_the_selected_model(self, training):
        assert training.run.data.metrics["smts/f1"] > 0.5

    def test_run_links_the_training_set_query(self, training, class_plant_harness):
        inputs = training.run.inputs.dataset_inputs
        queries = [json.loads(dataset_input.dataset.source)["tags"]["sql"] for dataset_input in inputs]
        assert max(len(class_plant_harness.query_store(query)) for query in queries) == len(training.exported_rows)

    def test_training_set_has_all_labeled_rows(self, training):
        real_keys = set(training.exported_rows.query("origin == 'real'")["id"])
        assert real_keys == set(training.source_rows.index)

    def test_training_set_has_the_values_before_imputation(self, training):
        real_rows = training.exported_rows.query("origin == 'real'").set_index("id")
        expected = training.source_rows["heat"][real_rows.index]
        assert real_rows["heat"].tolist() == pytest.approx(expected.tolist(), nan_ok=True)

    def test_training_set_is_oversampled_to_the_default_ratio(self, training):
        class_counts = training.exported_rows["result"].value_counts()
        assert class_counts["bad"] == round(0.3 * class_counts["good"])

    def test_training_set_is_unaffected_by_later_source_changes(self, training, class_plant_harness):
        exported_rows = class_plant_harness.run_cli("training-set", "scrap", "1", "--oversampled").csv
        assert exported_rows.equals(training.exported_rows)


class TestSMTSRun:
    @pytest.fixture(scope="class")
    @classmethod
    def plant(cls, class_plant_harness):
        """A plant with an S-MTS model, trained in a working directory that contains Python project files."""
        configure_classifier(class_plant_harness, methods=["smts"], oversampling=None, budget=2)
        for file_name in ("uv.lock", "pyproject.toml"):
            (class_plant_harness.directory / file_name).touch()
        class_plant_harness.load_frame("parts", make_parts_frame())
        with chdir(class_plant_harness.directory):
            class_plant_harness.run_cli("run")
        return class_plant_harness

    def test_run_registers_smts_as_the_only_method(self, plant):
        assert get_training_run(plant, 1).data.params["method"] == "smts"

    def test_logged_model_has_no_file_from_the_working_directory(self, plant):
        model_id = plant.mlflow_client.get_model_version("scrap", "1").source.removeprefix("models:/")
        paths = {artifact.path for artifact in plant.mlflow_client.list_logged_model_artifacts(model_id)}
        assert paths == {"MLmodel", "model.npz", "python_env.yaml", "requirements.txt"}
