"""Tree ensembles that scikit-learn fits and that are stored as plain arrays, independent of its version."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mfg_ops.parallel import get_cpu_count, map_in_threads
from mfg_ops.preprocessing.arrays import BoolArray, FloatArray, IntArray

MAX_BATCH_ROWS = 2_500
MAX_BATCH_VALUES = 2**21  # rows x trees x outputs
TRAVERSAL_BATCH_SIZE = 50_000  # The (row, tree) pairs that are traversed together, so that they fit in the CPU cache.
# Removing finished traversals costs more than descending one level, so it is done only at this interval.
LEVELS_PER_COMPACTION = 4
LEVELS_BEFORE_FIRST_COMPACTION = 8
MIN_TREE_WEIGHT = 1e-9  # A row for which every tree is masked gets the mean of all trees.


@dataclass(frozen=True)
class Forest:
    """A tree ensemble whose nodes share one index. Both children of a leaf are the leaf itself."""

    roots: IntArray  # (n_trees,)
    feature: IntArray  # (n_nodes,)
    threshold: FloatArray  # (n_nodes,)
    children: IntArray  # (n_nodes, 2): the left and the right child
    value: FloatArray  # (n_nodes, n_outputs)

    @classmethod
    def fit(
        cls,
        X: FloatArray,
        y: NDArray[Any],
        sample_weights: NDArray[Any],
        seed: Any,
        max_features_cycle: Sequence[Any],
        **tree_options: Any,
    ) -> Self:
        """Fit one tree for each row of `sample_weights`, which has shape (n_trees, n_rows).

        If `y` has shape (n_rows, n_outputs), the trees are regressors. If it has shape (n_rows,), it holds class
        indices and the outputs are class probabilities. Successive trees cycle through `max_features_cycle` for their
        `max_features`. `tree_options` are passed to scikit-learn's tree constructor.
        """
        # scikit-learn is slow to import, and commands such as `load` import this package without fitting a model.
        from sklearn import config_context
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        X = np.asfortranarray(X, dtype=np.float32)
        y = np.ascontiguousarray(y)
        tree_class = DecisionTreeRegressor if y.ndim > 1 else DecisionTreeClassifier
        tree_count = len(sample_weights)
        tree_seeds = np.random.default_rng(seed).integers(2**31, size=tree_count)

        def fit_tree(tree_index: int, random_state: np.random.RandomState) -> Any:
            random_state.seed(tree_seeds[tree_index])
            max_features = max_features_cycle[tree_index % len(max_features_cycle)]
            estimator = tree_class(random_state=random_state, max_features=max_features, **tree_options)
            return estimator.fit(X, y, sample_weight=sample_weights[tree_index].astype(float), check_input=False).tree_

        def fit_batch(tree_indices: IntArray) -> list[Any]:
            random_state = np.random.RandomState()  # Creating one costs more than fitting a small tree.
            with config_context(assume_finite=True, skip_parameter_validation=True):  # The config is thread-local.
                return [fit_tree(tree_index, random_state) for tree_index in tree_indices]

        batches = np.array_split(np.arange(tree_count), get_cpu_count())
        return cls._from_trees(list(chain.from_iterable(map_in_threads(fit_batch, batches))))

    @classmethod
    def _from_trees(cls, trees: list[Any]) -> Self:
        """Concatenate the node arrays of scikit-learn `Tree` objects."""

        def concatenate_attribute(attribute: str) -> NDArray[Any]:
            return np.concatenate([getattr(tree, attribute) for tree in trees])

        node_counts = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(node_counts) - node_counts
        children = np.column_stack([concatenate_attribute("children_left"), concatenate_attribute("children_right")])
        is_leaf = children[:, 0] < 0
        children += np.repeat(roots, node_counts)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        node_values = concatenate_attribute("value").reshape(len(is_leaf), -1)
        value = np.where(is_leaf[:, None], node_values, 0).astype(np.float32)
        # Rounding a threshold down to float32 sends every float32 input to the same child as before.
        exact_threshold = concatenate_attribute("threshold")
        threshold = exact_threshold.astype(np.float32)
        threshold = np.where(threshold > exact_threshold, np.nextafter(threshold, -np.inf), threshold)
        feature = np.where(is_leaf, 0, concatenate_attribute("feature"))
        return cls(roots.astype(np.int32), feature.astype(np.int32), threshold, children.astype(np.int32), value)

    def predict(self, X: FloatArray) -> FloatArray:
        """Return the mean prediction of the trees, of shape (n_rows, n_outputs)."""
        mean = np.empty((len(X), self.value.shape[1]))
        for batch, predictions in self._iter_tree_predictions(X):
            mean[batch] = predictions.mean(axis=0, dtype=float)
        return mean

    def predict_with_std(self, X: FloatArray, tree_mask: BoolArray | None = None) -> tuple[FloatArray, FloatArray]:
        """Return the mean prediction, of shape (n_rows, n_outputs), and its standard deviation, of shape (n_rows,).

        The variance across trees is summed over the outputs. `tree_mask`, of shape (n_trees, n_rows), selects the
        trees that predict each row, for example those for which the row is out of bag.
        """
        mean = np.empty((len(X), self.value.shape[1]))
        std = np.empty(len(X))
        for batch, predictions in self._iter_tree_predictions(X):
            weights = np.ones(predictions.shape[:2]) if tree_mask is None else tree_mask[:, batch] + MIN_TREE_WEIGHT
            weights /= weights.sum(axis=0)
            mean[batch] = np.einsum("tr,tro->ro", weights, predictions)
            std[batch] = np.sqrt(np.einsum("tr,tro->r", weights, np.square(predictions - mean[batch])))
        return mean, std

    def _iter_tree_predictions(self, X: FloatArray) -> Iterator[tuple[slice, FloatArray]]:
        """Yield each batch of rows and its predictions, of shape (n_trees, n_batch_rows, n_outputs)."""
        X = np.ascontiguousarray(X, dtype=np.float32)
        tree_count = len(self.roots)
        batch_size = int(np.clip(MAX_BATCH_VALUES // (tree_count * self.value.shape[1]), 1, MAX_BATCH_ROWS))
        for start in range(0, len(X), batch_size):
            batch = slice(start, start + batch_size)
            group_size = max(TRAVERSAL_BATCH_SIZE // len(X[batch]), 1)
            root_groups = np.split(self.roots, range(group_size, tree_count, group_size))
            leaves = np.concatenate([self._find_leaves(X[batch], roots) for roots in root_groups])
            yield batch, self.value.take(leaves, axis=0)

    @cached_property
    def _traversal_tables(self) -> tuple[IntArray, FloatArray, IntArray]:
        """The features, thresholds and children by 2 * node + is_right. Indices are intp, which `take` needs."""
        children = 2 * self.children.ravel().astype(np.intp)
        return self.feature.astype(np.intp).repeat(2), self.threshold.repeat(2), children

    def _find_leaves(self, X: FloatArray, roots: IntArray) -> IntArray:
        """Traverse the trees at `roots` for all rows together, and return leaf indices of shape (n_roots, n_rows)."""
        features, thresholds, children = self._traversal_tables
        flat_values = X.ravel()
        positions = np.repeat(2 * roots.astype(np.intp), len(X))
        leaf_positions = np.empty_like(positions)
        active_indices = np.arange(len(positions))
        row_offsets = np.tile(np.arange(len(X)) * X.shape[1], len(roots))
        level_count = LEVELS_BEFORE_FIRST_COMPACTION
        while len(active_indices):
            # All indices are valid. The mode "wrap" is only the fastest bounds check.
            for _ in range(level_count):
                value_indices = features.take(positions, mode="wrap")
                value_indices += row_offsets
                positions += flat_values.take(value_indices, mode="wrap") > thresholds.take(positions, mode="wrap")
                positions = children.take(positions, mode="wrap")
            level_count = LEVELS_PER_COMPACTION
            leaf_positions[active_indices] = positions
            unfinished = np.flatnonzero(children.take(positions, mode="wrap") != positions)
            active_indices = active_indices.take(unfinished)
            positions = positions.take(unfinished)
            row_offsets = row_offsets.take(unfinished)
        return (leaf_positions >> 1).reshape(len(roots), len(X))


def draw_bootstrap_counts(tree_count: int, row_count: int, seed: Any) -> IntArray:
    """Return how often each row occurs in each tree's bootstrap sample, with shape (tree_count, row_count)."""
    rng = np.random.default_rng(seed)
    counts = [np.bincount(rng.integers(row_count, size=row_count), minlength=row_count) for _ in range(tree_count)]
    return np.array(counts, dtype=np.uint8)
