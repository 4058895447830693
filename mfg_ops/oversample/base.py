"""The base class of the samplers, which implements imbalanced-learn's interface.

It does not subclass `imblearn.base.BaseSampler`, which converts frames to numeric arrays and rejects missing values.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_consistent_length, validate_data

from mfg_ops.errors import DataError
from mfg_ops.impute import GaussianImputer
from mfg_ops.oversample.synthesis import generate_samples
from mfg_ops.oversample.synthetic import count_samples_to_generate
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import IntArray, to_frame

REAL_ORIGIN = "real"


class BaseSampler(OneToOneFeatureMixin, BaseEstimator, ABC):
    """Oversamples each class to exactly `round(ratio * majority_count)` samples, unless it already has that many."""

    ratio: float
    random_state: int | None

    @abstractmethod
    def _get_sampler_spec(self) -> tuple[str, dict[str, int]]:
        """Validate the subclass's parameters, and return the sampler name and the options for `generate_samples`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Validate the input and compute `sampling_strategy_`, without generating samples.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. Missing values and string columns are allowed.
        y : array-like of shape (n_samples,), (n_samples, 1) or (n_samples, n_classes)
            The class labels, or their one-hot encoding.

        Returns
        -------
        self : BaseSampler
            The fitted sampler.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `y` has missing labels, fewer than two classes or continuous values.
        """
        self._get_sampler_spec()
        self._fit_input(X, y)
        return self

    @limit_blas_threads
    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the real samples, unchanged and in order, followed by the synthetic samples.

        Each synthetic value is within its column's observed range and resolution. Synthetic samples have missing
        values only in empty, datetime and free-text columns.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. Missing values and string columns are allowed.
        y : array-like of shape (n_samples,), (n_samples, 1) or (n_samples, n_classes)
            The class labels, or their one-hot encoding.

        Returns
        -------
        X_resampled : DataFrame, ndarray or list of shape (n_resampled, n_features)
            The features, in the container type of `X`. A frame has a new RangeIndex.
        y_resampled : Series, DataFrame, ndarray or list of length n_resampled
            The labels, in the container type and the encoding of `y`.

        Raises
        ------
        ValueError
            If a parameter is invalid, or `y` has missing labels, fewer than two classes or continuous values.
        """
        sampler_name, options = self._get_sampler_spec()
        frame, class_indices, classes = self._fit_input(X, y)
        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        imputer = GaussianImputer(random_state=seed).fit(frame)
        dataset = (imputer.build_design_matrix(frame), class_indices)
        synthetic = generate_samples([sampler_name], [dataset], seed, self.ratio, **options)[sampler_name, 0]
        self.origins_ = np.concatenate([np.full(len(frame), REAL_ORIGIN, dtype=object), synthetic.origins])
        self.fallbacks_ = synthetic.format_fallbacks(classes)

        synthetic_frame = imputer.decode_design_matrix(synthetic.X)
        synthetic_frame = synthetic_frame.astype(frame.dtypes[synthetic_frame.columns].to_dict())
        resampled_frame = pd.concat([frame, synthetic_frame], ignore_index=True)
        # Each synthetic label is copied from the first real sample of its class, which preserves the encoding of y.
        _, first_sample_indices = np.unique(class_indices, return_index=True)
        label_indices = np.concatenate([np.arange(len(frame)), first_sample_indices[synthetic.y]])
        return _convert_like(resampled_frame, X), _take_labels(y, label_indices)

    def __sklearn_tags__(self) -> Tags:
        from imblearn.over_sampling import SMOTE

        tags = get_tags(SMOTE())  # imbalanced-learn's tag classes are private.
        tags.input_tags.sparse = False
        tags.input_tags.string = True
        tags.input_tags.allow_nan = True
        return tags

    def _fit_input(self, X: Any, y: Any) -> tuple[pd.DataFrame, IntArray, pd.Index]:
        """Set the attributes that describe the input, and return its frame, class indices and sorted classes."""
        if not (isinstance(self.ratio, Real) and 0 < self.ratio <= 1):
            raise ValueError(f"ratio must be a number in (0, 1]; got {self.ratio!r}.")
        check_consistent_length(X, y)
        class_indices, classes = _encode_labels(y)
        if isinstance(X, pd.DataFrame):
            frame = to_frame(X)
            # scikit-learn rejects column names of mixed types.
            validate_data(self, frame.rename(columns=str), skip_check_array=True)
        else:
            frame = to_frame(validate_data(self, X, dtype=None, ensure_all_finite=False))
        sample_counts = count_samples_to_generate(class_indices, self.ratio).tolist()
        self.sampling_strategy_ = {label: count for label, count in zip(classes, sample_counts, strict=True) if count}
        return frame, class_indices, classes


def require_choice(parameter_name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value`, or raise ValueError if it is not one of `choices`."""
    if value not in choices:
        raise ValueError(f"{parameter_name} must be one of {list(choices)}; got {value!r}.")
    return str(value)


def require_positive_integer(parameter_name: str, value: Any) -> int:
    """Return `value`, or raise ValueError if it is not a positive integer."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{parameter_name} must be a positive integer; got {value!r}.")
    return int(value)


def _encode_labels(y: Any) -> tuple[IntArray, pd.Index]:
    """Validate `y`, and return each sample's class index and the sorted classes."""
    from imblearn.utils import check_target_type

    labels = pd.Series(check_target_type(y) if np.ndim(y) > 1 else y)
    if labels.hasnans:
        raise DataError(f"y has {labels.isna().sum()} missing labels. Remove those samples.")
    if pd.api.types.is_float_dtype(labels) and (labels % 1).any():
        raise DataError("Unknown label type: y is continuous. Pass class labels as integers or strings.")
    class_indices, classes = pd.factorize(labels, sort=True)
    if len(classes) < 2:
        raise DataError(f"y must have at least 2 classes; got {classes.tolist()}.")
    return class_indices, classes


def _convert_like(frame: pd.DataFrame, X: Any) -> Any:
    """Convert `frame` to the container type of `X`."""
    if isinstance(X, pd.DataFrame):
        return frame
    if isinstance(X, list):
        return frame.to_numpy().tolist()
    return frame.to_numpy()


def _take_labels(y: Any, indices: IntArray) -> Any:
    """Return the rows of `y` at `indices`, in the container type of `y`."""
    if isinstance(y, pd.Series | pd.DataFrame):
        return y.iloc[indices].reset_index(drop=True)
    if isinstance(y, list):
        return [y[index] for index in indices]
    return np.asarray(y)[indices]
