"""The S-MTS estimator, with its explanations and novelty detection."""

import logging
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import gen_batches

from mfg_ops.classify.calibration import Calibrator
from mfg_ops.classify.smts.feature_selection import FeatureSelectionReport, SMTSVariant, evaluate_feature_counts
from mfg_ops.classify.smts.mixture import MixtureVariant
from mfg_ops.classify.smts.novelty import calibrate_novelty_threshold, compute_normal_threshold
from mfg_ops.classify.smts.reference import ClassStatistics, ReferenceVariant
from mfg_ops.classify.smts.scaling import RankScaler
from mfg_ops.classify.validation import fit_feature_encoder, validate_fit_input, validate_predict_input
from mfg_ops.errors import DataError
from mfg_ops.model_selection import CrossValidationData, downsample_large_classes
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, TableEncoder, require_columns

logger = logging.getLogger(__name__)

FOLD_COUNT = 5
CLUSTERING_COUNT = 8
SELECTION_CLUSTERING_COUNT = 2
MAX_ROWS = 20_000  # for the spaces of the mixture variant, and for the feature selection of the paper's variant
MAX_MIXTURE_SELECTION_ROWS = 1_500
MAX_CALIBRATION_ROWS = 6_000
PREDICTION_BATCH_SIZE = 32_768
BLOCK_DISTANCE_COUNT = 2**19  # sized to fit the CPU cache


class SMTSClassifier(ClassifierMixin, BaseEstimator):
    """The multiclass Mahalanobis-Taguchi system, which classifies by Mahalanobis distance (MD) and selects features.

    A categorical column is one feature. Missing values are not supported.

    Parameters
    ----------
    variant : {"mixture", "paper"}, default="mixture"
        `"paper"` fits one space per class and ranks the features with an orthogonal array, as in Kim et al. (2017).
        `"mixture"` scales the features by rank, fits several regularized spaces per class, and ranks the features by
        backward elimination.
    select : bool, "fewest" or list of column names, default=True
        True keeps the features with the best cross-validated log loss or, for `"paper"`, those with a positive gain.
        `"fewest"` keeps the smallest set within one percentage point of the best accuracy. False keeps all features,
        and a list keeps the listed ones.
    ratio : {"dynamic", "larger"}, default="dynamic"
        The signal-to-noise ratio of the `"paper"` variant: dynamic, or larger-the-better.
    random_state : int, default=None
        The seed of all random choices.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    selected_ : list
        The names of the features in use. After feature selection, the most useful is first.
    sensors_ : FeatureSelectionReport or None
        The scores against the number of features. None if `fit` did no cross-validation.
    novelty_threshold_ : float
        The MD above which `novel` flags a sample.
    collinear_ : dict
        For `"paper"`: the features of each class that are constant or a linear function of others.
    small_classes_ : list
        For `"paper"`: the classes with no more samples than features, which use the pooled covariance.

    References
    ----------
    Kim, Cha, Shin and Yeom (2017), "Steel Plate Faults Diagnosis with S-MTS", doi:10.13088/jiis.2017.23.1.047.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mfg_ops.classify import SMTSClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SMTSClassifier(variant="paper", select=False).fit(X, y)
    >>> model.predict(X.iloc[[0, 50, 100]]).tolist()
    [0, 1, 2]
    >>> model.novel(X.iloc[[0]] * 10).tolist()
    [True]
    """

    def __init__(
        self,
        variant: Literal["mixture", "paper"] = "mixture",
        select: bool | Literal["fewest"] | Sequence[Hashable] = True,
        ratio: Literal["dynamic", "larger"] = "dynamic",
        random_state: int | None = None,
    ) -> None:
        self.variant = variant
        self.select = select
        self.ratio = ratio
        self.random_state = random_state

    @limit_blas_threads
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None, calibrate_novelty: bool = True) -> Self:
        """Select features, and fit the Mahalanobis spaces of every class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. A DataFrame may contain categorical columns.
        y : array-like of shape (n_samples,)
            The class labels.
        groups : array-like of shape (n_samples,), default=None
            Group labels. Neither the feature selection nor the novelty calibration splits a group across folds.
        calibrate_novelty : bool, default=True
            False skips the cross-validation of `novelty_threshold_`, which then assumes normally distributed classes.

        Returns
        -------
        self : SMTSClassifier
            The fitted estimator.

        Raises
        ------
        DataError
            If a feature or a label is missing.
        """
        if self.variant not in ("mixture", "paper"):
            raise ValueError(f"variant must be 'mixture' or 'paper'; got {self.variant!r}.")
        if self.ratio not in ("dynamic", "larger"):
            raise ValueError(f"ratio must be 'dynamic' or 'larger'; got {self.ratio!r}.")
        frame, self.classes_, codes = validate_fit_input(self, X, y)
        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        frame = self._restrict_to_listed_features(frame)
        encoder = fit_feature_encoder(frame)
        encoded = encoder.encode_complete(frame)
        max_rows = MAX_ROWS if self.variant == "mixture" else len(codes)
        indices, sample_weight = downsample_large_classes(codes, max_rows, seed)
        scale_numeric = self._create_variant().scales_numeric_features
        scaler = RankScaler.fit(encoded[indices], codes[indices], encoder.category_counts, scale_numeric)

        self.sensors_: FeatureSelectionReport | None = None
        self.class_gains_: dict[Hashable, FloatArray] = {}
        self.selected_ = encoder.names
        calibrator = None
        if (self.select is True or self._selects_fewest) and len(self.classes_) > 1:
            calibrator = self._select_features(encoded, codes, groups, encoder, scaler, seed)
            logger.info("S-MTS selected %d of %d features", len(self.selected_), len(encoder.names))

        feature_indices = np.array([encoder.names.index(name) for name in self.selected_])
        self.encoder_ = TableEncoder(tuple(encoder.columns[index] for index in feature_indices))
        self.scaler_ = scaler.select_features(feature_indices)
        scaled = self.scaler_.transform(encoded[indices][:, feature_indices])
        self._fit_spaces(scaled, codes[indices], sample_weight, calibrator, seed)
        self.novelty_threshold_ = compute_normal_threshold(len(feature_indices))
        if calibrate_novelty:
            selected = encoded[:, feature_indices]
            variant = self._create_variant()
            threshold = calibrate_novelty_threshold(
                variant, selected, codes, groups, self.encoder_.category_counts, seed
            )
            self.novelty_threshold_ = max(self.novelty_threshold_, threshold)
        return self

    @property
    def gains_(self) -> pd.DataFrame:
        """The gain of each feature for each class and `overall`: in decibels for `"paper"`, otherwise in log loss."""
        gains = pd.DataFrame.from_dict(self.class_gains_, orient="index", columns=self.classes_)
        return gains.assign(overall=gains.sum(axis=1))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the most probable class or, for `"paper"`, the class with the smallest MD.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. A DataFrame needs only the columns in `selected_`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """

        def predict_codes(distances: FloatArray) -> IntArray:
            if self.variant == "paper":
                return distances.argmin(axis=1)
            return self._convert_to_probabilities(distances).argmax(axis=1)

        codes = self._map_distances(validate_predict_input(self, X), predict_codes)
        return self.classes_[codes]

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        return self._map_distances(validate_predict_input(self, X), self._convert_to_probabilities)

    def distances(self, X: ArrayLike) -> pd.DataFrame:
        """Compute the MD from the nearest space of each class. A class's own samples average 1 or less.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`.

        Returns
        -------
        distances : DataFrame of shape (n_samples, n_classes)
        """
        frame = validate_predict_input(self, X)
        class_distances = self._map_distances(frame, self.spaces_.compute_class_distances)
        return pd.DataFrame(class_distances, index=frame.index, columns=self.classes_)

    def contributions(self, X: ArrayLike, to: Any = None) -> pd.DataFrame:
        """Partition each sample's MD from a class among the selected features.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`.
        to : label, default=None
            The class to measure the MD from. The default is each sample's predicted class.

        Returns
        -------
        contributions : DataFrame of shape (n_samples, n_selected_features)
            Non-negative values. Each row sums to the sample's MD.
        """
        frame = validate_predict_input(self, X)
        labels = self.predict(frame) if to is None else np.full(len(frame), to)
        codes = pd.Index(self.classes_).get_indexer(labels)
        if (codes < 0).any():
            raise DataError(f'to="{to}" is not one of the class labels: {", ".join(map(str, self.classes_))}.')
        contributions = self.spaces_.compute_contributions(self._transform_features(frame), codes)
        return pd.DataFrame(contributions, index=frame.index, columns=self.selected_)

    def novel(self, X: ArrayLike) -> pd.Series:
        """Flag the samples whose MD from every class exceeds `novelty_threshold_`. They may be a new type of fault.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            As for `predict`.

        Returns
        -------
        is_novel : Series of bool
        """
        return (self.distances(X).min(axis=1) > self.novelty_threshold_).rename("novel")

    def sensor_report(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> FeatureSelectionReport | None:
        """Cross-validate accuracy against the number of features. This estimator is not modified.

        Parameters
        ----------
        X, y, groups
            As for `fit`.

        Returns
        -------
        report : FeatureSelectionReport or None
            None if there are too few samples to hold any out.
        """
        return SMTSClassifier(self.variant, "fewest", self.ratio, self.random_state).fit(X, y, groups).sensors_

    @property
    def _selects_fewest(self) -> bool:
        # `select` may be an array, for which == is elementwise.
        return isinstance(self.select, str) and self.select == "fewest"

    def _restrict_to_listed_features(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that `select` names, or the whole frame if it names none."""
        if isinstance(self.select, bool | np.bool_) or self._selects_fewest:
            return frame
        names = [self.select] if isinstance(self.select, str) else list(self.select)
        require_columns(frame, names)
        return frame[names]

    def _create_variant(self, clustering_count: int = CLUSTERING_COUNT) -> SMTSVariant:
        return ReferenceVariant(self.ratio) if self.variant == "paper" else MixtureVariant(clustering_count)

    def _select_features(
        self, X: FloatArray, y: IntArray, groups: ArrayLike | None, encoder: TableEncoder, scaler: RankScaler, seed: int
    ) -> Calibrator | None:
        """Set `class_gains_`, `sensors_` and `selected_`. Return the cross-validated calibrator, if there is one."""
        variant = self._create_variant(SELECTION_CLUSTERING_COUNT)
        max_rows = MAX_MIXTURE_SELECTION_ROWS if self.variant == "mixture" else MAX_ROWS
        indices, sample_weight = downsample_large_classes(y, max_rows, seed)
        ranking, gains = variant.rank_features(scaler.transform(X[indices]), y[indices], sample_weight, seed)
        self.class_gains_ = {encoder.names[index]: gains[:, index] for index in ranking}
        ranked_names = list(self.class_gains_)
        if self.variant == "paper" and self.select is True:
            self.selected_ = [name for name in ranked_names if self.class_gains_[name].sum() > 0] or ranked_names
            return None

        group_labels = None if groups is None else np.asarray(groups)[indices]
        data = CrossValidationData.from_samples(X[indices], y[indices], sample_weight, group_labels, FOLD_COUNT, seed)
        if not data.is_validated.any():
            return None
        self.sensors_, calibrators = evaluate_feature_counts(variant, data, encoder.category_counts, ranked_names, seed)
        min_count = len(self.sensors_.smallest if self._selects_fewest else self.sensors_.best_features)
        # A class that is too small to be validated has no effect on the report, so its best feature is always kept.
        for code in np.setdiff1d(data.y, data.y[data.is_validated]):
            min_count = max(min_count, int(gains[code, ranking].argmax()) + 1)
        feature_count = min((count for count in calibrators if count >= min_count), default=max(calibrators))
        self.selected_ = ranked_names[:feature_count]
        return calibrators[feature_count]

    def _fit_spaces(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, calibrator: Calibrator | None, seed: int
    ) -> None:
        """Fit the spaces. If `calibrator` is None, fit one on leave-one-out scores."""
        variant = self._create_variant()
        if self.variant == "paper":
            statistics = ClassStatistics(X, y)
            self.spaces_, is_collinear = statistics.build_spaces()
            membership = y[:, None] == self.spaces_.class_codes
            self._record_degenerate_classes(statistics, is_collinear)
        else:
            self.spaces_, membership = variant.fit_spaces(X, y, sample_weight, seed)
        if calibrator is None:
            indices, downsampling_weight = downsample_large_classes(y, MAX_CALIBRATION_ROWS, seed)
            distances = self.spaces_.compute_leave_one_out_distances(X[indices], membership[indices])
            scores = self.spaces_.compute_scores(distances)
            calibration_weight = sample_weight[indices] * downsampling_weight
            calibrator = Calibrator.fit(scores, y[indices], calibration_weight, variant.fits_calibration_bias)
        self.calibrator_ = calibrator

    def _record_degenerate_classes(self, statistics: ClassStatistics, is_collinear: BoolArray) -> None:
        """Set `small_classes_` and `collinear_`. `is_collinear` has shape (n_classes, n_selected_features)."""
        self.small_classes_ = self.classes_[statistics.uses_pooled_covariance].tolist()
        self.collinear_ = {
            label: list(compress(self.selected_, mask))
            for label, mask in zip(self.classes_.tolist(), is_collinear, strict=True)
        }

    def _transform_features(self, frame: pd.DataFrame) -> FloatArray:
        return self.scaler_.transform(self.encoder_.encode_complete(frame))

    def _convert_to_probabilities(self, distances: FloatArray) -> FloatArray:
        return self.calibrator_.predict_proba(self.spaces_.compute_scores(distances))

    def _map_distances(self, frame: pd.DataFrame, function: Callable[[FloatArray], NDArray[Any]]) -> NDArray[Any]:
        """Apply `function` to the MDs from all spaces, in batches of rows to bound memory use."""
        # An empty frame is processed as one empty batch, which gives the result its shape.
        batches = gen_batches(max(len(frame), 1), PREDICTION_BATCH_SIZE)
        results = []
        for scaled in (self._transform_features(frame.iloc[batch]) for batch in batches):
            block_count = 1 + len(scaled) * len(self.spaces_.centers) // BLOCK_DISTANCE_COUNT
            results += [function(self.spaces_.compute_distances(X)) for X in np.array_split(scaled, block_count)]
        return np.concatenate(results)
