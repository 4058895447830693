"""The predictions and the properties of a fitted defect classifier."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import gen_batches

from mfg_ops.classify.calibration import Calibrator
from mfg_ops.classify.decision_rule import DecisionRule
from mfg_ops.classify.ensemble import EnsembleMember, predict_ensemble_proba
from mfg_ops.classify.importance import compute_permutation_importances
from mfg_ops.classify.learners import SMTSLearner
from mfg_ops.classify.pipeline import FittedPipeline
from mfg_ops.classify.reasons import explain_classes
from mfg_ops.classify.smts import SMTSClassifier
from mfg_ops.classify.validation import validate_predict_input
from mfg_ops.enums import PredictionStatus
from mfg_ops.evaluation.attribution import Reason
from mfg_ops.impute import GaussianImputer
from mfg_ops.parallel import limit_blas_threads, map_in_threads
from mfg_ops.preprocessing import FloatArray, InputDomain, IntArray, ObjectArray, Sentinels, mask_sentinels

PREDICTION_BATCH_SIZE = 10_000


class EnsemblePredictionMixin:
    """The methods of `DefectClassifier` that only read its fitted attributes."""

    missing: Sentinels
    classes_: NDArray[Any]
    columns_: list[Hashable]
    positive_code_: int | None
    imputer_: GaussianImputer
    input_domain_: InputDomain
    ensemble_members_: list[EnsembleMember[FittedPipeline]]
    calibrator_: Calibrator
    decision_rule_: DecisionRule
    _default_code: int | None

    @property
    def pipeline_names_(self) -> list[str]:
        """The names of the selected pipelines, such as `lightgbm+smote`."""
        return [member.pipeline.spec.name for member in self.ensemble_members_]

    @property
    def method_(self) -> str:
        """The method of the selected pipeline, or `"blend"` for an ensemble."""
        return self.ensemble_members_[0].pipeline.spec.method if len(self.ensemble_members_) == 1 else "blend"

    @property
    def smts_(self) -> SMTSClassifier | None:
        """The fitted S-MTS classifier if it is the only selected pipeline, and otherwise None."""
        learner = self.ensemble_members_[0].pipeline.learner
        if len(self.ensemble_members_) == 1 and isinstance(learner, SMTSLearner):
            return learner.classifier
        return None

    @property
    def positive_class_(self) -> Any:
        """The label of the positive class. None for more than two classes."""
        return None if self.positive_code_ is None else self.classes_[self.positive_code_]

    @property
    def default_class_(self) -> Any:
        """The label of a row that is not flagged: the other one of two classes, and the largest of more."""
        if self._default_code is None:
            # An old archive does not record the class sizes. A row of missing values is imputed as the typical row.
            return self.predict(pd.DataFrame(np.nan, index=[0], columns=self.columns_))[0]
        return self.classes_[self._default_code]

    @property
    def threshold_(self) -> float | None:
        """The probability above which the positive class is predicted. None for more than two classes."""
        return None if self.positive_code_ is None else self.decision_rule_.get_threshold(self.positive_code_)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict class labels with the tuned decision rule.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. DataFrame columns are matched by name.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.predict_from_proba(self.predict_proba(X))

    @limit_blas_threads
    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Predict calibrated class probabilities.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features. DataFrame columns are matched by name.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of `classes_`.
        """
        frame = validate_predict_input(self, X)
        if not len(frame):
            return np.zeros((0, len(self.classes_)))

        def predict_batch(batch: slice) -> FloatArray:
            return self._predict_design_proba(self.imputer_.build_design_matrix(frame.iloc[batch]))

        return np.concatenate(map_in_threads(predict_batch, gen_batches(len(frame), PREDICTION_BATCH_SIZE)))

    def predict_from_proba(self, probabilities: FloatArray) -> NDArray[Any]:
        """Apply the tuned decision rule to probabilities that are already computed.

        Parameters
        ----------
        probabilities : ndarray of shape (n_samples, n_classes)
            The output of `predict_proba`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.classes_[self.decision_rule_.predict(probabilities)]

    def predict_status(self, X: ArrayLike) -> ObjectArray:
        """Check whether the model supports each row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The features.

        Returns
        -------
        statuses : ndarray of shape (n_samples,)
            "ok", "insufficient_data" or "out_of_range".
        """
        frame = validate_predict_input(self, X)
        return self.input_domain_.compute_statuses(mask_sentinels(frame, self.missing))

    def predict_frame(self, X: pd.DataFrame) -> pd.DataFrame:
        """Predict labels and probabilities as one table, and abstain on the rows that the model does not support.

        Parameters
        ----------
        X : DataFrame
            The features.

        Returns
        -------
        predictions : DataFrame
            With the index of `X` and the columns `prediction`, `probability` (of the predicted class),
            `probability_<class>` for each class, and `status`. The others are null unless `status` is "ok".
        """
        probabilities = self.predict_proba(X)
        return self._build_prediction_frame(X, probabilities, self.decision_rule_.predict(probabilities))

    @limit_blas_threads
    def compute_reasons(self, X: ArrayLike, labels: ArrayLike) -> list[list[Reason]]:
        """Find the three columns that speak most for each row's class, compared with a typical good row.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to explain, such as the flagged ones.
        labels : array-like of shape (n_samples,)
            The class to explain in each row, such as the result of `predict`.

        Returns
        -------
        reasons : list of list of dict
            For each row, up to three dicts of `feature`, `value`, `expected`, `contribution` and `imputed`, largest
            contribution first. It is in log odds against `default_class_`, so a row of that class has no reasons.
        """
        frame = validate_predict_input(self, X)
        classes = pd.Index(self.classes_, dtype=object)
        codes = classes.get_indexer(pd.Index(np.asarray(labels, dtype=object), dtype=object))
        if len(codes) != len(frame) or (codes < 0).any():
            raise ValueError(f"labels must have one of the classes {classes.tolist()} for each row of X.")
        if not len(frame):
            return []
        default_code = classes.tolist().index(self.default_class_)
        return explain_classes(
            self._predict_design_proba, self.imputer_, self.decision_rule_, default_code, frame, codes
        )

    @limit_blas_threads
    def importances(self, X: ArrayLike) -> pd.Series:
        """Compute permutation importances: the absolute change of the probabilities when one column is shuffled.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The samples to evaluate. A large table is subsampled at regular intervals.

        Returns
        -------
        importances : Series
            Indexed by column name, normalized to sum to 1, in descending order.
        """
        design = self.imputer_.build_design_matrix(validate_predict_input(self, X))
        return compute_permutation_importances(self._predict_design_proba, design, self.imputer_.encoder_)

    def _predict_design_proba(self, design: FloatArray) -> FloatArray:
        """Return the calibrated probabilities for an encoded and imputed matrix."""
        scores = [member.pipeline.decision_function(design) for member in self.ensemble_members_]
        return predict_ensemble_proba(self.ensemble_members_, scores, self.calibrator_)

    def _build_prediction_frame(self, X: pd.DataFrame, probabilities: FloatArray, codes: IntArray) -> pd.DataFrame:
        statuses = self.predict_status(X)
        has_abstained = statuses != PredictionStatus.OK
        labels = self.classes_[codes]
        if has_abstained.any():
            # The object data type keeps integer and Boolean labels as they are.
            labels = np.where(has_abstained, np.array(None), labels.astype(object))
            probabilities = np.where(has_abstained[:, None], np.nan, probabilities)
        columns = {"prediction": labels, "probability": probabilities[np.arange(len(X)), codes]}
        columns |= {
            f"probability_{label}": values for label, values in zip(self.classes_, probabilities.T, strict=True)
        }
        return pd.DataFrame(columns | {"status": statuses}, index=X.index)
