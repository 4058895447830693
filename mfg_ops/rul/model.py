"""The public estimator of the remaining useful life (RUL) of filters."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mfg_ops.errors import DataError
from mfg_ops.names import RULMethodName
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import Sentinels
from mfg_ops.rul.base import RULMethod
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.distribution import RULDistribution
from mfg_ops.rul.forecasting import (
    FORECAST_COLUMNS,
    PREDICTION_COLUMNS,
    UnitForecast,
    apply_age_limit,
    build_empty_row,
    build_forecast_row,
    mark_shared_falls,
    predict_signal_rul,
)
from mfg_ops.rul.health_indicator import HealthIndicator
from mfg_ops.rul.readings import ReadingColumns, UnitReadings, from_epoch_days, to_epoch_days
from mfg_ops.rul.segmented_fleet import SegmentedFleet, SegmentedUnit
from mfg_ops.rul.signal_curve import SignalCurve, predict_wear_curve
from mfg_ops.rul.subsampling import subsample_units
from mfg_ops.rul.training import fit_method
from mfg_ops.rul.trend import TrendMethod

logger = logging.getLogger(__name__)


class FilterLifeModel(BaseEstimator):
    """Forecast when each unit's signal will reach a limit, with a 90% prediction interval.

    `fit` normalizes the signal for airflow and environment, classifies the events in it, and learns from the
    service cycles between the replacements. Leaks and sensor faults are excluded from training. While one lasts, the
    last valid forecast counts down. Durations are in days if the time column holds datetimes, and otherwise in the unit
    of that column. Until one filter has been observed from new to the limit or to its replacement, forecasts
    extrapolate each unit's trend.

    Parameters
    ----------
    limit : float
        The signal, at `rated_airflow`, at which a filter must be replaced. The signal may rise or fall to it.
    unit : str
        The column that identifies the unit.
    time : str
        The column of datetimes, ISO 8601 strings or numbers.
    signal : str
        The column of the degradation signal, such as the pressure drop.
    environment : sequence of str, default=()
        The covariate columns, such as dust concentration and humidity.
    airflow : str, default=None
        The airflow column. Without it, the upper envelope of the signal is used.
    rated_airflow : float, default=None
        The airflow at which `limit` applies. The default is the 90th percentile of the running airflow.
    method : {"wear", "paper"}, default="wear"
        "wear" is a cumulative damage model. "paper" is the environment bootstrap, a reference method.
    max_age : float, default=None
        The age at which a filter must be replaced regardless of its signal.
    missing : collection or mapping of column name to collection, default=()
        Sentinel values that mean missing.
    unit_limits : mapping of unit to float, default=None
        The limits of the units that differ from `limit`. Units are matched by their text.

    Attributes
    ----------
    health_indicator_ : HealthIndicator
        The fitted signal normalization and replacement detection.
    method_ : RULMethod
        The fitted forecasting method.
    metrics_ : dict of str to float
        `lives` and `censored_lives` count the complete cycles and the replaced incomplete ones. With two or more
        `validated_lives`, `mae` and `baseline_mae` are the cross-validated mean absolute errors of the method and the
        trend. If those cycles reached the limit, `calendar_mae` is that of a fixed replacement interval. Otherwise
        `validated_wear` is the median wear against which they were scored. "paper" adds `worst_case_life`,
        `best_case_life` and the test scores of its regressors.

    Examples
    --------
    A simulated filter reaches 500 Pa at an age of 99 days. The current one is 60 days old.

    >>> import numpy as np
    >>> import pandas as pd
    >>> from mfg_ops.rul import FilterLifeModel
    >>> age = np.arange(461) % 100
    >>> readings = pd.DataFrame(
    ...     {"unit": "F1", "at": pd.date_range("2025-01-01", periods=461), "dp": 100 + 400 * (age / 99) ** 2}
    ... )
    >>> model = FilterLifeModel(limit=500, unit="unit", time="at", signal="dp").fit(readings)
    >>> model.metrics_["lives"]
    4
    >>> round(model.predict(readings).loc["F1", "rul"])
    39
    """

    health_indicator_: HealthIndicator
    method_: RULMethod
    metrics_: dict[str, float]

    def __init__(
        self,
        limit: float,
        unit: str,
        time: str,
        signal: str,
        environment: Sequence[str] = (),
        airflow: str | None = None,
        rated_airflow: float | None = None,
        method: str = RULMethodName.WEAR.value,
        max_age: float | None = None,
        missing: Sentinels = (),
        unit_limits: Mapping[Any, float] | None = None,
    ) -> None:
        self.limit = limit
        self.unit = unit
        self.time = time
        self.signal = signal
        self.environment = environment
        self.airflow = airflow
        self.rated_airflow = rated_airflow
        self.method = method
        self.max_age = max_age
        self.missing = missing
        self.unit_limits = unit_limits

    @property
    def reading_columns(self) -> ReadingColumns:
        """The input columns that the parameters name."""
        limits = {str(unit): limit for unit, limit in (self.unit_limits or {}).items()}
        return ReadingColumns(self.unit, self.time, self.signal, self.airflow, self.environment, self.missing, limits)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor parameters.

        Parameters
        ----------
        deep : bool, default=True
            Has no effect, because no parameter is an estimator.

        Returns
        -------
        params : dict
            The parameters by name. A `RULMethodName` is returned as a plain string, because the parameters are hashed
            into fingerprints and logged to MLflow.
        """
        params: dict[str, Any] = super().get_params(deep)
        if isinstance(self.method, RULMethodName):
            params["method"] = self.method.value
        return params

    def fit(
        self, history: pd.DataFrame, replacements: pd.DataFrame | None = None, cleanings: pd.DataFrame | None = None
    ) -> Self:
        """Fit the model to past readings and cross-validate it.

        Parameters
        ----------
        history : DataFrame
            Readings in any order, with the columns that the parameters name.
        replacements : DataFrame, default=None
            The replacement log, with the unit and time columns. An entry is aligned with a nearby fall of the signal.
        cleanings : DataFrame, default=None
            The cleaning log, in the same form. Frequent cleanings are also detected without it.

        Returns
        -------
        self : FilterLifeModel
            The fitted estimator.

        Raises
        ------
        DataError
            If `history` has no readings, lacks a column, or has a value of the wrong type.
        """
        fleet = self.reading_columns.iter_units(history, replacements, cleanings)
        return self.fit_fleet(fleet, self.reading_columns.has_datetime_axis(history))

    def fit_fleet(self, fleet: Iterable[UnitReadings], has_datetime_axis: bool) -> Self:
        """Fit the model to readings that are already split by unit.

        Parameters
        ----------
        fleet : iterable of UnitReadings
            The readings, as `reading_columns.iter_units` yields them.
        has_datetime_axis : bool
            Whether the times are days since the Unix epoch.

        Returns
        -------
        self : FilterLifeModel
            The fitted estimator.
        """
        return self.fit_segmented_fleet(self.segment_fleet(fleet, has_datetime_axis))

    @limit_blas_threads
    def fit_segmented_fleet(self, fleet: SegmentedFleet) -> Self:
        """Fit the model to readings that are already split into service cycles.

        Parameters
        ----------
        fleet : SegmentedFleet
            The result of `segment_fleet` of a model with the same parameters.

        Returns
        -------
        self : FilterLifeModel
            The fitted estimator.
        """
        self.health_indicator_ = fleet.indicator
        self.method_, self.metrics_ = fit_method(self.method, fleet.valid_cycles, fleet.indicator.has_datetime_axis)
        return self

    def fit_health_indicator(self, fleet: Iterable[UnitReadings], has_datetime_axis: bool) -> list[ServiceCycle]:
        """Fit only the signal normalization and replacement detection. Forecasts then extrapolate the trend.

        Parameters
        ----------
        fleet : iterable of UnitReadings
            The readings, as `reading_columns.iter_units` yields them.
        has_datetime_axis : bool
            Whether the times are days since the Unix epoch.

        Returns
        -------
        cycles : list of ServiceCycle
            The cycles of the training units that have at least one valid sample.
        """
        segmented_fleet = self.segment_fleet(fleet, has_datetime_axis)
        self.health_indicator_ = segmented_fleet.indicator
        self.method_ = TrendMethod(has_datetime_axis)
        self.metrics_ = {}
        return segmented_fleet.valid_cycles

    @limit_blas_threads
    def segment_fleet(self, fleet: Iterable[UnitReadings], has_datetime_axis: bool) -> SegmentedFleet:
        """Select the training units and split them into service cycles. The estimator is not modified.

        Parameters
        ----------
        fleet, has_datetime_axis
            As in `fit_fleet`.

        Returns
        -------
        segmented_fleet : SegmentedFleet
            The training units, with a health indicator that is fitted to them.
        """
        self._check_parameters()
        training_fleet = subsample_units(fleet)
        if not training_fleet:
            raise DataError(f'Cannot fit the model: no row has values in both "{self.unit}" and "{self.time}".')
        logger.info("Fitting the health indicator on %d units", len(training_fleet))
        indicator = HealthIndicator.fit(training_fleet, self.limit, self.rated_airflow, has_datetime_axis)
        units = [SegmentedUnit(readings, indicator.split_cycles(readings)) for readings in training_fleet]
        return SegmentedFleet(indicator, units)

    def predict(
        self, readings: pd.DataFrame, replacements: pd.DataFrame | None = None, cleanings: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """Predict the RUL of each unit at its last reading.

        Parameters
        ----------
        readings : DataFrame
            Readings in any order, with the columns that the parameters name.
        replacements, cleanings : DataFrame, default=None
            The replacement log and the cleaning log, with the unit and time columns.

        Returns
        -------
        predictions : DataFrame indexed by unit
            The point estimate `rul` and the 90% prediction interval from `lower` to `upper`. The `note` column of
            `forecast` gives the reason for a NaN or infinite value.
        """
        return self.forecast(readings, replacements, cleanings=cleanings)[PREDICTION_COLUMNS]

    @limit_blas_threads
    def forecast(
        self,
        readings: pd.DataFrame,
        replacements: pd.DataFrame | None = None,
        as_of: Any = None,
        within: float = 30,
        cleanings: pd.DataFrame | None = None,
        on_unit: Callable[[Any, UnitForecast], None] | None = None,
    ) -> pd.DataFrame:
        """Predict the RUL of each unit, with diagnostics.

        Parameters
        ----------
        readings : DataFrame
            Readings in any order, with the columns that the parameters name.
        replacements : DataFrame, default=None
            The replacement log, with the unit and time columns.
        as_of : datetime, str or float, default=None
            The time from which the RUL is measured. Later readings and replacements are ignored. The default is each
            unit's last reading.
        within : float, default=30
            The horizon of the failure probability.
        cleanings : DataFrame, default=None
            The cleaning log, with the unit and time columns.
        on_unit : callable, default=None
            Called with each unit that has a signal reading and with its result of `forecast_unit`.

        Returns
        -------
        forecasts : DataFrame indexed by unit
            - `rul`, `lower`, `upper`: as in `predict`.
            - `at_least`: whether the signal is flat, so that `rul` is a lower bound.
            - `chance`: the probability of reaching the limit in the horizon `within`.
            - `unseen`: the fraction of the filter's exposure in conditions outside the training range.
            - `replacements`, `age`: the number of replacements, and the time since the last one.
            - `reading`, `read_at`: the last measured signal and its time.
            - `at_limit`: whether the readings alone show that the limit is reached.
            - `stuck`: for how long the signal has been abnormally constant, or 0.
            - `note`: what limits the forecast, or an empty string.
            - `condition`: "normal", "stopped", "suspected_leak" or "sensor_fault".
            - `normalized_reading`: `reading` at the rated airflow, or NaN if it does not show the filter's wear.
            - `inferred`: whether the last replacement is in the signal only, and not in the log.
            - `cleanings`: the number of cleanings of the current filter.
            - `age_limited`: whether `max_age` comes before the limit.
            - `overdue`: the time since `lower` reached 0, or 0.
            - `max_silence`: the longest time without a reading that is normal for the sensor.
            - `valid_at`: the time from which the RUL counts down: the last reading before any leak or sensor fault.

        Raises
        ------
        DataError
            If `readings` lacks a column, or its time column has a different type than in training.
        """
        check_is_fitted(self)
        columns = self.reading_columns
        has_datetime_axis = self.health_indicator_.has_datetime_axis
        if len(readings) and columns.has_datetime_axis(readings) != has_datetime_axis:
            expected_type = "datetimes" if has_datetime_axis else "numbers"
            raise DataError(
                f'Column "{self.time}" must contain {expected_type}, as in training; '
                f"got dtype {readings[self.time].dtype}."
            )
        as_of_time = None if as_of is None else float(to_epoch_days([as_of])[0])
        rows = {}
        for unit_readings in columns.iter_units(readings, replacements, cleanings):
            rows[unit_readings.unit], forecast = self.forecast_row(unit_readings, as_of_time, within)
            if forecast is not None and on_unit is not None:
                on_unit(unit_readings.unit, forecast)
        return self.build_forecast_frame(rows)

    def forecast_row(
        self, readings: UnitReadings, as_of_time: float | None, within: float
    ) -> tuple[dict[str, Any], UnitForecast | None]:
        """Compute one unit's row of `forecast`, before it is compared with the other units.

        Parameters
        ----------
        readings, as_of_time
            As in `forecast_unit`.
        within : float
            The horizon of the failure probability.

        Returns
        -------
        row : dict
            The unit's entry for `build_forecast_frame`.
        forecast : UnitForecast or None
            The result of `forecast_unit`.
        """
        known_readings = readings if as_of_time is None else readings.truncate(as_of_time)
        forecast = self.forecast_unit(known_readings, as_of_time)
        if forecast is None:
            return build_empty_row(self.signal), None
        return build_forecast_row(forecast, known_readings, self.health_indicator_, within), forecast

    def build_forecast_frame(self, rows: Mapping[Any, dict[str, Any]]) -> pd.DataFrame:
        """Combine the units' rows, and attribute a fall that most of them share to the fans.

        Parameters
        ----------
        rows : mapping of unit to dict
            The rows of `forecast_row`. They are modified.

        Returns
        -------
        forecasts : DataFrame indexed by unit
            The result of `forecast`.
        """
        mark_shared_falls(list(rows.values()), self.health_indicator_.day_length)
        forecasts = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=self.unit), FORECAST_COLUMNS)
        if self.health_indicator_.has_datetime_axis:
            for name in ("read_at", "valid_at"):
                forecasts[name] = from_epoch_days(forecasts[name].astype(float))
        return forecasts

    def forecast_unit(self, readings: UnitReadings, as_of_time: float | None = None) -> UnitForecast | None:
        """Forecast one unit from the data that was available at `as_of_time`.

        `forecast`, the backtest and model comparison all call this method, so they evaluate the same procedure.

        Parameters
        ----------
        readings : UnitReadings
            The unit's readings. Those after `as_of_time` are ignored.
        as_of_time : float, default=None
            The time from which the RUL is measured, on the axis of `readings.time`. The default is the last reading.

        Returns
        -------
        forecast : UnitForecast or None
            The cycles, the events and the RUL distribution, or None if the unit has no signal reading.
        """
        check_is_fitted(self)
        if as_of_time is not None:
            readings = readings.truncate(as_of_time)
        segmentation = self.health_indicator_.segment_readings(readings, as_of_time)
        if segmentation is None:
            return None
        distribution = predict_signal_rul(self.method_, segmentation.cycles[-1], self.environment)
        return UnitForecast.from_distribution(self.method_, segmentation, distribution, as_of_time, self.max_age)

    def predict_distribution(self, cycle: ServiceCycle) -> RULDistribution:
        """Predict the RUL distribution of one service cycle at its last reading.

        Parameters
        ----------
        cycle : ServiceCycle
            A cycle from `health_indicator_.split_cycles`.

        Returns
        -------
        distribution : RULDistribution
            The forecast, limited by `max_age`.
        """
        return apply_age_limit(predict_signal_rul(self.method_, cycle, self.environment), cycle, self.max_age)

    def predict_signal_curve(self, forecast: UnitForecast) -> SignalCurve | None:
        """Predict the signal of a unit's installed filter at each age up to the unit's limit, regardless of `max_age`.

        Parameters
        ----------
        forecast : UnitForecast
            A result of `forecast_unit`.

        Returns
        -------
        curve : SignalCurve or None
            The observed and the expected signal, or None if the RUL has no point estimate.
        """
        cycle = forecast.cycles[-1]
        distribution = forecast.signal_distribution
        if not distribution.has_point_estimate:
            return None
        curve = predict_wear_curve(self.method_, cycle, distribution.rul)
        signal = self.health_indicator_.convert_to_signal(curve.wear * (1 - forecast.events.cake_wear))
        return SignalCurve(curve.time - cycle.start_time, signal, cycle.age)

    def _check_parameters(self) -> None:
        method_names = [name.value for name in RULMethodName]
        if self.method not in method_names:
            raise ValueError(f"method must be one of {method_names}; got {self.method!r}.")
        if self.rated_airflow is not None and not self.airflow:
            raise ValueError(
                f"rated_airflow={self.rated_airflow!r} requires an airflow column; got airflow={self.airflow!r}."
            )
