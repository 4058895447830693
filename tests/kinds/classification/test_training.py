"""When a classifier is trained, refitted, skipped or blocked."""

from types import SimpleNamespace

import numpy as np
import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG
from model_scenarios import configure_classifier, get_alert_texts, get_model_status, get_review_card, get_training_run


def test_training_blocks_a_model_of_random_labels(plant_harness):
    """With four classes, random predictions beat every constant one, so only the permutation baseline blocks them."""
    configure_classifier(plant_harness, oversampling=None)
    random_labels = np.random.default_rng(0).permutation(list("abcd") * 100)
    plant_harness.load_frame("parts", make_parts_frame(400).assign(result=random_labels))
    plant_harness.run_cli("run")

    status = get_model_status(plant_harness)
    constant_macro_f1 = 0.4 / 4  # One class has precision 0.25 and recall 1.
    assert status["metrics"]["f1"] > 1.5 * constant_macro_f1
    assert (status["latest"], status["champion"]) == (1, None)
    description = plant_harness.mlflow_client.get_model_version("scrap", "1").description
    assert "blocked. It is no better than the baseline." in description


def test_training_is_skipped_with_too_few_defects(plant_harness):
    plant_harness.write_config(**PARTS_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame(30))
    assert "labeled rows are outside the largest class" in plant_harness.run_cli("run").stderr
    assert get_model_status(plant_harness)["latest"] is None


class TestTargetLeak:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Train on a table in which the column "bin" determines the label, and then again with that column trusted."""
        plant = class_plant_harness
        configure_classifier(plant)
        rows = make_parts_frame()
        plant.load_frame("parts", rows.assign(bin=rows["result"].map({"good": "ship", "bad": "scrap"})))
        results = SimpleNamespace(run=plant.run_cli("run"), status=get_model_status(plant))
        results.promotion = plant.run_cli("promote", "scrap", expected_exit_code=1)
        configure_classifier(plant, trusted_features="bin")
        plant.run_cli("run")
        results.status_with_trusted_feature = get_model_status(plant)
        return results

    def test_training_names_the_leaking_column(self, results):
        assert 'Check column "bin": it almost determines the class' in results.run.stderr

    def test_training_does_not_promote_a_leaking_version(self, results):
        assert (results.status["champion"], results.status["verdict"]) == (None, "not better")

    def test_promote_refuses_a_leaking_version(self, results):
        assert "is blocked. Check column" in results.promotion.stderr

    def test_training_promotes_a_version_with_a_trusted_feature(self, results):
        assert results.status_with_trusted_feature["champion"] == 2


class TestLabelChanges:
    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness):
        """Train with mistyped labels. Then add new spellings and a new class, configure them, and leave one class."""
        plant = class_plant_harness
        results = SimpleNamespace()
        configure_classifier(plant, promotion="auto")
        rows = make_parts_frame()
        rows.loc[:5, "result"] = [" BAD", "Good ", "PENDING", "PENDING", " ", None]
        plant.load_frame("parts", rows)
        plant.run_cli("run")
        results.mistyped_label_alerts = get_alert_texts(plant, "unknown_label")

        new_rows = make_parts_frame(200, seed=100)
        new_labels = new_rows["result"].replace("good", "OK").mask(new_rows["heat"] < 190, "burnt")
        plant.load_frame("parts", new_rows.assign(result=new_labels)[new_labels != "bad"])
        plant.run_cli("run")
        results.new_label_alerts = get_alert_texts(plant, "unknown_label")
        results.status_with_new_labels = get_model_status(plant)

        plant.query_source("UPDATE parts SET result = NULL WHERE result = 'PENDING'")
        configure_classifier(plant, labels={"OK": "good", "bad": None, "burnt": []})
        plant.run_cli("run")
        results.remaining_alerts = get_alert_texts(plant, "unknown_label")
        results.cards = {version: get_review_card(plant, version) for version in (1, 2)}

        plant.query_source("UPDATE parts SET result = 'good'")
        results.single_class_run = plant.run_cli("run")
        return results

    def test_training_ignores_case_whitespace_and_rare_values(self, results):
        metadata = results.cards[1]["metadata"]
        assert metadata["details"]["classes"] == ["bad", "good"]
        assert metadata["summary_fields"]["Real rows"] == "236"

    def test_alert_names_a_mistyped_label(self, results):
        (text,) = results.mistyped_label_alerts
        assert 'class: "PENDING" (2).' in text

    def test_training_ignores_frequent_values_outside_the_champions_classes(self, results):
        assert results.status_with_new_labels["latest"] == 1

    def test_alert_names_the_new_values_and_shows_the_setting(self, results):
        (text,) = results.new_label_alerts
        assert '"burnt"' in text
        assert "`labels: {good: [], bad: [], OK: []}`" in text

    def test_labels_adds_a_class_and_merges_spellings(self, results):
        assert results.cards[2]["metadata"]["details"]["classes"] == ["OK", "bad", "burnt"]
        assert results.remaining_alerts == []

    def test_review_translates_the_champions_spelling(self, results):
        matrix = results.cards[2]["details"]["confusion_matrices"]["champion"]
        assert matrix["classes"] == ["OK", "bad", "burnt"]
        assert matrix["counts"][0][0] > 0.8 * sum(matrix["counts"][0])

    def test_training_is_skipped_with_a_single_class(self, results):
        assert "skipped: the labeled rows have fewer than two classes" in results.single_class_run.stderr

    @pytest.mark.usefixtures("results")
    def test_skipped_training_keeps_the_champion(self, class_plant_harness):
        status = get_model_status(class_plant_harness)
        assert (status["champion"], status["latest"]) == (1, 2)


class TestRefit:
    @pytest.fixture(scope="class")
    @classmethod
    def runs(cls, class_plant_harness):
        """The MLflow run data of three versions. The table grows by 7% and then by 13% of its initial size."""
        configure_classifier(class_plant_harness, oversampling=None)
        for row_count, seed in ((300, 0), (20, 100), (20, 200)):
            class_plant_harness.load_frame("parts", make_parts_frame(row_count, seed))
            class_plant_harness.run_cli("run")
        return [get_training_run(class_plant_harness, version).data for version in (1, 2, 3)]

    def test_training_uses_the_new_rows(self, runs):
        assert [run.params["training_rows"] for run in runs] == ["300", "320", "340"]

    def test_refit_adds_the_new_rows_to_the_validation_rows(self, runs):
        assert int(runs[1].params["validation_rows"]) == int(runs[0].params["validation_rows"]) + 20

    def test_training_reuses_the_model_search_below_the_change_threshold(self, runs):
        assert runs[1].metrics["cv_f1"] == runs[0].metrics["cv_f1"]

    def test_training_repeats_the_model_search_above_the_change_threshold(self, runs):
        assert runs[2].metrics["cv_f1"] != runs[0].metrics["cv_f1"]
