"""The false alarms and the detection delay of the `defect_rate` alert, on simulated flags with 96 checks a day.

python benchmarks/defect_rate.py [FIRST_SEED]
"""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import print_table
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.stats import norm

from mfg_ops.evaluation.defect_rate import MAX_ROW_COUNT, estimate_control_limit, evaluate_newest_rows

CHECKS_PER_DAY = 96
HISTORY_ROW_COUNT = 5_000  # The rows that precede the first check.
STABLE_RUN_COUNT = 6
STABLE_DAY_COUNT = 30
SHIFT_RUN_COUNT = 40
SHIFT_ROWS_PER_CHECK = 20
MAX_DELAY_ROW_COUNT = 5_000
# A row is flagged if a normal variable exceeds a threshold. This fraction of its variance is an AR(1) process with
# this time constant, in rows.
PROCESSES = {"independent": (0.0, 1), "short bursts": (0.5, 20), "slow drift": (0.1, 500)}


def simulate_flags(shares: NDArray[np.float64], process: str, seed: int) -> NDArray[np.bool_]:
    """Return one flag for each of `shares`, which is its marginal probability."""
    variance_fraction, time_constant = PROCESSES[process]
    noise, innovations = np.random.default_rng(seed).normal(size=(2, len(shares)))
    correlation = np.exp(-1 / time_constant)
    innovations[1:] *= np.sqrt(1 - correlation**2)
    state = lfilter([1], [1, -correlation], innovations)
    distinct_shares, codes = np.unique(shares, return_inverse=True)
    thresholds = norm.isf(distinct_shares)[codes]
    return np.sqrt(variance_fraction) * state + np.sqrt(1 - variance_fraction) * noise > thresholds


def find_alerts(flags: NDArray[np.bool_], rows_per_check: int) -> Iterator[int]:
    """Yield the row count at each check that raises an alert. The limit is fixed while the alert is open."""
    open_limit = None
    for end in range(HISTORY_ROW_COUNT + rows_per_check, len(flags) + 1, rows_per_check):
        newest_flags = flags[max(end - MAX_ROW_COUNT, 0) : end]
        limit = open_limit or estimate_control_limit(newest_flags, rows_per_check)
        assert limit
        verdict = evaluate_newest_rows(newest_flags, limit)
        if verdict and verdict.is_elevated and not open_limit:
            yield end
        if verdict:
            open_limit = limit if verdict.is_elevated else None


def count_false_alarms(process: str, share: float, rows_per_check: int, first_seed: int) -> int:
    shares = np.full(HISTORY_ROW_COUNT + STABLE_DAY_COUNT * CHECKS_PER_DAY * rows_per_check, share)
    seeds = range(first_seed, first_seed + STABLE_RUN_COUNT)
    return sum(len(list(find_alerts(simulate_flags(shares, process, seed), rows_per_check))) for seed in seeds)


def measure_delay(process: str, share: float, factor: float, first_seed: int) -> str:
    """Return the median number of rows from the rise to the alert, and the fraction of rises that raise one."""
    shares = np.repeat([share, factor * share], [HISTORY_ROW_COUNT, MAX_DELAY_ROW_COUNT])
    delays = np.array(
        [
            next(find_alerts(simulate_flags(shares, process, seed), SHIFT_ROWS_PER_CHECK), np.inf) - HISTORY_ROW_COUNT
            for seed in range(first_seed, first_seed + SHIFT_RUN_COUNT)
        ]
    )
    return f"{np.median(delays):.0f} ({np.isfinite(delays).mean():.0%})"


def main() -> None:
    first_seed = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    cases = [(process, share) for process in PROCESSES for share in (0.01, 0.05)]
    false_alarms = {
        case: {f"{count} rows a check": count_false_alarms(*case, count, first_seed) for count in (10, 1000)}
        for case in cases
    }
    print_table(f"False alarms in {STABLE_RUN_COUNT * STABLE_DAY_COUNT} days", pd.DataFrame(false_alarms).T)
    delays = {
        case: {f"{factor} times": measure_delay(*case, factor, first_seed) for factor in (2, 3, 5)} for case in cases
    }
    print_table(f"Median delay in rows (detected within {MAX_DELAY_ROW_COUNT:,} rows)", pd.DataFrame(delays).T)


if __name__ == "__main__":
    main()
