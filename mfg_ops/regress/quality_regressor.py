"""The estimator that selects, fits and replays a model of a numeric quality value."""

import logging
from collections.abc import Hashable
from copy import copy
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from mfg_ops.classify.validation import fit_feature_encoder, validate_predict_input
from mfg_ops.errors import DataError
from mfg_ops.evaluation.attribution import Reason
from mfg_ops.impute.extreme_values import mask_extreme_values
from mfg_ops.model_selection import SearchBudget, build_split_groups, to_time_axis
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import (
    BoolArray,
    FloatArray,
    InputDomain,
    IntArray,
    ObjectArray,
    Sentinels,
    TableEncoder,
    mask_sentinels,
    require_columns,
    to_float_array,
    to_frame,
)
from mfg_ops.regress import effects
from mfg_ops.regress.reasons import explain_predictions
from mfg_ops.regress.rows import EncodedRows
from mfg_ops.regress.time_column import get_timezone_name, parse_time_column
from mfg_ops.regress.training import MIN_LABEL_COUNT, TrainingData, refit_ensemble, train_ensemble

logger = logging.getLogger(__name__)

PREDICTION_COLUMNS = ["prediction", "lower", "upper"]
LABELED_CELLS_PER_SECOND = 15_000  # of the budget
MIN_COLUMN_COUNT = 15  # A narrower table costs as much as one with this many columns.
MIN_LABEL_LIMIT = 3_000
MAX_TRAINING_CELLS = 2 * 10**7


class QualityRegressor(RegressorMixin, BaseEstimator):
    """A regressor for raw process and lab tables that selects its own model and adapts as lab results arrive.

    It searches regularized linear models, partial least squares, a Gaussian process and LightGBM within a time budget,
    and fits a weighted ensemble of the best. The objective is the mean absolute error.

    With `time`, the search also covers lagged and smoothed features and past labels, and is validated forward in time.
    Each prediction is corrected by the errors that are known at its time. The prediction at time t uses features up
    to t and labels up to t - `label_delay`, and never the label of a row at t.

    Parameters
    ----------
    budget : float, default=60
        The time limit of the search, in seconds. The budget and the shape of the table determine the trials.
    time : str, default=None
        The column of `X` that holds datetimes or numbers. It is not a feature. With None, rows are independent.
    label_delay : timedelta or float, default=0
        The time from a row until its label is known: a timedelta for datetimes, and otherwise a number.
    missing : collection or mapping, default=()
        Sentinel values that mean "missing" in `X`, for all columns or by column name.
    random_state : int, default=None
        The seed of all random choices.

    Attributes
    ----------
    ensemble_ : Ensemble
        The preprocessing, the fitted pipelines with their weights, and the calibration of the intervals.
    history_ : EncodedRows
        The newest training rows, which later predictions need. Empty for independent rows.
    domain_ : InputDomain
        The rows that resemble the training rows.
    timezone_ : str or None
        The zone of the training times, which also applies to later times that have none. None for numbers.
    label_mean_ : float
        The mean of the training labels.
    trials_ : list of Trial
        The rows of `leaderboard_`.
    fallbacks_ : list of str
        Deviations from the requested procedure, such as training on the newest rows only.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from mfg_ops.regress import QualityRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"day": np.arange(300), "fineness": rng.normal(size=300)})
    >>> y = 50 + 2 * X["fineness"] + 0.02 * X["day"] + rng.normal(0, 0.2, 300)
    >>> model = QualityRegressor(budget=1, time="day", label_delay=7, random_state=0).fit(X[:200], y[:200])
    >>> backtest = model.run_backtest(X[200:], y[200:])
    >>> backtest.columns.tolist()
    ['prediction', 'lower', 'upper']
    >>> bool((backtest["prediction"] - y[200:]).abs().mean() < 0.4)
    True
    """

    def __init__(
        self,
        budget: float = 60,
        time: Hashable | None = None,
        label_delay: timedelta | float = 0,
        missing: Sentinels = (),
        random_state: int | None = None,
    ) -> None:
        self.budget = budget
        self.time = time
        self.label_delay = label_delay
        self.missing = missing
        self.random_state = random_state

    @limit_blas_threads
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Run the model search, and fit the selected model.

        Only the labels that are known at the time of the last row are fitted. The newer ones are stored, and correct
        the predictions once their delay has passed.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features and the time column, in any row order. Columns may be categorical, and values may be missing.
        y : array-like of shape (n_samples,)
            The labels. With `time`, a row whose label is NaN still provides lagged features.
        groups : array-like of shape (n_samples,), default=None
            A group label, such as a batch number, for each sample. No group is on both sides of a validation fold.
            For independent rows, neither are duplicates.

        Returns
        -------
        self : QualityRegressor
            The fitted estimator.

        Raises
        ------
        DataError
            If fewer than 10 labels are known, a time is missing, or no row can be held out for validation.
        """
        budget = SearchBudget(self.budget)
        data, rows = self._prepare_training(X, y, groups)
        logger.info("Starting a model search on %d rows and %d columns", *data.rows.values.shape)
        self.ensemble_, self.trials_ = train_ensemble(data, budget)
        self._store_history(rows)
        return self

    @limit_blas_threads
    def refit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Return a copy with the selected pipelines retrained on new data, without a new search.

        The copy keeps the leaderboard and the weights. If the usable columns differ, a complete `fit` runs instead.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        model : QualityRegressor
            A new fitted estimator. This estimator is not modified.
        """
        model = copy(self)
        data, rows = model._prepare_training(X, y, groups)
        if data.encoder.names != self.encoder_.names:
            return clone(self).fit(X, y, groups)
        model.ensemble_ = refit_ensemble(data, self.ensemble_)
        model._store_history(rows)
        return model

    @property
    def encoder_(self) -> TableEncoder:
        """The encoder of the columns that the model uses."""
        return self.ensemble_.preparation.design_builder.encoder

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """The `name`, `outcome` and `mae` of each trial, with the selected ensemble first and skipped trials last.

        The errors are optimistic, because the same folds were used to select the model.
        """
        return pd.DataFrame(map(asdict, self.trials_))

    @property
    def pipeline_weights_(self) -> dict[str, float]:
        """The weight of each selected pipeline by name, such as `ridge/lags/drift`, in descending order."""
        pairs = zip(self.ensemble_.pipelines, self.ensemble_.weights.default.tolist(), strict=True)
        return {pipeline.spec.name: weight for pipeline, weight in sorted(pairs, key=lambda pair: -pair[1]) if weight}

    @property
    def series_column_(self) -> Hashable | None:
        """The column that was found to identify interleaved lines or products, each with its own history."""
        index = self.ensemble_.preparation.series_column
        return None if index is None else self.encoder_.names[index]

    @property
    def lookback_(self) -> float:
        """The greatest age of a row that a prediction depends on: in seconds for datetimes, and 0 without `time`."""
        return self.ensemble_.lookback

    def predict(self, X: ArrayLike) -> FloatArray:
        """Predict from the features and the training labels only.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features and the time column. DataFrame columns are matched by name. A row whose time is missing is
            predicted without any history.

        Returns
        -------
        predictions : ndarray of shape (n_samples,)
        """
        return self.run_backtest(X)["prediction"].to_numpy(copy=True)

    def predict_interval(self, X: ArrayLike) -> pd.DataFrame:
        """Return 90% prediction intervals. They widen with the time since the last training label.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`.

        Returns
        -------
        intervals : DataFrame
            With the index of `X` and the columns `lower` and `upper`.
        """
        return self.run_backtest(X)[["lower", "upper"]]

    @limit_blas_threads
    def run_backtest(self, X: ArrayLike, y: ArrayLike | None = None, use_training_rows: bool = True) -> pd.DataFrame:
        """Replay rows that follow the training rows, and use each label once its delay has passed.

        The estimator is not modified, so a later call needs all rows since the training, or at least those within
        `lookback_` of the rows of interest.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`. It may repeat training rows, for example to give labels that have arrived since.
        y : array-like of shape (n_samples,), default=None
            The labels, with NaN for a row that has none.
        use_training_rows : bool, default=True
            Whether the stored training rows are part of the history. Pass False if `X` contains the whole history.

        Returns
        -------
        predictions : DataFrame
            With the index of `X` and the columns `prediction`, `lower` and `upper`.
        """
        frame = validate_predict_input(self, X)
        results = np.empty((len(frame), len(PREDICTION_COLUMNS)))
        if len(frame):
            rows, indices, positions = self._merge_rows(frame, y, use_training_rows)
            results[positions] = self.ensemble_.replay(rows, indices)
        return pd.DataFrame(results, frame.index, PREDICTION_COLUMNS)

    @limit_blas_threads
    def predict_baselines(
        self, X: ArrayLike, y: ArrayLike | None = None, use_training_rows: bool = True
    ) -> pd.DataFrame:
        """Replay rows as `run_backtest` does, with the methods that use no feature.

        Parameters
        ----------
        X, y, use_training_rows
            As for `run_backtest`.

        Returns
        -------
        baselines : DataFrame
            With the index of `X` and these columns. `training_mean` is constant. `last_label` is the last known label
            of the row's series, or the training mean if there is none. `labels_only` is the best forecast from past
            labels that the search found.
        """
        frame = validate_predict_input(self, X)
        results = np.full((len(frame), 3), np.nan)
        if len(frame):
            rows, indices, positions = self._merge_rows(frame, y, use_training_rows)
            results[positions, 1:] = np.column_stack(self.ensemble_.replay_references(rows, indices))
        baselines = pd.DataFrame(results, frame.index, ["training_mean", "last_label", "labels_only"])
        return baselines.fillna(self.label_mean_)

    def predict_status(self, X: ArrayLike) -> ObjectArray:
        """Return whether the training rows support a prediction for each row. The other methods never abstain.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        statuses : ndarray of shape (n_samples,)
            "ok", "insufficient_data" or "out_of_range".
        """
        return self.domain_.compute_statuses(mask_sentinels(validate_predict_input(self, X), self.missing))

    @limit_blas_threads
    def compute_contributions(self, X: ArrayLike, row_mask: ArrayLike | None = None) -> pd.DataFrame:
        """Return how much each column changes each prediction, compared with its typical value.

        Past labels and the correction are excluded, so the contributions do not add up to the prediction.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`.
        row_mask : array-like of bool, default=None
            The rows to explain, by default all. The others only provide lagged features.

        Returns
        -------
        contributions : DataFrame
            In the target's unit, with a row for each selected row and a column for each feature.
        """
        frame = validate_predict_input(self, X)
        is_selected = np.ones(len(frame), dtype=bool) if row_mask is None else np.asarray(row_mask, dtype=bool)
        contributions: FloatArray = np.empty((is_selected.sum(), len(self.encoder_.names)))
        if is_selected.any():
            rows, indices, positions = self._merge_rows(frame, None, use_training_rows=True)
            order = np.argsort(positions[is_selected[positions]])
            contributions = effects.compute_contributions(self.ensemble_, rows, indices[is_selected[positions]])[order]
        return pd.DataFrame(contributions, frame.index[is_selected], self.encoder_.names)

    @limit_blas_threads
    def compute_reasons(
        self, X: ArrayLike, y: pd.Series, predictions: ArrayLike, directions: ArrayLike
    ) -> list[list[Reason]]:
        """Find the three columns that move each prediction most in a given direction, compared with a typical row.

        Parameters
        ----------
        X, y
            As for `run_backtest` with `use_training_rows=False`. A reason for past labels has the name of `y`.
        predictions : array-like of shape (n_samples,)
            The predictions of that backtest.
        directions : array-like of shape (n_samples,)
            1 to explain a high prediction, -1 to explain a low one, and 0 for a row that only provides history.

        Returns
        -------
        reasons : list of list of dict
            For each row, up to three dicts of `feature`, `value`, `expected`, `contribution` and `imputed`, largest
            effect first. The contribution is in the target's unit.
        """
        frame = validate_predict_input(self, X)
        signs = np.sign(np.asarray(directions, dtype=float))
        values = np.asarray(predictions, dtype=float)
        reasons: list[list[Reason]] = [[] for _ in signs]
        if signs.any():
            rows, indices, positions = self._merge_rows(frame, y, use_training_rows=False)
            indices = indices[signs[positions] != 0]
            positions = positions[signs[positions] != 0]
            results = explain_predictions(
                self.ensemble_, rows, indices, values[positions], signs[positions], str(y.name)
            )
            for position, row_reasons in zip(positions, results, strict=True):
                reasons[position] = row_reasons
        return reasons

    @limit_blas_threads
    def compute_main_effects(self, X: ArrayLike, column_count: int = 6) -> pd.DataFrame:
        """Return the mean prediction when one column is held at each of several values (partial dependence).

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to average over. A large table is subsampled at regular intervals.
        column_count : int, default=6
            The number of columns to report.

        Returns
        -------
        effects : DataFrame
            The columns `feature`, `value` and `prediction`, with the most influential feature first. It is empty if
            the model uses no feature.
        """
        rows, _, _ = self._merge_rows(validate_predict_input(self, X), None, use_training_rows=False)
        return effects.compute_main_effects(self.ensemble_, rows, column_count)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _prepare_training(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None
    ) -> tuple[TrainingData, EncodedRows]:
        """Validate and encode the input. Return the data to fit, and all rows in time order with all their labels."""
        X, y = validate_data(self, X, y, skip_check_array=isinstance(X, pd.DataFrame), ensure_all_finite=False)
        frame = to_frame(X)
        check_consistent_length(frame, y, groups)
        self.columns_ = frame.columns.tolist()
        labels = _parse_labels(y)
        require_columns(frame, [] if self.time is None else [self.time])
        self.timezone_ = None if self.time is None else get_timezone_name(frame[self.time])
        times, label_delay = self._parse_times(frame)
        if np.isnan(times).any():
            raise DataError(f'Column "{self.time}" is missing in {np.isnan(times).sum():,} rows. Remove those rows.')
        is_known = ~np.isnan(labels) & (times + label_delay <= times.max(initial=-np.inf))
        if is_known.sum() < MIN_LABEL_COUNT:
            raise DataError(
                f"Training requires {MIN_LABEL_COUNT} labels that are known at the time of the last row; "
                f"got {is_known.sum()} in n_samples={len(frame)} rows. Add labeled rows, or check label_delay."
            )

        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        indices = self._select_training_indices(times, is_known, frame.shape[1], seed)
        features = frame.iloc[indices].drop(columns=[] if self.time is None else [self.time])
        features = mask_extreme_values(mask_sentinels(features, self.missing))
        encoder = fit_feature_encoder(features)
        self.domain_ = InputDomain.from_frame(features, encoder.names)
        rows = EncodedRows(times[indices], encoder.encode(features), labels[indices])
        known_rows = replace(rows, labels=np.where(is_known[indices], rows.labels, np.nan))
        self.label_mean_ = float(np.nanmean(known_rows.labels))
        group_ids = None if groups is None else build_split_groups(np.asarray(groups)[indices])
        return TrainingData(known_rows, encoder, group_ids, label_delay, self.time is not None, seed), rows

    def _select_training_indices(
        self, times: FloatArray, is_known: BoolArray, column_count: int, seed: int
    ) -> IntArray:
        """Return the indices of the rows that fit in the budget, in time order, and set `fallbacks_`."""
        label_limit = int(
            max(self.budget * LABELED_CELLS_PER_SECOND / max(column_count, MIN_COLUMN_COUNT), MIN_LABEL_LIMIT)
        )
        if self.time is None:
            indices = np.random.default_rng(seed).permutation(np.flatnonzero(is_known))[:label_limit]
            selection = "a random sample of"
        else:
            order = np.argsort(times, kind="stable")
            label_positions = np.flatnonzero(is_known[order])
            start = label_positions[-label_limit] if len(label_positions) > label_limit else 0
            # The limit on cells matters if few rows have a label. It never leaves fewer labels than a small table has.
            start_by_cells = min(len(order) - MAX_TRAINING_CELLS // column_count, label_positions[-MIN_LABEL_LIMIT:][0])
            indices = order[max(start, start_by_cells) :]
            selection = "the newest"
        self.fallbacks_ = []
        used_count = is_known[indices].sum()
        if used_count < is_known.sum():
            self.fallbacks_.append(
                f"trained on {selection} {used_count:,} of {is_known.sum():,} labeled rows to fit the budget"
            )
        return indices

    def _store_history(self, rows: EncodedRows) -> None:
        start = np.searchsorted(rows.times, rows.times[-1] - self.lookback_) if self.lookback_ else len(rows)
        self.history_ = rows[np.arange(start, len(rows))]

    def _parse_times(self, frame: pd.DataFrame) -> tuple[FloatArray, float]:
        """Return the times and the label delay as numbers, with NaN for a missing time."""
        if self.time is None:
            if self.label_delay:
                raise DataError(f"label_delay={self.label_delay!r} requires `time`. Name the time column of X.")
            return np.zeros(len(frame)), 0
        require_columns(frame, [self.time])
        if frame[self.time].isna().all():
            return np.full(len(frame), np.nan), 0
        times, label_delay = to_time_axis(parse_time_column(frame[self.time], self.timezone_), self.label_delay)
        return np.where(np.isfinite(times), times, np.nan), label_delay

    def _merge_rows(
        self, frame: pd.DataFrame, y: ArrayLike | None, use_training_rows: bool
    ) -> tuple[EncodedRows, IntArray, IntArray]:
        """Return the rows of `frame` and their history in time order.

        Also return the ascending indices of the rows of `frame` among them, and the position in `frame` of each.
        """
        labels = np.full(len(frame), np.nan) if y is None else _parse_labels(y)
        check_consistent_length(frame, labels)
        times, _ = self._parse_times(frame)
        has_time = ~np.isnan(times)
        if not has_time.all():
            # These rows are placed so long before all others that they neither have nor provide a history.
            times = np.where(has_time, times, np.nanmin([*self.history_.times[:1], *times]) - 2 * self.lookback_)
        require_columns(frame, self.encoder_.names)
        values = self.encoder_.encode(mask_extreme_values(mask_sentinels(frame[self.encoder_.names], self.missing)))
        rows = EncodedRows(times, values, np.where(has_time, labels, np.nan))
        if use_training_rows and len(self.history_):
            rows = rows.append_history(self.history_)
        order = np.argsort(rows.times, kind="stable")
        indices = np.flatnonzero(order < len(frame))
        return rows[order], indices, order[indices]


def _parse_labels(y: ArrayLike) -> FloatArray:
    """Return `y` as floats, with NaN for missing and infinite values. Raise DataError for text."""
    return to_float_array(pd.Series(column_or_1d(np.asarray(y), warn=True), name="y"))
