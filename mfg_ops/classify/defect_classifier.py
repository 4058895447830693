"""The estimator that selects, fits and calibrates a defect classifier."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import asdict
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags

from mfg_ops.classify.backtest import (
    BlockPredictions,
    group_neighboring_rows,
    merge_blocks,
    predict_backtest_folds,
    split_new_rows,
)
from mfg_ops.classify.cross_validation import CrossValidator
from mfg_ops.classify.ensemble import EnsembleMember
from mfg_ops.classify.final_fit import OversamplingResult, collect_synthetic_rows, fit_members, get_refit_sampler
from mfg_ops.classify.objective import Objective
from mfg_ops.classify.pipeline import PipelineSpec
from mfg_ops.classify.prediction import EnsemblePredictionMixin
from mfg_ops.classify.search import SAMPLER_ORDER, ModelSearch
from mfg_ops.classify.smts import SMTSClassifier
from mfg_ops.classify.training_table import TrainingTable
from mfg_ops.classify.validation import validate_fit_input
from mfg_ops.classify.validation_plan import ValidationPlan
from mfg_ops.evaluation.objective import Costs, Floors, list_thresholds
from mfg_ops.evaluation.report import ScoreReport, evaluate_predictions
from mfg_ops.impute import GaussianImputer
from mfg_ops.model_selection import Fold, SearchBudget, ValidationScheme, choose_validation_scheme
from mfg_ops.names import LearnerName
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import InputDomain, IntArray, Sentinels, mask_sentinels

logger = logging.getLogger(__name__)

ALL_METHODS = tuple(name.value for name in LearnerName)


class DefectClassifier(EnsemblePredictionMixin, ClassifierMixin, BaseEstimator):
    """A classifier for raw, imbalanced tables that selects its own model by cross-validation.

    It imputes missing values, searches combinations of learners and samplers within a time budget, and fits the best
    pipeline or weighted ensemble. The objective is the F1 of the positive class for two classes, and macro F1 for
    more. Oversampling happens inside the folds, and only real samples are scored. The probabilities are calibrated,
    and `predict` applies a tuned threshold to them instead of taking their argmax. Rows that have times are
    validated forward: each fold trains on earlier rows and predicts the following block.

    Parameters
    ----------
    budget : float, default=60
        The time limit of the search, in seconds. The budget and the shape of the table determine the trials.
    methods : sequence of {"smts", "lightgbm", "forest", "svm", "mlp", "logistic"}, default=all
        The methods to try.
    oversampling : sequence of str, default=all
        The samplers to try, as values of `mfg_ops.names.SamplerName`.
    positive : label, default=None
        The positive class of a binary problem. The default is the minority class.
    warm_start_pipelines : sequence of str, default=()
        Pipelines to try first, such as the `pipeline_names_` of an earlier model. They also shorten the search.
    missing : collection or mapping, default=()
        Sentinel values that mean "missing", for all columns or by column name.
    random_state : int, default=None
        The seed of all random choices.
    validation : {"auto", "time", "random"}, default=None
        By default, validation is forward if `fit` gets times, and rows without times are independent. Without times,
        "auto" holds out contiguous blocks if the rows are serially dependent, and "time" always does. "random" ignores
        the times and the row order.
    label_delay : timedelta or float, default=0
        The time from a row's time until its label is known. It is a number if the times are numbers.
    floors : mapping, default=None
        The minimum "recall" or "precision" that the threshold must reach, overall or by class label, such as
        `{"recall": 0.9}` or `{"recall": {"crack": 0.9}}`.
    costs : mapping, default=None
        The costs of a "false_negative" and of a "false_positive". The threshold then minimizes the expected cost.
    trusted_features : sequence of column names, default=()
        The columns that are exempt from the leakage check.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    positive_code_ : int or None
        The index of the positive class in `classes_`. None for more than two classes.
    input_domain_ : InputDomain
        The rows that `predict_frame` does not abstain on.
    leaks_ : dict
        The columns that are suspected of target leakage, each with the reason.
    fallbacks_ : list of str
        Deviations from the requested procedure, such as downsampling.
    imputer_ : GaussianImputer
        Encodes and imputes the input.
    ensemble_members_ : list of EnsembleMember
        The fitted pipelines, by descending weight. A single pipeline has the weight 1.
    calibrator_ : Calibrator
        Calibrates the weighted average of the members' probabilities.
    decision_rule_ : DecisionRule
        Converts probabilities to labels. Its `f1` is the score that selected the model, which is optimistic.
    sampler_ : str or None
        The synthetic sampler of the selected model or, if it has none, of the best trial that used one.
    trials_ : list of Trial
        The rows of `leaderboard_`.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.classify import DefectClassifier
    >>> X = pd.DataFrame({"temperature": range(100, 300)})
    >>> y = ["defect" if temperature > 260 else "ok" for temperature in X["temperature"]]
    >>> model = DefectClassifier(budget=1, methods=["forest"], random_state=0).fit(X, y)
    >>> model.predict(pd.DataFrame({"temperature": [150, 290]})).tolist()
    ['ok', 'defect']
    """

    def __init__(
        self,
        budget: float = 60,
        methods: Sequence[str] = ALL_METHODS,
        oversampling: Sequence[str] = SAMPLER_ORDER,
        positive: Any = None,
        warm_start_pipelines: Sequence[str] = (),
        missing: Sentinels = (),
        random_state: int | None = None,
        validation: str | None = None,
        label_delay: timedelta | float = 0,
        floors: Floors | None = None,
        costs: Mapping[str, float] | None = None,
        trusted_features: Sequence[Hashable] = (),
    ) -> None:
        self.budget = budget
        self.methods = methods
        self.oversampling = oversampling
        self.positive = positive
        self.warm_start_pipelines = warm_start_pipelines
        self.missing = missing
        self.random_state = random_state
        self.validation = validation
        self.label_delay = label_delay
        self.floors = floors
        self.costs = costs
        self.trusted_features = trusted_features

    @limit_blas_threads
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
        new_row_mask: ArrayLike | None = None,
    ) -> Self:
        """Run the model search, and fit the selected model on all samples.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. A DataFrame may contain categorical columns. Values may be missing.
        y : array-like of shape (n_samples,)
            The class labels. None may be missing.
        groups : array-like of shape (n_samples,), default=None
            A group label, such as a batch number, for each sample. A group is never split across folds, and neither
            are duplicate rows that have no times.
        times : array-like of shape (n_samples,), default=None
            The time of each sample, as a datetime or a number. A sample without one is used only in the final fit.
        new_row_mask : array-like of bool of shape (n_samples,), default=None
            The samples that an earlier model was not trained on. Two origins of a forward validation are placed among
            them, so that the backtest can be compared with that model's predictions.

        Returns
        -------
        self : DefectClassifier
            The fitted estimator.

        Raises
        ------
        DataError
            If a label is missing, there is only one class, or no sample can be held out for validation.
        """
        budget = SearchBudget(self.budget)
        _require_subset("methods", self.methods, ALL_METHODS)
        _require_subset("oversampling", self.oversampling, SAMPLER_ORDER)
        frame, self.classes_, codes = validate_fit_input(self, X, y)
        objective = Objective.from_parameters(self.classes_, codes, self.positive, self.costs, self.floors)
        self.positive_code_ = objective.positive_code
        self._default_code = objective.default_code
        frame = mask_sentinels(frame, self.missing)
        validation = self.validation or ("random" if times is None else "time")
        scheme = choose_validation_scheme(validation, frame, codes, has_times=times is not None)
        self._validation_scheme = scheme.value
        table = TrainingTable.from_input(frame, codes, scheme, groups, times, self.label_delay, new_row_mask)
        logger.info(
            "Starting a model search on %d rows and %d columns with a budget of %g s; validation: %s",
            *frame.shape,
            self.budget,
            scheme.description,
        )
        validator, plan = self._prepare_training(table, with_folds=True)
        # Without times, the row order may not be chronological, so no rows are discarded as old.
        tries_recent_rows = scheme == ValidationScheme.TIME
        search = ModelSearch(
            validator, self.methods, self.oversampling, objective, budget, plan.search_fold_count, tries_recent_rows
        )
        ranking, self.trials_ = search.run([PipelineSpec.from_name(name) for name in self.warm_start_pipelines])
        self.calibrator_ = ranking[0].calibrator
        self.decision_rule_ = ranking[0].decision_rule
        self.sampler_ = search.get_best_sampler(ranking)
        self._fit_members(table, validator, ranking[0].members)
        blocks = predict_backtest_folds(search, plan, lambda mask: self.imputer_.build_design_matrix(frame[mask]))
        self._store_backtest(table, list(blocks))
        return self

    @limit_blas_threads
    def refit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
        new_row_mask: ArrayLike | None = None,
    ) -> Self:
        """Return a copy with the selected pipelines retrained on new data, without a new search.

        The copy keeps the leaderboard, the calibration and the threshold, so it suits data that has changed little.
        If the columns or the classes differ, a complete `fit` runs instead.

        Parameters
        ----------
        X, y, groups, times
            As for `fit`.
        new_row_mask : array-like of bool of shape (n_samples,), default=None
            The samples that this estimator was not trained on. The backtest of the copy covers only these.

        Returns
        -------
        model : DefectClassifier
            A new fitted estimator. This estimator is not modified.
        """
        model = copy(self)
        frame, model.classes_, codes = validate_fit_input(model, X, y)
        if model.columns_ != self.columns_ or model.classes_.tolist() != self.classes_.tolist():
            return clone(self).fit(X, y, groups, times, new_row_mask)
        frame = mask_sentinels(frame, self.missing)
        scheme = self.validation_scheme_
        table = TrainingTable.from_input(frame, codes, scheme, groups, times, self.label_delay, new_row_mask)
        model._retrain_members(table)
        folds = split_new_rows(table)
        complete_folds = [fold for fold in folds if len(np.unique(codes[fold.train_mask])) == len(self.classes_)]
        model._store_backtest(table, [self._predict_new_rows(table, fold) for fold in complete_folds])
        return model

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """The `name`, `outcome`, `f1` and `log_loss` of each trial, with the selected one first and skipped ones last.

        The scores are optimistic, because the same folds were used to tune the thresholds and to select the model.
        """
        return pd.DataFrame(map(asdict, self.trials_))

    @property
    def validation_scheme_(self) -> ValidationScheme:
        """How the rows were divided into folds."""
        return ValidationScheme(self._validation_scheme)

    def get_training_samples(self) -> tuple[IntArray, OversamplingResult | None]:
        """Return the samples of the last `fit` or `refit`. A model that was loaded from an archive does not have them.

        Returns
        -------
        indices : ndarray of int
            The positions in `X` of the real rows that were used.
        oversampling : OversamplingResult or None
            The synthetic rows of `sampler_`, or None if no trial used a synthetic sampler.
        """
        return self._training_indices, self._oversampling_result

    def get_backtest(self) -> pd.DataFrame:
        """Return out-of-sample predictions from the last `fit` or `refit`. An archive does not contain them.

        Each row was predicted by a model that was neither fitted nor selected, calibrated or thresholded on it.

        Returns
        -------
        backtest : DataFrame
            The columns of `predict_frame`, and the number of the fold as `period`. It has the newest 45% of the rows
            in time order or, in an unordered scheme, half of the rows. It is empty if there are too few rows.
        """
        return self._backtest

    def evaluate_backtest(
        self, backtest: pd.DataFrame, y_true: ArrayLike, groups: ArrayLike | None = None
    ) -> ScoreReport:
        """Score out-of-sample predictions, with an interval and a baseline that suit `validation_scheme_`.

        Parameters
        ----------
        backtest : DataFrame
            At least one row of `get_backtest`, or of `predict_frame` for later rows in time order. A row without a
            prediction counts as not flagged.
        y_true, groups : array-like of shape (n_rows,)
            The label and, optionally, the group of each of those rows.

        Returns
        -------
        report : ScoreReport
        """
        labels = np.asarray(y_true)
        y_pred = backtest["prediction"].to_numpy(dtype=object, na_value=self.default_class_)
        scheme = self.validation_scheme_
        if scheme == ValidationScheme.CLASS_BLOCKS:
            groups = group_neighboring_rows(labels, y_pred, groups)
        return evaluate_predictions(
            labels,
            y_pred,
            self.positive_class_,
            is_ordered=scheme.is_ordered,
            groups=groups,
            periods=backtest.get("period"),
            costs=Costs.from_mapping(self.costs),
            thresholds=list_thresholds(self.floors),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _prepare_training(self, table: TrainingTable, with_folds: bool) -> tuple[CrossValidator, ValidationPlan]:
        """Downsample the table to the budget, detect leaks, fit the imputer and the domain, and plan any folds."""
        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        indices, sample_weight = table.sample_rows(self.methods, self.budget, seed)
        self._training_indices = indices
        self.leaks_ = table.detect_leaks(self.trusted_features, seed)
        plan, self.fallbacks_ = table.plan_validation(indices, seed) if with_folds else (ValidationPlan([], 0), [])
        if len(indices) < len(table.y):
            self.fallbacks_.append(f"downsampled to {len(indices):,} of {len(table.y):,} rows to fit the budget")
        self.imputer_ = GaussianImputer(missing=self.missing, random_state=seed).fit(table.frame.iloc[indices])
        self.input_domain_ = InputDomain.from_frame(table.frame.iloc[table.time_order], self.imputer_.input_columns)
        return CrossValidator.from_table(table, indices, sample_weight, plan.folds, self.imputer_, seed), plan

    def _fit_members(
        self,
        table: TrainingTable,
        validator: CrossValidator,
        members: Sequence[EnsembleMember[PipelineSpec]],
        previous_smts: SMTSClassifier | None = None,
    ) -> None:
        """Fit the selected pipelines on all samples, and keep the synthetic rows of `sampler_`."""
        self._oversampling_result: OversamplingResult | None = None
        if self.sampler_:
            self.fallbacks_ += validator.get_synthetic_samples(self.sampler_).format_fallbacks(self.classes_)
            self._oversampling_result = collect_synthetic_rows(validator, self.sampler_, members, self.classes_)
        groups = None if table.groups is None else table.groups.to_numpy()[self._training_indices]
        self.ensemble_members_ = fit_members(validator, members, groups, previous_smts)

    def _retrain_members(self, table: TrainingTable) -> None:
        """Replace the imputer and the pipelines with those of the same specs, fitted on `table`."""
        members = [
            EnsembleMember(member.pipeline.spec, member.calibrator, member.weight) for member in self.ensemble_members_
        ]
        self.sampler_ = get_refit_sampler(self.sampler_, members)
        previous_features = self.imputer_.encoder_.names
        validator, _ = self._prepare_training(table, with_folds=False)
        previous_smts = self.smts_ if self.imputer_.encoder_.names == previous_features else None
        self._fit_members(table, validator, members, previous_smts)

    def _predict_new_rows(self, table: TrainingTable, fold: Fold) -> BlockPredictions:
        """Predict the test rows of a refit's fold: with this model if the fold trains on exactly the earlier rows."""
        model = self
        if (fold.train_mask == table.new_row_mask).any():
            model = copy(self)
            model._retrain_members(table.select_rows(fold.train_mask))
        probabilities = model.predict_proba(table.frame[fold.test_mask])
        return BlockPredictions(fold.test_mask, probabilities, self.decision_rule_.predict(probabilities))

    def _store_backtest(self, table: TrainingTable, blocks: Sequence[BlockPredictions]) -> None:
        indices, probabilities, codes, periods = merge_blocks(blocks, table)
        predictions = self._build_prediction_frame(table.frame.iloc[indices], probabilities, codes)
        self._backtest = predictions.assign(period=periods)


def _require_subset(parameter_name: str, values: Sequence[str], allowed_values: Sequence[str]) -> None:
    if not values or not set(values) <= set(allowed_values):
        raise ValueError(f"{parameter_name} must be a non-empty list of values from {allowed_values}; got {values!r}.")
