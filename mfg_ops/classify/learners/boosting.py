"""Gradient-boosted trees with LightGBM."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from mfg_ops.classify.learners.base import TrainingData, add_reference_class
from mfg_ops.classify.learners.bitset_scorer import BitsetScorer
from mfg_ops.parallel import get_cpu_count
from mfg_ops.preprocessing import FloatArray, Forest, IntArray

if TYPE_CHECKING:
    from lightgbm import Booster

LARGE_TABLE_ROWS = 30_000
LARGE_TABLE_LEAF_FACTOR = 4
MIN_TREE_FEATURES = 6
MAX_TREE_FEATURES = 60
MIN_BITSET_ROWS = 3_000  # For fewer rows, building a BitsetScorer takes longer than it saves.
MIN_MULTITHREADED_CELLS = 500_000  # For smaller inputs, LightGBM is faster on one thread.


class LightGBMLearner:
    """A LightGBM classifier, stored in LightGBM's text format. `random_splits` enables its `extra_trees` mode."""

    def __init__(
        self, round_count: int = 120, learning_rate: float = 0.1, leaf_count: int = 12, random_splits: bool = False
    ) -> None:
        self.round_count = round_count
        self.learning_rate = learning_rate
        self.leaf_count = leaf_count
        self.random_splits = random_splits

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        row_count = class_counts.sum()
        tree_feature_count = _get_tree_feature_count(feature_count)
        tree_count = self.round_count * _get_output_count(len(class_counts))
        split_seconds = self.leaf_count * tree_feature_count * (3e-7 if self.random_splits else 8e-7)
        tree_seconds = 1e-4 + split_seconds + row_count * (4e-8 + 2.5e-9 * tree_feature_count)
        return float(1.5e-7 * row_count * feature_count + tree_count * tree_seconds)

    def fit(self, data: TrainingData) -> Self:
        import lightgbm

        row_count, feature_count = data.X.shape
        leaf_factor = LARGE_TABLE_LEAF_FACTOR if row_count > LARGE_TABLE_ROWS else 1
        parameters = {
            "objective": "multiclass" if data.class_count > 2 else "binary",
            "num_class": _get_output_count(data.class_count),
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaf_count * leaf_factor,
            "min_data_in_leaf": int(np.clip(row_count // 20, 1, 8 + feature_count // 30)),
            "lambda_l2": 1,
            "feature_fraction": _get_tree_feature_count(feature_count) / feature_count,
            "extra_trees": self.random_splits,
            "max_bin": int(np.clip(row_count // 16, 63, 255)),
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": _get_thread_count(data.X),
            "seed": data.seed,
            "verbosity": -1,
        }
        dataset = lightgbm.Dataset(data.X, data.y, weight=data.sample_weight)
        self._booster = lightgbm.train(parameters, dataset, self.round_count, keep_training_booster=True)
        self.model_string = self._booster.model_to_string()
        vars(self).pop("_bitset_scorer", None)  # The cached scorer belongs to an earlier fit.
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        output_count = self._booster.num_model_per_iteration()
        if len(X) >= MIN_BITSET_ROWS:
            scores = self._bitset_scorer.sum_leaf_values(X, output_count)
        else:
            raw_scores = self._booster.predict(X, raw_score=True, num_threads=_get_thread_count(X))
            scores = np.asarray(raw_scores).reshape(len(X), output_count)
        return add_reference_class(scores)

    def get_feature_importances(self) -> FloatArray:
        """Return each feature's fraction of the total split gain."""
        gains = self._booster.feature_importance("gain")
        return gains / (gains.sum() or 1)

    @cached_property
    def _booster(self) -> Booster:
        """The booster of a learner that was loaded from an archive. `fit` sets this attribute directly."""
        import lightgbm

        return lightgbm.Booster(model_str=self.model_string)

    @cached_property
    def _bitset_scorer(self) -> BitsetScorer:
        return BitsetScorer.from_forest(parse_model_string(self.model_string))


def parse_model_string(model_string: str) -> Forest:
    """Convert LightGBM's text format to a forest with float64 thresholds. Each tree's splits precede its leaves."""
    roots = []
    nodes: list[tuple[float, ...]] = []  # feature, threshold, left child, right child, value
    for block in model_string.partition("end of trees")[0].split("\nTree=")[1:]:
        tree = {key: values.split() for key, _, values in (line.partition("=") for line in block.splitlines())}
        root = len(nodes)
        roots.append(root)
        first_leaf = root + len(tree["split_feature"])
        splits = zip(tree["split_feature"], tree["threshold"], tree["left_child"], tree["right_child"], strict=True)
        for feature, threshold, *children in splits:
            # LightGBM encodes leaf i as the child ~i.
            child_nodes = (root + child if child >= 0 else first_leaf + ~child for child in map(int, children))
            nodes.append((int(feature), float(threshold), *child_nodes, 0))
        nodes += [(0, 0, node, node, float(value)) for node, value in enumerate(tree["leaf_value"], first_leaf)]
    table = np.array(nodes, dtype=float)
    return Forest(np.array(roots), table[:, 0].astype(int), table[:, 1], table[:, 2:4].astype(int), table[:, 4:])


def _get_output_count(class_count: int) -> int:
    """Return the number of trees in each boosting round."""
    return class_count if class_count > 2 else 1


def _get_tree_feature_count(feature_count: int) -> float:
    """Return the number of features that each tree may use: half of them, within fixed limits."""
    return min(max(feature_count / 2, MIN_TREE_FEATURES), feature_count, MAX_TREE_FEATURES)


def _get_thread_count(X: FloatArray) -> int:
    return get_cpu_count() if X.size > MIN_MULTITHREADED_CELLS else 1
