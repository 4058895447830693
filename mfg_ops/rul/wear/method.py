"""The forecast that combines the remaining load and the load rate."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.base import LifetimeCurve
from mfg_ops.rul.cross_validation import HeldOutForecast, is_mostly_complete
from mfg_ops.rul.cycles import ServiceCycle, select_complete_cycles, select_recent_cycles
from mfg_ops.rul.distribution import MEDIAN_INDEX, QUANTILE_LEVELS, RULDistribution
from mfg_ops.rul.wear.bootstrap import PATH_COUNT, simulate_durations
from mfg_ops.rul.wear.calibration import PRIOR_INTERVAL_SCALE, STAGE_MIDPOINTS, estimate_interval_scale
from mfg_ops.rul.wear.capacity import RemainingCapacityModel
from mfg_ops.rul.wear.climate import LOWER_SEASON_FACTOR, ClimateUncertainty
from mfg_ops.rul.wear.curve import DegradationCurve
from mfg_ops.rul.wear.curve_process import CurveProcess
from mfg_ops.rul.wear.damage import CumulativeDamageModel
from mfg_ops.rul.wear.fleet_fit import fit_fleet_model
from mfg_ops.rul.wear.increments import WearIncrements
from mfg_ops.rul.wear.load_rate import LoadRateModel
from mfg_ops.rul.wear.state import DegradationState

PATH_QUANTILE_LEVELS = (np.arange(PATH_COUNT) + 0.5) / PATH_COUNT
PATH_NORMAL_SCORES = ndtri(PATH_QUANTILE_LEVELS)
QUANTILE_NORMAL_SCORES = ndtri(QUANTILE_LEVELS)
# This fraction of the median lifetime is added to an RUL before the log transform, so that errors stay finite at 0.
LOG_OFFSET_LIFE_FRACTION = 0.02
MAX_RUL = 1e12
LIFETIME_CURVE_POINT_COUNT = 60

MAX_TRAINING_CYCLES = 150
# `RemainingCapacityModel` needs this many complete cycles.
MIN_REGRESSION_CYCLES = 12
# The time scale of the load simulation is the estimated lifetime, up to this multiple of the longest cycle.
MAX_TIME_SCALE_RATIO = 3


@dataclass(frozen=True)
class WearMethod:
    """Forecasts RUL = remaining load / load rate by Monte Carlo simulation.

    Each path combines one quantile of the remaining load with one bootstrap sample of the future load rate.

    Attributes
    ----------
    degradation_curve : DegradationCurve
        The mean relation between load and wear.
    curve_process : CurveProcess or None
        The distribution of the filters' curves, which gives the remaining load. A model of release 0.1.0 has none.
    capacity_model : RemainingCapacityModel or None
        A regression that gives the remaining load instead, or None if it was not clearly more accurate.
    load_rate_model : LoadRateModel
        The fleet's load history, and the regression of a unit's future load rate.
    fleet_load_rate : float
        The seasonally adjusted mean load per unit of time.
    interval_scale : ndarray of shape (3, 2)
        For each stage, the factors on the log distance of the quantiles below and above the median.
    climate : ClimateUncertainty
        The effect of years and seasons that the training data lacks.
    """

    degradation_curve: DegradationCurve
    curve_process: CurveProcess | None
    capacity_model: RemainingCapacityModel | None
    load_rate_model: LoadRateModel
    fleet_load_rate: float
    interval_scale: FloatArray
    climate: ClimateUncertainty

    @classmethod
    def fit(cls, cycles: list[ServiceCycle], has_datetime_axis: bool) -> Self:
        """Fit the method to `cycles`, of which at least one must start with a new filter and show wear."""
        initial_model = CumulativeDamageModel.from_prior(cycles, has_datetime_axis)
        curve, process = _fit_curve(cycles, initial_model, None)
        capacity_model = None
        if len(select_complete_cycles(cycles)) >= MIN_REGRESSION_CYCLES and is_mostly_complete(cycles):
            curve, capacity_model = _fit_regression(cycles, curve, process)
        total_load = sum(curve.damage_model.compute_cumulative_load(cycle)[-1] for cycle in cycles)
        ages = [cycle.age for cycle in cycles]
        time_scale = min(curve.capacity * sum(ages) / total_load, MAX_TIME_SCALE_RATIO * max(ages))
        load_rate_model = LoadRateModel.fit(cycles, curve.damage_model, float(time_scale), has_datetime_axis)
        fleet_load_rate = load_rate_model.compute_fleet_load_rate(cycles, curve.damage_model)
        return cls(
            degradation_curve=curve,
            curve_process=process,
            capacity_model=capacity_model,
            load_rate_model=load_rate_model,
            fleet_load_rate=fleet_load_rate,
            interval_scale=np.full((len(STAGE_MIDPOINTS), 2), PRIOR_INTERVAL_SCALE),
            climate=ClimateUncertainty.estimate(
                load_rate_model, float(process.load_error_rate) / fleet_load_rate, curve.capacity / fleet_load_rate
            ),
        )

    def refit_fold(self, cycles: list[ServiceCycle]) -> Self:
        """Refit the method to the training cycles of a cross-validation fold, with this fit as the initial value.

        The load rate model of the whole fleet and the choice of the regression are kept. The interval is left unscaled,
        so that `calibrate_intervals` can measure the scale that it needs.
        """
        curve, process = _fit_curve(cycles, self.degradation_curve.damage_model, self.curve_process)
        capacity_model = None
        if self.capacity_model is not None:
            curve, capacity_model = _fit_regression(cycles, curve, None)
        return replace(
            self,
            degradation_curve=curve,
            curve_process=process,
            capacity_model=capacity_model,
            fleet_load_rate=self.load_rate_model.compute_fleet_load_rate(cycles, curve.damage_model),
            interval_scale=np.ones_like(self.interval_scale),
            climate=ClimateUncertainty(),
        )

    def calibrate_intervals(self, forecasts: list[HeldOutForecast], cycle_count: int) -> Self:
        """Return a copy whose 90% interval is scaled to leave about 5% of the held-out true RULs on each side.

        `cycle_count` is the number of held-out cycles. Without a held-out point estimate, the prior scale is kept.
        """
        forecasts = [forecast for forecast in forecasts if not forecast.distribution.is_lower_bound]
        if not forecasts:
            return self
        log_true_rul = self._to_log_scale(np.array([forecast.true_rul for forecast in forecasts]))
        log_quantiles = np.array([self._simulate_known_season(forecast) for forecast in forecasts])
        return replace(
            self, interval_scale=estimate_interval_scale(forecasts, log_quantiles - log_true_rul[:, None], cycle_count)
        )

    def predict_distribution(self, cycle: ServiceCycle) -> RULDistribution:
        """Return the RUL at the last reading of `cycle`, or a lower bound if its wear has stalled."""
        curve = self.degradation_curve
        state = DegradationState.from_cycle(cycle, curve, np.array([len(cycle.time) - 1]))
        remaining_loads = self._predict_remaining_loads(cycle, state)
        load_rate = self.load_rate_model.predict_load_rate(
            cycle, curve.damage_model, self.fleet_load_rate, float(np.median(remaining_loads))
        )
        nominal_durations = remaining_loads * curve.capacity / load_rate
        consumed_fraction = float(state.consumed_fraction[0])
        quantiles = self._simulate_quantiles(cycle.time[-1], nominal_durations, consumed_fraction)
        distribution = RULDistribution(float(quantiles[MEDIAN_INDEX]), quantiles, nominal_durations=nominal_durations)
        if state.is_stalled[0]:
            distribution = RULDistribution.from_lower_bound(distribution.lower)
        return replace(
            distribution,
            consumed_fraction=consumed_fraction,
            out_of_range_fraction=self._compute_out_of_range_fraction(cycle),
        )

    def compute_lifetime_curves(self) -> list[LifetimeCurve]:
        """Return the lifetime over the range of each covariate, with the others at their average effect."""
        damage_model = self.degradation_curve.damage_model
        effect = damage_model.covariate_effect
        mean_lifetime = self.degradation_curve.capacity / self.fleet_load_rate
        curves = []
        for index, basis in enumerate(effect.bases):
            environment = np.full((LIFETIME_CURVE_POINT_COUNT, len(effect.bases)), np.nan)
            environment[:, index] = basis.build_grid(LIFETIME_CURVE_POINT_COUNT)
            lifetimes = mean_lifetime / damage_model.compute_environment_factor(environment)
            curves.append(LifetimeCurve(environment[:, index], lifetimes))
        return curves

    def _predict_remaining_loads(self, cycle: ServiceCycle, state: DegradationState) -> FloatArray:
        """Return the load until `cycle.limit_wear` at each of `PATH_QUANTILE_LEVELS`, in units of the capacity."""
        curve = self.degradation_curve
        load = curve.damage_model.compute_cumulative_load(cycle)
        # The regression was fitted at the limit of the fleet, so the process is preferred for another limit.
        if self.capacity_model is not None and (cycle.limit_wear == 1 or self.curve_process is None):
            end_fraction = curve.convert_to_capacity_fraction(np.array(cycle.limit_wear))
            trailing_load = (load[-1] - load[cycle.valid_samples.indices[-1]]) / curve.capacity
            return self.capacity_model.predict_remaining_load(state, end_fraction, trailing_load, PATH_NORMAL_SCORES)
        assert self.curve_process is not None
        increments = WearIncrements.from_cycle(cycle, load, np.array([len(load) - 1]))
        remaining = self.curve_process.compute_posterior(increments).predict_remaining_load(cycle.limit_wear)
        return remaining.compute_quantiles(PATH_NORMAL_SCORES)[0] / curve.capacity

    def _simulate_known_season(self, forecast: HeldOutForecast) -> FloatArray:
        """Return the log quantiles of a held-out forecast, with loads from the season that it covers.

        With under two years of history, a held-out forecast must draw its loads from other seasons. A real forecast
        either has that season in its history or gets the error from `climate`, so the calibration must exclude it.
        """
        nominal_durations = forecast.distribution.nominal_durations
        assert nominal_durations is not None
        start_time = forecast.truncated_cycle.time[-1]
        rul_samples = simulate_durations(self.load_rate_model, start_time, nominal_durations, allows_overlap=True)
        return self._compute_log_quantiles(rul_samples)

    def _compute_log_quantiles(self, rul_samples: FloatArray) -> FloatArray:
        return np.interp(QUANTILE_LEVELS, PATH_QUANTILE_LEVELS, self._to_log_scale(np.sort(rul_samples)))

    def _simulate_quantiles(
        self, start_time: float, nominal_durations: FloatArray, consumed_fraction: float
    ) -> FloatArray:
        """Return the quantiles of the RUL, widened by the calibration and by `climate`."""
        simulate = partial(simulate_durations, self.load_rate_model, start_time, nominal_durations)
        log_quantiles = self._compute_log_quantiles(simulate())
        distances = log_quantiles - log_quantiles[MEDIAN_INDEX]
        # The calibration did not measure the effect of unknown seasons, so that part of the variance is not scaled.
        season_variances = np.zeros(len(distances))
        season_factors = self.climate.compute_season_factors()
        if season_factors is not None:
            log_quantiles = self._compute_log_quantiles(simulate(season_factors))
            season_variances = ((log_quantiles - log_quantiles[MEDIAN_INDEX]) ** 2 - distances**2).clip(0)
            season_variances[:MEDIAN_INDEX] *= LOWER_SEASON_FACTOR**2
        log_median = log_quantiles[MEDIAN_INDEX]
        lower_scale = np.interp(consumed_fraction, STAGE_MIDPOINTS, self.interval_scale[:, 0])
        upper_scale = np.interp(consumed_fraction, STAGE_MIDPOINTS, self.interval_scale[:, 1])
        scales = np.where(distances < 0, lower_scale, upper_scale)
        log_bias, climate_distances = self.climate.compute_log_errors(float(np.exp(log_median)), QUANTILE_NORMAL_SCORES)
        variances = (distances * scales) ** 2 + season_variances + climate_distances**2
        log_quantiles = log_median + log_bias + np.sign(QUANTILE_NORMAL_SCORES) * np.sqrt(variances)
        return self._from_log_scale(np.sort(log_quantiles))

    def _compute_out_of_range_fraction(self, cycle: ServiceCycle) -> float:
        """Return the fraction of the cycle's load that accumulated with a covariate outside its training range."""
        damage_model = self.degradation_curve.damage_model
        load = damage_model.compute_cumulative_load(cycle)
        out_of_range_mask = damage_model.covariate_effect.get_out_of_range_mask(cycle.environment)
        return float(np.diff(load, prepend=0) @ out_of_range_mask / (load[-1] or 1))

    def _to_log_scale(self, rul: FloatArray) -> FloatArray:
        return np.log(rul.clip(0, MAX_RUL) + LOG_OFFSET_LIFE_FRACTION * self.load_rate_model.median_lifetime)

    def _from_log_scale(self, log_rul: FloatArray) -> FloatArray:
        return (np.exp(log_rul) - LOG_OFFSET_LIFE_FRACTION * self.load_rate_model.median_lifetime).clip(0)


def _fit_curve(
    cycles: list[ServiceCycle], damage_model: CumulativeDamageModel, process: CurveProcess | None
) -> tuple[DegradationCurve, CurveProcess]:
    """Fit the load and the curves to the most recent cycles, from the initial values `damage_model` and `process`."""
    damage_model, process = fit_fleet_model(select_recent_cycles(cycles, MAX_TRAINING_CYCLES), damage_model, process)
    new_filter_cycles = [cycle for cycle in cycles if cycle.is_observed_from_install]
    return DegradationCurve.from_process(process, damage_model, new_filter_cycles), process


def _fit_regression(
    cycles: list[ServiceCycle], curve: DegradationCurve, process: CurveProcess | None
) -> tuple[DegradationCurve, RemainingCapacityModel | None]:
    """Return the mean curve of the complete cycles, and their regression unless `process` is about as accurate."""
    complete_cycles = select_recent_cycles(select_complete_cycles(cycles), MAX_TRAINING_CYCLES)
    curve = curve.with_observed_shape(complete_cycles)
    return curve, RemainingCapacityModel.fit(complete_cycles, curve, process)
