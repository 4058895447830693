import logging
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from classifier_factories import create_defect_classifier, make_parts_dataset

from mfg_ops.classify import cross_validation
from mfg_ops.model_selection import budget
from mfg_ops.names import SamplerName
from mfg_ops.oversample.synthesis import SAMPLER_NAMES
from mfg_ops.oversample.synthetic import SyntheticSamples


def run_search_with_clock(seconds_per_trial):
    """Return the leaderboard of a search whose wall clock advances by `seconds_per_trial` at each reading."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=count(0, seconds_per_trial).__next__))
        return create_defect_classifier(3).fit(*make_parts_dataset()).leaderboard_


@pytest.fixture(scope="module")
def idle_leaderboard():
    return run_search_with_clock(seconds_per_trial=0)


@pytest.fixture(scope="module")
def model_with_harmful_sampler():
    def generate_mislabeled_samples(sampler_names, datasets, seed):
        """Return rows of the majority class, labeled as the minority class."""
        return {
            ("smote", index): SyntheticSamples.from_class(X[y == 1][:150], 0, "smote")
            for index, (X, y) in enumerate(datasets)
        }

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(cross_validation, "generate_samples", generate_mislabeled_samples)
        model = create_defect_classifier(60, methods=["lightgbm"], oversampling=["none", "smote", "bagan-gp"])
        return model.fit(*make_parts_dataset(800))


def test_search_is_independent_of_load_within_budget(idle_leaderboard):
    pd.testing.assert_frame_equal(run_search_with_clock(seconds_per_trial=0.05), idle_leaderboard)


def test_search_skips_trials_after_deadline():
    assert "not reached: out of time" in set(run_search_with_clock(seconds_per_trial=10)["outcome"])


def test_leaderboard_lists_selected_model_first(idle_leaderboard):
    assert idle_leaderboard.index[idle_leaderboard["outcome"] == "won"].tolist() == [0]


def test_leaderboard_lists_trials_over_budget(idle_leaderboard):
    assert "not reached: over budget" in set(idle_leaderboard["outcome"])


def test_search_runs_warm_start_pipeline_first():
    model = create_defect_classifier(0.01, warm_start_pipelines=["svm+weights"]).fit(*make_parts_dataset())
    assert model.pipeline_names_ == ["svm+weights"]


def test_search_logs_each_trial(caplog):
    with caplog.at_level(logging.INFO, "mfg_ops.classify"):
        model = create_defect_classifier(0.01).fit(*make_parts_dataset())
    logged_names = [message.split()[1].rstrip(":") for message in caplog.messages if message.startswith("Trial ")]
    assert sorted(logged_names) == sorted(model.leaderboard_["name"])


def test_search_finds_product_of_two_columns():
    X = np.random.default_rng(0).uniform(1, 5, (1500, 4))
    y = abs(X[:, 0] * X[:, 1] - 9) < 0.5
    model = create_defect_classifier(10, methods=["lightgbm"], oversampling=["none"]).fit(X, y)
    assert "0 * 1" in model.ensemble_members_[0].pipeline.interactions.names
    assert model.decision_rule_.f1 > 0.9


def test_search_prunes_sampler_that_is_worse_than_no_sampling(model_with_harmful_sampler):
    leaderboard = model_with_harmful_sampler.leaderboard_
    assert set(leaderboard.loc[leaderboard["name"].str.contains("smote"), "outcome"]) == {"dropped after 2 folds"}


def test_search_skips_gan_if_smote_has_no_gain(model_with_harmful_sampler):
    outcomes = model_with_harmful_sampler.leaderboard_.set_index("name")["outcome"]
    assert set(outcomes.filter(like="bagan-gp")) == {"not reached: nothing was improving"}


def test_search_tries_gan_if_smote_is_not_listed(monkeypatch):
    def generate_no_samples(sampler_names, datasets, seed):
        return {("bagan-gp", index): SyntheticSamples.create_empty(X.shape[1]) for index, (X, _) in enumerate(datasets)}

    monkeypatch.setattr(cross_validation, "generate_samples", generate_no_samples)
    model = create_defect_classifier(60, methods=["svm"], oversampling=["none", "weights", "bagan-gp"])
    assert model.fit(*make_parts_dataset()).sampler_ == "bagan-gp"


def test_search_keeps_rows_of_pruned_sampler(model_with_harmful_sampler):
    _, oversampling = model_with_harmful_sampler.get_training_samples()
    assert oversampling.sampler == "smote"
    assert not oversampling.is_used


@pytest.mark.parametrize(("heat_threshold", "is_expected"), [(200, False), (215, True)])
def test_search_tries_full_sample_forest_only_on_imbalanced_data(heat_threshold, is_expected):
    X, _ = make_parts_dataset()
    model = create_defect_classifier(60, methods=["forest"], oversampling=["none"]).fit(X, X["heat"] > heat_threshold)
    assert model.leaderboard_["name"].str.contains("forest/whole").any() == is_expected


def test_search_has_implementation_for_every_sampler_name():
    assert set(SamplerName) == {"none", "weights", *SAMPLER_NAMES}
