"""A model kind that is defined only in this file goes through the whole lifecycle.

The fixture `installed_kind` installs this file as a plug-in, so the workers and Airflow import it too.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from harness import REPOSITORY_ROOT
from web_client import WebClient, run_web_ui

from mfg_ops import kinds
from mfg_ops.config import SupervisedModelConfig
from mfg_ops.embedded.airflow import ADMIN_USERNAME
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.evaluation.comparison import compare_row_means
from mfg_ops.evaluation.metric import Metric
from mfg_ops.evaluation.resampling import assign_blocks
from mfg_ops.lifecycle.protocols import ModelTrainer, Predictor, TrainingResult
from mfg_ops.lifecycle.table_evaluator import TableEvaluator
from mfg_ops.lifecycle.table_kind import ProductionScore, TableModelKind
from mfg_ops.pipeline import compute_fingerprint, get_provenance
from mfg_ops.registry.entities import CandidateModel, RunReport, TrainingRun
from mfg_ops.serialization import Schema

DEVIATION = Metric(
    name="deviation",
    key="mae",
    description="The deviation is the mean absolute difference from the lab result. Lower is better.",
    higher_is_better=False,
    is_gain_relative=True,
    unit="MPa",
    decimals=2,
)


class PolynomialConfig(SupervisedModelConfig):
    feature: str
    degree: int = 1


class Polynomial:
    """The estimator: a least-squares polynomial in one column."""

    def __init__(self, feature, coefficients):
        self.feature = feature
        self.coefficients = coefficients

    def predict(self, rows):
        return np.polyval(self.coefficients, rows[self.feature].to_numpy(dtype=float))


class PolynomialPredictor(Predictor):
    def __init__(self, estimator):
        self.estimator = estimator

    @property
    def input_columns(self):
        return [self.estimator.feature]

    def predict_frame(self, rows):
        return pd.DataFrame({"prediction": self.estimator.predict(rows)}, index=rows.index)


class PolynomialTrainer(ModelTrainer):
    def __init__(self, context, dataset):
        self.context = context
        self.dataset = dataset
        self.config = context.config.models[context.name]

    def compute_fingerprint(self):
        return compute_fingerprint(self.dataset.labeled.compute_digest(), self.config.model_dump(exclude={"promotion"}))

    def fit_polynomial(self, rows):
        feature = self.config.feature
        return Polynomial(feature, np.polyfit(rows.features[feature], rows.labels, self.config.degree))

    def train(self, fingerprint, registry):
        rows = self.dataset.labeled
        earlier_rows = rows[: len(rows) // 2]
        later_rows = rows[len(rows) // 2 :]
        predictions = PolynomialPredictor(self.fit_polynomial(earlier_rows)).predict_rows(later_rows)
        score = (predictions["prediction"] - later_rows.labels).abs().mean()
        baseline = (earlier_rows.labels.median() - later_rows.labels).abs().mean()

        metrics = {DEVIATION.key: score, DEVIATION.baseline_key: baseline}
        candidate = CandidateModel("polynomial", self.fit_polynomial(rows), rows.features.head(), {}, metrics)
        metadata = TrainingMetadata(
            as_of=self.context.as_of,
            summary=f"The deviation is {DEVIATION.format_value(score)} on the later half of the rows.",
            score=score,
            blocking_issues=[] if score < baseline else ["It is no better than the median."],
            input_columns=[self.config.feature],
            snapshot_id=self.dataset.snapshot.id,
            validation_scheme="row_order",
        )
        run = TrainingRun([candidate], RunReport(get_provenance(self.context)), self.context.as_of)
        return TrainingResult(run, metadata, predictions)


class PolynomialEvaluator(TableEvaluator):
    def compare_predictions(self, rows, champion_predictions, challenger_predictions, challenger, alpha):
        champion_errors = (champion_predictions["prediction"] - rows.labels).abs().to_numpy()
        challenger_errors = (challenger_predictions["prediction"] - rows.labels).abs().to_numpy()
        block_ids = assign_blocks(champion_errors, challenger_errors, groups=rows.group_ids)
        return compare_row_means(DEVIATION, champion_errors, challenger_errors, block_ids, alpha)


class PolynomialKind(TableModelKind):
    name = "polynomial"
    display_name = "polynomial fit"
    config_class = PolynomialConfig
    metric = DEVIATION
    estimator_class_path = f"{__name__}:Polynomial"
    schemas = (Schema("example.polynomial", estimator_class_path, ["feature", "coefficients"]),)

    def create_trainer(self, context, dataset):
        return PolynomialTrainer(context, dataset)

    def create_evaluator(self, context, dataset):
        return PolynomialEvaluator(context, dataset)

    def create_predictor(self, estimator):
        return PolynomialPredictor(estimator)

    def compute_production_score(self, context, champion, rows, predictions):
        return ProductionScore((predictions["prediction"] - rows.labels).abs().mean())


SAMPLE_COUNT = 300
NEW_SAMPLE_COUNT = 40
NOISE_STD = 0.5
TABLES_CONFIG = {"lab": {"key": "id", "impute": "median"}}


def compute_true_strength(cement):
    return 20 + 4 * cement**2


def simulate_samples(first_id, sample_count):
    rng = np.random.default_rng(first_id)
    cement = rng.uniform(0, 3, sample_count).round(4)
    strength = compute_true_strength(cement) + rng.normal(0, NOISE_STD, sample_count)
    return pd.DataFrame({"id": first_id + np.arange(sample_count), "cement": cement, "strength": strength.round(2)})


def write_polynomial_config(harness, degree):
    model = {"kind": "polynomial", "table": "lab", "target": "strength", "feature": "cement", "degree": degree}
    harness.write_config(tables=TABLES_CONFIG, models={"strength": model})


@pytest.fixture(scope="module")
def installed_kind(tmp_path_factory):
    """Put a distribution with an entry point for `PolynomialKind` on the path of this process and its children."""
    site_directory = tmp_path_factory.mktemp("site-packages")
    metadata_directory = site_directory / "polynomial_kind-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: polynomial-kind\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[mfg_ops.kinds]\npolynomial = polynomial_kind:PolynomialKind\n"
    )
    (site_directory / "polynomial_kind.py").write_text(Path(__file__).read_text())
    search_path = [str(site_directory), str(REPOSITORY_ROOT / "tests"), str(REPOSITORY_ROOT)]
    with pytest.MonkeyPatch.context() as monkeypatch:
        # A copy of the registry keeps the kind out of other tests.
        monkeypatch.setattr(kinds, "_kinds_by_name", {kind.name: kind for kind in kinds.list_kinds()})
        monkeypatch.setattr(sys, "path", [*sys.path, str(site_directory)])
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(search_path))
        yield


@pytest.fixture(scope="class")
def harness(installed_kind, class_plant_harness):
    """A plant whose version 1, a straight line, is the champion."""
    class_plant_harness.load_frame("lab", simulate_samples(0, SAMPLE_COUNT))
    write_polynomial_config(class_plant_harness, degree=1)
    class_plant_harness.run_cli("run")
    return class_plant_harness


class TestCustomKind:
    """Version 2, a parabola, was promoted by a reviewer, and has scored new labeled rows since."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def promote_second_version(cls, harness):
        write_polynomial_config(harness, degree=2)
        harness.run_cli("run")
        harness.run_cli("promote", "strength")
        harness.load_frame("lab", simulate_samples(SAMPLE_COUNT, NEW_SAMPLE_COUNT))
        harness.run_cli("run")

    def test_first_version_is_promoted_automatically(self, harness):
        decisions = harness.query_store("SELECT version, by = 'mfg-ops' FROM decisions ORDER BY id")
        assert decisions == [(1, True), (2, False)]

    def test_verdict_uses_metric_wording(self, harness):
        version = harness.mlflow_client.get_model_version("strength", "2")
        assert version.tags["verdict"] == "better"
        assert version.tags["score"].startswith("deviation 0.")
        assert "MPa against the champion's" in version.description

    def test_score_step_stores_numeric_predictions(self, harness):
        cement_by_key = dict(harness.query_source("SELECT id::text, cement::float FROM lab"))
        predictions = dict(harness.query_store("SELECT key, value FROM predictions WHERE is_current AND version = 2"))
        expected = {key: compute_true_strength(cement) for key, cement in cement_by_key.items()}
        assert predictions == pytest.approx(expected, abs=NOISE_STD)

    def test_score_step_reports_production_score(self, harness):
        message = harness.get_steps()["models.strength.score"]["message"]
        assert "live deviation 0." in message
        assert f"MPa on {NEW_SAMPLE_COUNT} rows" in message

    def test_models_command_formats_metric(self, harness):
        assert "deviation 0." in harness.run_cli("models").stdout

    def test_predict_command_appends_prediction(self, harness, tmp_path):
        (tmp_path / "new.csv").write_text("id,cement\n1,1\n2,2\n")
        predictions = harness.run_cli("predict", "strength", tmp_path / "new.csv").csv
        assert predictions["prediction"].tolist() == pytest.approx([24, 36], abs=NOISE_STD)

    def test_training_set_command_lists_all_labeled_rows(self, harness):
        training_set = harness.run_cli("training-set", "strength", 2).csv
        assert set(training_set["id"]) == set(range(SAMPLE_COUNT))

    @pytest.mark.airflow
    @pytest.mark.slow
    def test_web_ui_shows_kind_and_metric(self, harness):
        with run_web_ui(harness) as airflow:
            client = WebClient(airflow, ADMIN_USERNAME)
            assert PolynomialKind.display_name in client.get_page("models")
            assert DEVIATION.description in client.get_page("models/strength", version=2)
            assert "<svg" in client.get_page("models/strength/scores.svg")


class TestKindChange:
    def test_train_step_replaces_champion_of_other_kind(self, harness):
        # Every seventh label is inverted, because the leakage check blocks a column that determines the class.
        query = "SELECT id, cement, ((strength > 40) <> (mod(id, 7) = 0))::text AS strength FROM lab"
        model = {"table": "lab", "target": "strength", "methods": "lightgbm", "oversampling": "none", "budget": 0.1}
        harness.write_config(tables={"lab": TABLES_CONFIG["lab"] | {"query": query}}, models={"strength": model})
        harness.run_cli("run")
        (status,) = harness.get_json("models")
        assert status["champion"] == 2
        assert "another model kind" in harness.get_json("decisions", "strength")[-1]["reason"]


def test_register_kind_rejects_duplicate_name():
    class DuplicateKind(PolynomialKind):
        name = "classification"

    kinds.list_kinds()
    with pytest.raises(ValueError, match='"classification" is already used'):
        kinds.register_kind(DuplicateKind)


def test_manual_shows_the_tested_kind():
    page = (REPOSITORY_ROOT / "docs" / "model-kinds.md").read_text()
    example = page[page.index("DEVIATION = Metric(") :].partition("```")[0]
    assert example in Path(__file__).read_text()
