"""Input validation for the classifiers. DataFrame columns are matched by name, and array columns by position."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from mfg_ops.errors import DataError
from mfg_ops.preprocessing import IntArray, TableEncoder, normalize_label, to_frame


def validate_fit_input(
    estimator: BaseEstimator, X: ArrayLike, y: ArrayLike
) -> tuple[pd.DataFrame, NDArray[Any], IntArray]:
    """Validate training data, and record its columns on `estimator`.

    Returns the features as a DataFrame, the sorted class labels, and the class code of each sample.
    """
    features, labels = validate_data(
        estimator, X, y, skip_check_array=isinstance(X, pd.DataFrame), ensure_all_finite=False
    )
    if isinstance(labels, pd.Series) and labels.hasnans:
        raise DataError(f"y has {labels.isna().sum()} missing labels. Remove those rows.")
    check_consistent_length(features, labels)
    if not len(features):
        raise DataError("X has 0 rows; training requires at least one.")
    codes, classes = pd.factorize(column_or_1d(np.asarray(labels), warn=True), sort=True, use_na_sentinel=False)
    # Checking the distinct labels is faster than checking y. They are repeated because scikit-learn warns if most
    # labels are unique.
    check_classification_targets(classes[:1] if classes.dtype == object else np.repeat(classes, 3))
    frame = to_frame(features)
    estimator.columns_ = frame.columns.tolist()
    return frame, classes, codes


def validate_predict_input(estimator: BaseEstimator, X: ArrayLike) -> pd.DataFrame:
    """Return `X` as a DataFrame with the training column names.

    A DataFrame needs only the columns that the model uses. An array needs all training columns, in their order, and so
    does a DataFrame with names if the training data had none.
    """
    check_is_fitted(estimator)
    if isinstance(X, pd.DataFrame):
        frame = to_frame(X)
        if frame.columns.inferred_type == "string" and estimator.columns_ == list(range(frame.shape[1])):
            return frame.set_axis(estimator.columns_, axis=1)
        return frame
    array = validate_data(estimator, X, reset=False, ensure_all_finite=False)
    return to_frame(array).set_axis(estimator.columns_, axis=1)


def fit_feature_encoder(frame: pd.DataFrame) -> TableEncoder:
    """Fit an encoder on `frame`, and raise `DataError` if no column is usable as a feature."""
    encoder = TableEncoder.from_frame(frame)
    if not encoder.columns:
        raise DataError(f"None of the {frame.shape[1]} columns of X is numeric or categorical. Add a feature column.")
    return encoder


def resolve_positive_code(classes: NDArray[Any], y: IntArray, positive: object) -> int | None:
    """Return the code of the class whose F1 is optimized: `positive`, or by default the minority class.

    With more than two classes the result is None, which selects macro F1.
    """
    labels = [normalize_label(label) for label in classes]
    if len(labels) < 2:
        raise DataError(f'y contains only one class, "{classes[0]}"; classification requires at least two.')
    if positive is not None and normalize_label(positive) not in labels:
        raise DataError(f'positive="{positive}" is not one of the class labels: {", ".join(labels)}.')
    if len(labels) > 2:
        return None
    if positive is None:
        return int(np.bincount(y).argmin())
    return labels.index(normalize_label(positive))
