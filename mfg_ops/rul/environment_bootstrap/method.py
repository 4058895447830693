"""Estimation of the wear rate in each environment, and the bootstrap of the time to failure."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from mfg_ops.errors import DataError
from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.rul.base import LifetimeCurve
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.distribution import QUANTILE_LEVELS, RULDistribution
from mfg_ops.rul.environment_bootstrap.bins import EnvironmentBins
from mfg_ops.rul.time_series import MEDIAN_FILTER_SIZE

logger = logging.getLogger(__name__)

# Seven covariates give 6 ** 7 = 279,936 environments.
MAX_COVARIATE_COUNT = 7
MIN_ENVIRONMENTS_FOR_NETWORK = 50
BOOTSTRAP_SAMPLE_COUNT = 400
MAX_BOOTSTRAP_STEPS = 5_000
MIN_WEAR_PER_STEP = 1e-9
# The values of limit - wear at which the RUL is tabulated. Noise can make the wear of a new filter negative.
WEAR_MARGINS = np.linspace(0, 1.2, 61)


@dataclass(frozen=True)
class EnvironmentBootstrapMethod:
    """Forecasts the RUL by summing the wear rates of randomly drawn past environments.

    The method follows a Korean thesis on filter life under changing operating environments. The wear rate of an
    environment is the mean wear gained in the time steps spent in it. One bootstrap sample adds the rates of
    environments drawn from the history until the wear reaches 1. The forecast is the mean duration of the samples.
    Unlike `WearMethod`, it assumes that wear is linear in time and that the environments of the steps are independent.

    Attributes
    ----------
    time_step : float
        The duration of one step.
    bins : EnvironmentBins
        The discretization of the covariates.
    observed_mask : ndarray of shape (n_environments,)
        True for the environments that occurred in training.
    wear_per_step : ndarray of shape (n_environments,)
        The wear rate of each environment.
    rul_table : ndarray of shape (n_margins, 1 + n_quantiles)
        For each of `WEAR_MARGINS`, the mean RUL followed by its quantiles.
    regressor_scores : dict
        The test scores of the network and the baselines by regressor name. It is empty if none was trained.
    """

    time_step: float
    bins: EnvironmentBins
    observed_mask: BoolArray
    wear_per_step: FloatArray
    rul_table: FloatArray
    regressor_scores: dict[str, dict[str, float]]

    @classmethod
    def fit(cls, cycles: list[ServiceCycle], time_step: float, predict_unobserved: bool = True) -> Self:
        """Fit the wear rates and tabulate the bootstrap.

        If `predict_unobserved` is False, the rates of unobserved environments remain 0. This does not change the RUL,
        because the bootstrap draws only observed environments.
        """
        covariate_count = cycles[0].environment.shape[1]
        if covariate_count > MAX_COVARIATE_COUNT:
            raise DataError(
                f'method="paper" supports at most {MAX_COVARIATE_COUNT} environment columns; got {covariate_count}. '
                'Remove columns from environment, or use method="wear".'
            )
        wear_increments = []
        step_environments = []
        for cycle in cycles:
            if len(cycle.valid_samples.indices) >= MEDIAN_FILTER_SIZE:
                step_edges, step_environment = _resample_environment(cycle, time_step)
                curve = cycle.monotone_wear_curve
                wear_increments.append(np.diff(np.interp(step_edges, curve.time, curve.wear)))
                step_environments.append(step_environment)
        environment = np.vstack(step_environments)

        bins = EnvironmentBins.fit(environment)
        grid = bins.build_grid()
        grid_indices = bins.transform(environment)
        step_counts = np.bincount(grid_indices, minlength=len(grid))
        observed_mask = step_counts > 0
        wear_totals = np.bincount(grid_indices, np.concatenate(wear_increments), len(grid))
        wear_per_step: FloatArray = wear_totals / step_counts.clip(1)
        regressor_scores: dict[str, dict[str, float]] = {}
        if predict_unobserved:
            wear_per_step, regressor_scores = _predict_unobserved_rates(grid, observed_mask, wear_per_step)
        rul_table = time_step * _bootstrap_step_counts(wear_per_step[grid_indices])
        return cls(time_step, bins, observed_mask, wear_per_step, rul_table, regressor_scores)

    def compute_metrics(self) -> dict[str, float]:
        """Return the lifetimes at the highest and the lowest positive wear rate, and the regressors' test scores."""
        positive_rates = self.wear_per_step[self.wear_per_step > 0]
        metrics = {
            "worst_case_life": self.time_step / float(positive_rates.max()),
            "best_case_life": self.time_step / float(positive_rates.min()),
        }
        for regressor_name, scores in self.regressor_scores.items():
            metrics |= {f"{regressor_name}/{score_name}": score for score_name, score in scores.items()}
        return metrics

    def predict_distribution(self, cycle: ServiceCycle) -> RULDistribution:
        """Return the RUL at the last reading of `cycle` by linear interpolation in `rul_table`."""
        wear = float(np.median(cycle.valid_samples.wear[-MEDIAN_FILTER_SIZE:]))
        # A margin beyond the table, which a unit with a higher limit can have, is extrapolated linearly.
        fractional_index = max(cycle.limit_wear - wear, 0) / WEAR_MARGINS[1]
        row_index = min(int(fractional_index), len(WEAR_MARGINS) - 2)
        lower_row, upper_row = self.rul_table[row_index : row_index + 2]
        row = lower_row + (fractional_index - row_index) * (upper_row - lower_row)

        _, step_environment = _resample_environment(cycle, self.time_step)
        is_unobserved = ~self.observed_mask[self.bins.transform(step_environment)]
        note = ""
        if not self.regressor_scores and not self.observed_mask.all():
            note = (
                f"{self.observed_mask.sum()} environments are too few for the network, "
                "so unseen ones take the nearest's loss"
            )
        return RULDistribution(
            rul=row[0],
            quantiles=row[1:],
            consumed_fraction=wear,
            out_of_range_fraction=float(is_unobserved.sum() / max(len(is_unobserved), 1)),
            note=note,
        )

    def compute_lifetime_curves(self) -> list[LifetimeCurve]:
        """Return the lifetime in each bin of each covariate, at the mean rate over the other covariates' bins."""
        rates = self.wear_per_step.reshape(self.bins.shape)
        curves = []
        for axis, bin_means in enumerate(self.bins.means):
            mean_rates = np.moveaxis(rates, axis, 0).reshape(len(bin_means), -1).mean(axis=1)
            curves.append(LifetimeCurve(bin_means, self.time_step / mean_rates.clip(MIN_WEAR_PER_STEP)))
        return curves


def _resample_environment(cycle: ServiceCycle, time_step: float) -> tuple[FloatArray, FloatArray]:
    """Return the edges of the cycle's whole steps and their mean covariates, with shape (n_steps, n_covariates)."""
    step_count = int(cycle.age // time_step)
    step_indices = ((cycle.time - cycle.start_time) // time_step).astype(int)
    means = np.empty((step_count, cycle.environment.shape[1]))
    for column_index, values in enumerate(cycle.environment.T):
        sums = np.bincount(step_indices, np.nan_to_num(values), step_count + 1)[:step_count]
        counts = np.bincount(step_indices, ~np.isnan(values), step_count + 1)[:step_count]
        means[:, column_index] = sums / np.where(counts, counts, np.nan)
    return cycle.start_time + time_step * np.arange(step_count + 1), means


def _predict_unobserved_rates(
    grid: FloatArray, observed_mask: BoolArray, wear_per_step: FloatArray
) -> tuple[FloatArray, dict[str, dict[str, float]]]:
    """Return the wear rates with those of unobserved environments predicted, and the regressors' test scores.

    With fewer than `MIN_ENVIRONMENTS_FOR_NETWORK` observed environments, the nearest one's rate is the prediction.
    """
    observed_grid = grid[observed_mask]
    observed_rates = wear_per_step[observed_mask]
    if len(observed_grid) < MIN_ENVIRONMENTS_FOR_NETWORK:
        if observed_mask.all():
            return wear_per_step, {}
        _, nearest_indices = KDTree(observed_grid).query(grid)
        return observed_rates[nearest_indices], {}

    # The import is deferred because torch takes seconds to load.
    from mfg_ops.rul.environment_bootstrap.network import predict_wear_rates

    logger.info("Training the wear rate network on %d of %d environments", len(observed_grid), len(grid))
    predicted_rates, scores = predict_wear_rates(observed_grid, observed_rates, grid)
    return np.where(observed_mask, wear_per_step, predicted_rates.clip(0)), scores


def _bootstrap_step_counts(wear_rates: FloatArray) -> FloatArray:
    """Bootstrap the number of steps until rates drawn from `wear_rates` sum to each of `WEAR_MARGINS`.

    Returns the mean followed by the quantiles, with shape (n_margins, 1 + n_quantiles).
    """
    expected_step_count = WEAR_MARGINS[-1] / max(float(wear_rates.mean()), MIN_WEAR_PER_STEP)
    step_count = int(min(3 * expected_step_count + 10, MAX_BOOTSTRAP_STEPS))
    # The small constant makes each path strictly increasing, as np.interp requires.
    increments = np.random.default_rng(0).choice(wear_rates, (BOOTSTRAP_SAMPLE_COUNT, step_count)) + 1e-12
    wear_paths = np.cumulative_sum(increments, axis=1, include_initial=True)
    samples = np.array([np.interp(WEAR_MARGINS, path, np.arange(step_count + 1)) for path in wear_paths])
    return np.vstack([samples.mean(axis=0), np.quantile(samples, QUANTILE_LEVELS, axis=0)]).T
