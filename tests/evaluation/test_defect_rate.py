"""The sequential test of a flagged share, on simulated flags."""

import numpy as np
import pytest

from mfg_ops.evaluation.defect_rate import ControlLimit, estimate_control_limit, evaluate_newest_rows


def simulate_flags(seed, *segments):
    """Return independent flags for each (row count, share) of `segments`."""
    row_counts, shares = zip(*segments, strict=True)
    return np.random.default_rng(seed).random(sum(row_counts)) < np.repeat(shares, row_counts)


def is_elevated(flags, new_row_count):
    verdict = evaluate_newest_rows(flags, estimate_control_limit(flags, new_row_count))
    return bool(verdict and verdict.is_elevated)


@pytest.mark.parametrize("share", [0, 0.01, 0.2, 1])
def test_stable_share_is_never_elevated(share):
    flags = simulate_flags(0, (10_000, share))
    assert not any(is_elevated(flags[:end], 50) for end in range(200, len(flags), 50))


def test_usual_bursts_widen_the_limit():
    flags = simulate_flags(0, (500, 0.05)).repeat(20)
    assert not any(is_elevated(flags[:end], 20) for end in range(4000, len(flags), 20))
    assert is_elevated(np.concatenate([simulate_flags(0, (4000, 0.05)), np.ones(40, dtype=bool)]), 40)


@pytest.mark.parametrize("seed", range(5))
def test_verdict_locates_rise_and_exceeds_limit(seed):
    flags = simulate_flags(seed, (2000, 0.05), (300, 0.3))
    limit = estimate_control_limit(flags, 300)
    verdict = evaluate_newest_rows(flags, limit)
    assert verdict.is_elevated
    assert verdict.row_count == pytest.approx(300, abs=150)  # The standard error of the onset is about 50 rows.
    assert verdict.share >= limit.get_limit(verdict.row_count)


def test_baseline_excludes_batch_larger_than_history():
    assert is_elevated(simulate_flags(0, (300, 0.05), (3000, 0.3)), 3000)


def test_return_to_normal_needs_evidence():
    limit = ControlLimit(0.05, 0.055, 1)
    assert evaluate_newest_rows(simulate_flags(0, (500, 0.3), (50, 0)), limit).is_elevated
    assert not evaluate_newest_rows(simulate_flags(0, (500, 0.3), (300, 0)), limit).is_elevated


def test_estimate_control_limit_needs_baseline_rows():
    assert estimate_control_limit(simulate_flags(0, (120, 0.05)), 120) is None
