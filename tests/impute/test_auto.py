"""The per-column ensembles of `AutoImputer`."""

import numpy as np
import pandas as pd
import pytest

from mfg_ops.impute import AutoImputer


@pytest.mark.parametrize(
    ("row_count", "column_count", "expected_regressor"),
    [(300, 4, "kernel"), (6_000, 4, "boosting"), (300, 90, "forest")],
)
def test_auto_imputer_fits_nonlinear_relation_with_regressors_for_table_size(
    row_count, column_count, expected_regressor
):
    complete = pd.DataFrame(np.random.default_rng(0).uniform(-2, 2, (row_count, column_count)))
    complete[0] = complete[1] + 2 * np.sin(3 * complete[1])
    frame = complete.copy()
    frame.iloc[:50, 0] = np.nan
    imputer = AutoImputer(random_state=0).fit(frame)
    errors = (imputer.transform(frame)[0] - complete[0])[:50]
    assert expected_regressor in imputer._get_column_model(0).get_regressor_weights()
    assert errors.std() < 1  # The residual standard deviation of a linear model is 1.4.


def test_describe_model_lists_only_regressors_with_linear_term_for_sum():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    frame["total"] = frame["a"] + frame["b"]
    description = AutoImputer(random_state=0).fit(frame).describe_model("total")
    assert {part.split()[0] for part in description.split(", ")} in ({"linear"}, {"linear", "kernel"})


@pytest.mark.parametrize("noise_std", [0, 0.03, 0.3])
def test_auto_imputer_gives_same_values_in_single_and_double_precision(monkeypatch, noise_std):
    rng = np.random.default_rng(0)
    distinct_rows = rng.standard_t(2, size=(60, 3))
    frame = pd.DataFrame(distinct_rows[rng.integers(60, size=200)], columns=["a", "b", "c"])
    frame["target"] = np.sin(frame["a"]) + np.tanh(frame["b"]) + rng.normal(0, noise_std, len(frame))
    frame.loc[:19, "target"] = np.nan
    actual = AutoImputer(random_state=0).fit_transform(frame)
    monkeypatch.setattr("mfg_ops.impute.auto.gaussian_process.MAX_RELATIVE_ROUNDING_ERROR", 0)
    expected = AutoImputer(random_state=0).fit_transform(frame)
    np.testing.assert_allclose(actual["target"], expected["target"], atol=0.005)


def test_auto_imputer_uses_local_regression_for_operating_points_with_missing_predictors():
    rng = np.random.default_rng(0)
    operating_points = rng.normal(size=(25, 5))
    frame = pd.DataFrame(rng.choice(operating_points, 600) + rng.normal(0, 0.02, (600, 5)), columns=list("abcde"))
    incomplete = frame.mask(rng.random(frame.shape) < 0.25)

    imputer = AutoImputer(random_state=0).fit(incomplete)
    imputed = imputer.transform(incomplete)

    has_two_predictors = incomplete["a"].isna() & (incomplete.notna().sum(axis=1) == 2)
    assert (imputed["a"] - frame["a"])[has_two_predictors].abs().median() < 0.05
    assert imputer.describe_model("a").startswith("local")
    pd.testing.assert_frame_equal(imputer.transform(incomplete[::7]), imputed[::7], atol=1e-6)
