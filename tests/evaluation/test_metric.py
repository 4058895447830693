"""The direction and the formats of a metric."""

import numpy as np
import pytest

from mfg_ops.evaluation.metric import F1_METRIC, RUL_ERROR_METRIC


@pytest.mark.parametrize(
    ("metric", "champion_score", "challenger_score", "expected"),
    [
        (F1_METRIC, 0.7, 0.8, 0.1),
        (RUL_ERROR_METRIC, 6, 4, 0.4),
        (RUL_ERROR_METRIC, 4, 6, -0.4),
        (RUL_ERROR_METRIC, 0, 0, 0),
    ],
)
def test_compute_gain_is_positive_for_improvement(metric, champion_score, challenger_score, expected):
    assert metric.compute_gain(np.array([champion_score]), np.array([challenger_score])) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("metric", "run_metrics", "expected"),
    [
        (F1_METRIC, {"f1": 0.9123, "baseline_f1": 0.3}, "F1 0.912 (baseline 0.300)"),
        (RUL_ERROR_METRIC, {"mae": 4.12, "baseline_mae": 9}, "error 4.1 days (baseline 9.0)"),
        (RUL_ERROR_METRIC, {"mae": 4.12}, "error 4.1 days"),
        (F1_METRIC, {"mae": 4.12}, None),
    ],
)
def test_format_run_metrics_uses_unit_and_decimals(metric, run_metrics, expected):
    assert metric.format_run_metrics(run_metrics) == expected
