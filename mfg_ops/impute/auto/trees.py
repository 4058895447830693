"""Tree ensembles, for thresholds, step functions and categorical targets."""

import numpy as np
from numpy.typing import NDArray

from mfg_ops.impute.auto.regressor import MIN_STD, ColumnFeatures, Prediction, Seed
from mfg_ops.parallel import get_cpu_count
from mfg_ops.preprocessing import FloatArray, Forest

IN_BAG_FRACTION = 0.7
SPLIT_FEATURE_FRACTION = 0.6
MAX_SPLIT_FEATURES = 8
MAX_BOOSTING_ROUNDS = 150
MIN_RELATIVE_IMPROVEMENT = 1e-3  # The early-stopping threshold, as a fraction of the residual variance.


class ExtraTreesRegressor:
    """Extremely randomized trees, fitted on the first `max_rows` rows."""

    name = "forest"

    def __init__(self, tree_count: int, max_rows: int) -> None:
        self.tree_count = tree_count
        self.max_rows = max_rows

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Fit the trees and return out-of-bag predictions for the validation rows."""
        X = features[: self.max_rows].to_matrix()
        # Every row is in the same number of trees, so every validation row has out-of-bag trees.
        tree_indices = np.tile(np.arange(self.tree_count)[:, None], len(X))
        in_bag_mask = np.random.default_rng(seed).permuted(tree_indices, axis=0) < IN_BAG_FRACTION * self.tree_count
        in_bag_mask[~in_bag_mask.any(axis=1), -1] = True  # A tree needs at least one row.
        max_features = min(int(np.ceil(SPLIT_FEATURE_FRACTION * X.shape[1])), MAX_SPLIT_FEATURES)
        self.forest = Forest.fit(
            X, target[: self.max_rows], in_bag_mask, seed, [max_features], splitter="random", min_samples_split=4
        )
        out_of_bag_mask = ~in_bag_mask[:, : len(validation_features)]
        mean, std = self.forest.predict_with_std(validation_features.to_matrix(), out_of_bag_mask)
        return Prediction(mean, (std + MIN_STD,))

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Predict new rows. The uncertainty feature is the standard deviation over the trees."""
        mean, std = self.forest.predict_with_std(features.to_matrix())
        return Prediction(mean, (std + MIN_STD,))


class LightGBMRegressor:
    """Gradient boosting on the residuals of the linear prediction, for a numeric target."""

    name = "boosting"

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Fit the booster and predict the validation rows, which are held out and used for early stopping."""
        import lightgbm  # Only long tables need it, so the import is deferred.

        residuals = (target - features.linear_prediction)[:, 0]
        parameters = {
            "objective": "l2",
            "learning_rate": 0.2,
            "num_leaves": 63,
            "min_data_in_leaf": 40,
            "max_bin": 63,
            "bin_construct_sample_cnt": 10_000,
            "early_stopping_round": 5,
            "early_stopping_min_delta": MIN_RELATIVE_IMPROVEMENT * residuals.var(),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": get_cpu_count(),
            "seed": 0,
            "verbosity": -1,
        }
        X = _build_boosting_matrix(features)
        validation_count = len(validation_features)
        training_set = lightgbm.Dataset(X[validation_count:], residuals[validation_count:])
        validation_set = training_set.create_valid(X[:validation_count], residuals[:validation_count])
        self.booster = lightgbm.train(parameters, training_set, MAX_BOOSTING_ROUNDS, valid_sets=[validation_set])
        return self.predict(validation_features)

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Return the linear prediction plus the predicted residual."""
        residuals = np.asarray(self.booster.predict(_build_boosting_matrix(features), num_threads=get_cpu_count()))
        return Prediction(features.linear_prediction + residuals[:, None])


def _build_boosting_matrix(features: ColumnFeatures) -> NDArray[np.float32]:
    """Return the completed predictors, the linear prediction and the conditional standard deviation as columns."""
    columns = [features.completed, features.linear_prediction, features.conditional_std[:, None]]
    return np.hstack(columns, dtype=np.float32)
