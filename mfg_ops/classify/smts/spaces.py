"""Mahalanobis spaces and the distances (MD) of samples from them."""

from dataclasses import dataclass

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

BATCH_CELL_COUNT = 2**16  # sized to fit the CPU cache
MIN_BATCH_SIZE = 64
MIN_DETERMINANT_RATIO = 1e-3
MIN_DISTANCE = 1e-12  # avoids log(0)


@dataclass(frozen=True)
class MahalanobisSpaces:
    """Mahalanobis spaces, each fitted on samples of one class. The MD of x is |(x - center) @ whitening_matrix|².

    Attributes
    ----------
    class_codes : ndarray of shape (n_spaces,)
        The class of each space.
    centers : ndarray of shape (n_spaces, n_features)
    whitening_matrices : ndarray of shape (n_spaces, n_features, n_axes)
    sample_counts : ndarray of shape (n_spaces,)
        The number of samples that each space was fitted on.
    leverage_factors : ndarray of shape (n_spaces,)
        The leverage of a training sample on its space, per unit of its MD.
    """

    class_codes: IntArray
    centers: FloatArray
    whitening_matrices: FloatArray
    sample_counts: IntArray
    leverage_factors: FloatArray

    @property
    def _affine_maps(self) -> FloatArray:
        """For each space, the matrix that centers and whitens a sample to which a 1 is appended."""
        offsets = -self.centers[:, None, :] @ self.whitening_matrices
        return np.concatenate([self.whitening_matrices, offsets], axis=1)

    def compute_distances(self, X: FloatArray) -> FloatArray:
        """Return the MDs, with shape (n_samples, n_spaces)."""
        space_count, feature_count, axis_count = self.whitening_matrices.shape
        projection = self._affine_maps.transpose(1, 0, 2).reshape(feature_count + 1, -1)
        batch_size = max(BATCH_CELL_COUNT // projection.shape[1], MIN_BATCH_SIZE)
        distances = np.empty((len(X), space_count))
        augmented = np.ones((min(batch_size, len(X)), feature_count + 1))
        for start in range(0, len(X), batch_size):
            batch = X[start : start + batch_size]
            augmented[: len(batch), :feature_count] = batch
            whitened = (augmented[: len(batch)] @ projection).reshape(len(batch), space_count, axis_count)
            np.einsum("rsa,rsa->rs", whitened, whitened, out=distances[start : start + batch_size])
        return distances

    def apply_leave_one_out(self, distances: FloatArray, space_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Correct the MDs of training samples from their own spaces, with the Sherman-Morrison formula.

        Returns the MDs from spaces fitted without the sample, and the ratios by which omitting the sample reduces
        the determinants of their scatter matrices.
        """
        sample_counts = self.sample_counts[space_indices].clip(min=2)
        determinant_ratios = (1 - self.leverage_factors[space_indices] * distances).clip(min=MIN_DETERMINANT_RATIO)
        return (sample_counts / (sample_counts - 1)) ** 2 * distances / determinant_ratios, determinant_ratios

    def compute_leave_one_out_distances(self, X: FloatArray, membership: BoolArray) -> FloatArray:
        """Return the leave-one-out MDs of training samples. `membership[i, s]` is True if space s contains sample i."""
        distances = self.compute_distances(X)
        _, space_indices = membership.nonzero()
        distances[membership], _ = self.apply_leave_one_out(distances[membership], space_indices)
        return distances

    def compute_class_distances(self, distances: FloatArray) -> FloatArray:
        """Reduce MDs from spaces to the MD from each class's nearest space, with shape (n_samples, n_classes)."""
        return np.column_stack(
            [distances[:, self.class_codes == code].min(axis=1) for code in np.unique(self.class_codes)]
        )

    def compute_scores(self, distances: FloatArray) -> FloatArray:
        """Convert MDs to decision scores of shape (n_samples, n_classes). This requires one space per class."""
        return -np.log(distances.clip(min=MIN_DISTANCE))

    def compute_contributions(self, X: FloatArray, target_codes: IntArray) -> FloatArray:
        """Partition each sample's MD from the class in `target_codes` among the features.

        The contributions are the squares of the uncorrelated variables that are maximally correlated with the
        features (Garthwaite and Koch, 2016). They are non-negative and sum to the MD.
        """
        is_target_space = self.class_codes == target_codes[:, None]
        nearest_spaces = np.where(is_target_space, self.compute_distances(X), np.inf).argmin(axis=1)
        contributions = np.zeros_like(X)
        for space_index in np.unique(nearest_spaces):
            sample_mask = nearest_spaces == space_index
            whitening_matrix = self.whitening_matrices[space_index]
            feature_stds = np.linalg.norm(np.linalg.pinv(whitening_matrix), axis=0)
            left_vectors, _, right_vectors = np.linalg.svd(feature_stds[:, None] * whitening_matrix)
            whitened = (X[sample_mask] - self.centers[space_index]) @ whitening_matrix
            contributions[sample_mask] = np.square(whitened @ (left_vectors @ right_vectors).T)
        return contributions
