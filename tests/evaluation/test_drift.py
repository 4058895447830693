"""The detection of feature drift and of a degraded F1, on simulated data."""

import numpy as np
import pandas as pd
import pytest

from mfg_ops.evaluation.confusion import ConfusionMatrix
from mfg_ops.evaluation.drift import detect_drift, estimate_f1_variance_inflation, has_f1_degraded

REFERENCE_ROW_COUNT = 2000


def simulate_process(row_count, seed):
    """Return a normal column, a skewed one, a periodic tool wear and a category, with 5% of the values missing."""
    rng = np.random.default_rng(seed)
    columns = {
        "heat": rng.normal(200, 10, row_count),
        "dust": rng.lognormal(0, 1, row_count),
        "wear": np.arange(row_count) % 230,
        "line": rng.choice(["a", "b", "c"], row_count),
    }
    return pd.DataFrame(columns).mask(rng.random((row_count, len(columns))) < 0.05)


def find_drifted_columns(reference, current):
    return [drift.column for drift in detect_drift(reference, current) if drift.is_drifted]


@pytest.mark.parametrize("batch_size", [12, 50, 400])
def test_detect_drift_rarely_flags_unchanged_process(batch_size):
    rows = simulate_process(REFERENCE_ROW_COUNT + 60 * batch_size, seed=batch_size)
    batches = [rows[start : start + batch_size] for start in range(REFERENCE_ROW_COUNT, len(rows), batch_size)]
    is_flagged = [bool(find_drifted_columns(rows[:REFERENCE_ROW_COUNT], batch)) for batch in batches]
    assert np.mean(is_flagged) < 0.05


@pytest.mark.parametrize(
    ("column", "transform"),
    [
        ("heat", lambda values: values * 1.8 + 32),
        ("dust", lambda values: values / 10),
        ("wear", lambda values: values * 60 + 300),
        ("heat", lambda values: values * np.nan),
        ("line", lambda values: values + "2"),
    ],
)
def test_detect_drift_flags_only_changed_column(column, transform):
    rows = simulate_process(REFERENCE_ROW_COUNT + 50, seed=0)
    current = rows[REFERENCE_ROW_COUNT:]
    current = current.assign(**{column: transform(current[column])})
    assert find_drifted_columns(rows[:REFERENCE_ROW_COUNT], current) == [column]


@pytest.mark.parametrize(("counts", "expected"), [([[9, 5], [4, 100]], False), ([[20, 60], [30, 500]], True)])
def test_has_f1_degraded_requires_drop_beyond_sampling_error(counts, expected):
    holdout = ConfusionMatrix(["bad", "good"], [[80, 20], [20, 880]], 0)
    assert has_f1_degraded(holdout, ConfusionMatrix(["bad", "good"], counts, 0), 1) == expected


@pytest.mark.parametrize(("positive_label", "class_count"), [(1, 2), (None, 4)])
@pytest.mark.parametrize("episode_length", [1, 10])
def test_f1_variance_inflation_is_the_length_of_an_episode(episode_length, positive_label, class_count):
    rng = np.random.default_rng(0)
    y_true = rng.integers(class_count, size=3_000)
    y_pred = np.where(rng.random(len(y_true)) < 0.7, y_true, rng.integers(class_count, size=len(y_true)))
    labels = (np.repeat(values, episode_length) for values in (y_true, y_pred))
    assert estimate_f1_variance_inflation(*labels, positive_label) == pytest.approx(episode_length, rel=0.25)


def test_has_f1_degraded_allows_a_larger_drop_for_dependent_rows():
    validation = ConfusionMatrix(["bad", "good"], [[80, 20], [20, 880]], 0)
    production = ConfusionMatrix(["bad", "good"], [[55, 45], [45, 855]], 0)
    assert [has_f1_degraded(validation, production, inflation) for inflation in (1, 10)] == [True, False]
