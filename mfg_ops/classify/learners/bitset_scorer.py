"""Batch prediction for tree ensembles with one bit per row, so that one operation applies a split to 64 rows.

Each leaf has a bitset of rows. All rows start in the bitset of a tree's leftmost leaf. In order of depth, each split
moves the rows that exceed its threshold to the leftmost leaf of its right subtree. The bitsets are then converted to a
leaf index for each row. The cost grows with the number of leaves, not with the depth, so it suits small trees.

`benchmarks/contest.py scoring` measures the speedup.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from mfg_ops.preprocessing import FloatArray, Forest, IntArray

type Bitsets = NDArray[np.uint64]  # The last axis holds the words of one bitset.

WORD_BITS = 64
BATCH_WORDS = 160  # the length of a bitset
MAX_BLOCK_WORDS = 2**18  # in the bitsets of all leaves of a block; sized to fit the CPU cache


class SplitLevel(NamedTuple):
    """The splits at one depth of a block's trees. A bitset index is leaf index * tree count + tree index."""

    source_indices: IntArray
    target_indices: IntArray
    condition_indices: IntArray


class TreeBlock(NamedTuple):
    """Consecutive trees that are evaluated together. `leaf_values` has shape (n_trees, n_leaves)."""

    levels: list[SplitLevel]
    leaf_values: FloatArray


@dataclass(frozen=True)
class BitsetScorer:
    """The trees of a forest with one output, in blocks.

    `thresholds` holds the sorted, distinct thresholds of each feature. The conditions `value > threshold` are numbered
    in that order, with one unused index before those of each feature.
    """

    thresholds: dict[int, FloatArray]
    blocks: list[TreeBlock]

    @classmethod
    def from_forest(cls, forest: Forest) -> Self:
        node_count = len(forest.feature)
        is_split = forest.children[:, 0] != np.arange(node_count)
        thresholds = {}
        condition_indices = np.zeros(node_count, dtype=np.intp)
        condition_count = 0
        for feature in np.unique(forest.feature[is_split]).tolist():
            node_mask = is_split & (forest.feature == feature)
            thresholds[feature], threshold_indices = np.unique(forest.threshold[node_mask], return_inverse=True)
            condition_indices[node_mask] = condition_count + 1 + threshold_indices
            condition_count += 1 + len(thresholds[feature])

        leaf_count = int(np.diff(forest.roots, append=node_count).max() + 1) // 2
        block_size = max(MAX_BLOCK_WORDS // (BATCH_WORDS * leaf_count), 1)
        split_ranks = np.cumsum(is_split) - is_split
        blocks = [
            _build_block(forest, forest.roots[trees], leaf_count, split_ranks, condition_indices)
            for trees in gen_batches(len(forest.roots), block_size)
        ]
        return cls(thresholds, blocks)

    def sum_leaf_values(self, X: FloatArray, output_count: int) -> FloatArray:
        """Return the sums of the trees' predictions, of shape (n_rows, output_count). `X` must not contain NaN.

        Tree `i` contributes to output `i % output_count`.
        """
        sums = np.zeros((output_count, len(X)))
        for batch in gen_batches(len(X), BATCH_WORDS * WORD_BITS):
            output_sums = list(sums[:, batch])
            for tree_index, predictions in enumerate(self._iter_tree_predictions(X[batch])):
                output_sums[tree_index % output_count] += predictions
        return sums.T

    def _iter_tree_predictions(self, X: FloatArray) -> Iterator[FloatArray]:
        conditions = self._evaluate_conditions(X)
        for levels, leaf_values in self.blocks:
            tree_count, leaf_count = leaf_values.shape
            bitsets = np.zeros((leaf_count * tree_count, conditions.shape[1]), dtype=np.uint64)
            bitsets[:tree_count] = np.iinfo(np.uint64).max
            for source_indices, target_indices, condition_indices in levels:
                source_rows = bitsets.take(source_indices, axis=0)
                moved_rows = conditions.take(condition_indices, axis=0)
                moved_rows &= source_rows
                source_rows ^= moved_rows
                bitsets[source_indices] = source_rows
                bitsets[target_indices] = moved_rows
            leaf_indices = _decode_leaf_indices(bitsets.reshape(leaf_count, tree_count, -1), len(X))
            for values, indices in zip(leaf_values, leaf_indices, strict=True):
                yield values.take(indices, mode="wrap")

    def _evaluate_conditions(self, X: FloatArray) -> Bitsets:
        """Return the bitset of the rows that satisfy each condition."""
        word_count = -(-len(X) // WORD_BITS)
        word_indices, bit_indices = np.divmod(np.arange(len(X)), WORD_BITS)
        row_bits = np.uint64(1) << bit_indices.astype(np.uint64)
        condition_count = sum(1 + len(thresholds) for thresholds in self.thresholds.values())
        conditions = np.zeros((condition_count, word_count), dtype=np.uint64)
        start = 0
        for feature, thresholds in self.thresholds.items():
            bitsets = conditions[start : start + 1 + len(thresholds)]
            start += len(bitsets)
            values = np.ascontiguousarray(X[:, feature])
            order = values.argsort()  # Sorting and then searching is faster than searching in random order.
            exceeded_counts = np.searchsorted(thresholds, values.take(order))
            # Each row is entered at the largest threshold that it exceeds, and then copied to the smaller ones.
            np.add.at(bitsets.ravel(), exceeded_counts * word_count + word_indices.take(order), row_bits.take(order))
            np.bitwise_or.accumulate(bitsets[::-1], out=bitsets[::-1])
        return conditions


def _build_block(
    forest: Forest, roots: IntArray, leaf_count: int, split_ranks: IntArray, condition_indices: IntArray
) -> TreeBlock:
    """Traverse the trees at `roots` by level. The target of a tree's i-th split is the leaf with the index i + 1."""
    tree_count = len(roots)
    leaf_values = np.zeros((tree_count, leaf_count))
    levels: list[SplitLevel] = []
    nodes = roots
    tree_indices = np.arange(tree_count)
    leaf_indices = np.zeros(tree_count, dtype=np.intp)
    while True:
        is_leaf = forest.children[nodes, 0] == nodes
        leaf_values[tree_indices[is_leaf], leaf_indices[is_leaf]] = forest.value[nodes[is_leaf], 0]
        if is_leaf.all():
            return TreeBlock(levels, leaf_values)
        nodes, tree_indices, leaf_indices = nodes[~is_leaf], tree_indices[~is_leaf], leaf_indices[~is_leaf]
        child_leaf_indices = np.array([leaf_indices, 1 + split_ranks[nodes] - split_ranks[roots[tree_indices]]])
        source_indices, target_indices = child_leaf_indices * tree_count + tree_indices
        levels.append(SplitLevel(source_indices, target_indices, condition_indices[nodes]))
        nodes = forest.children[nodes].T.ravel()
        tree_indices = np.tile(tree_indices, 2)
        leaf_indices = child_leaf_indices.ravel()


def _decode_leaf_indices(bitsets: Bitsets, row_count: int) -> IntArray:
    """Convert bitsets of shape (n_leaves, n_trees, n_words) to leaf indices of shape (n_trees, row_count).

    The highest bit of an index is set for the rows in the upper half of the leaves. That half is then merged into the
    lower half, which modifies `bitsets`, to find the next bit.
    """
    leaf_count, tree_count, _ = bitsets.shape
    leaf_indices = np.zeros((tree_count, row_count), dtype=np.min_scalar_type(leaf_count))
    for bit_index in reversed(range((leaf_count - 1).bit_length())):
        upper_half = bitsets[2**bit_index : 2 ** (bit_index + 1)]
        words = np.bitwise_or.reduce(upper_half).astype("<u8", copy=False)
        leaf_indices += leaf_indices
        leaf_indices += np.unpackbits(words.view(np.uint8), axis=1, count=row_count, bitorder="little")
        bitsets[: len(upper_half)] |= upper_half
    return leaf_indices
