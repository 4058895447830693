"""Correction of a fitted model by the labels that arrive after its training."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from sklearn.utils import gen_batches

from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.regress.kernel import JITTER, DriftKernel, Points, compute_outlier_variances
from mfg_ops.regress.learners import estimate_robust_std
from mfg_ops.regress.timeline import Timeline

MAX_TUNING_RESIDUAL = 8  # in robust standard deviations
WINDOW_DURATION_FACTOR = 2  # A window may last this many times longer than its labels usually take to arrive.
QUERY_BATCH_SIZE = 2_048


@dataclass(frozen=True)
class CorrectionSettings:
    """The size of a correction: the number of labels that it conditions on, and the effort of its tuning."""

    window_size: int
    batch_size: int
    step_count: int
    tuning_seconds: float  # estimated, on one core
    seconds_per_row: float


CORRECTION_SETTINGS = {
    "bias": CorrectionSettings(window_size=96, batch_size=96, step_count=25, tuning_seconds=0.03, seconds_per_row=2e-5),
    "drift": CorrectionSettings(
        window_size=512, batch_size=224, step_count=35, tuning_seconds=0.2, seconds_per_row=1e-4
    ),
}


@dataclass(frozen=True)
class ResidualCorrector:
    """Predicts a model's residual from its most recent known residuals, with a Gaussian process.

    With the Cholesky factor L of the kernel matrix of residuals r in time order, the posterior mean given only the
    first n of them is the sum of the first n terms of (L⁻¹k) ∘ (L⁻¹r), because forward substitution never looks ahead.
    One factorization therefore serves a whole block of rows, each with its own set of known labels.

    Blocks are aligned to the time axis, so a prediction does not depend on which other rows are predicted with it.
    """

    window_size: int
    kernel: DriftKernel
    scale: float  # of the residuals

    @classmethod
    def fit(cls, name: str, timeline: Timeline, points: Points, residuals: FloatArray, seed: int) -> Self:
        """Estimate the kernel from the `residuals` of the training rows."""
        settings = CORRECTION_SETTINGS[name]
        scale = estimate_robust_std(residuals)
        standardized = (residuals / scale).clip(-MAX_TUNING_RESIDUAL, MAX_TUNING_RESIDUAL)
        kernel = DriftKernel.fit(
            points, standardized, timeline.label_step, settings.batch_size, settings.step_count, seed
        )
        return cls(settings.window_size, kernel, scale)

    @property
    def lookback_steps(self) -> int:
        """The number of label steps that the oldest label in a window can have been known for."""
        return WINDOW_DURATION_FACTOR * self.window_size + self._block_size

    def predict(
        self, timeline: Timeline, labeled: Points, residuals: FloatArray, queries: Points
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the standard deviation of the residual at `queries`. All points are in time order."""
        starts, stops = self._find_windows(timeline, labeled.times, queries.times)
        means = np.zeros(len(queries))
        variances = self.kernel.compute_prior_variances(queries)

        def predict_block(block: IntArray) -> None:
            window = slice(starts[block[0]], stops[block].max())
            if window.stop == window.start:
                return
            factor, innovations = self._factorize(labeled[window], residuals[window] / self.scale)
            for batch in gen_batches(len(block), QUERY_BATCH_SIZE):
                indices = block[batch]
                known_counts = stops[indices] - window.start
                covariances = self.kernel.compute_matrix(queries[indices], labeled[window], known_counts)
                projections = solve_triangular(factor, covariances.T, lower=True, check_finite=False)
                projections *= np.arange(len(factor))[:, None] < known_counts
                means[indices] = innovations @ projections
                variances[indices] -= np.einsum("ij,ij->j", projections, projections)

        map_in_threads(predict_block, np.split(np.arange(len(queries)), np.flatnonzero(np.diff(starts)) + 1))
        return self.scale * means, self.scale * np.sqrt(variances.clip(min=JITTER))

    @property
    def _block_size(self) -> int:
        return self.window_size // 2

    def _find_windows(
        self, timeline: Timeline, label_times: FloatArray, times: FloatArray
    ) -> tuple[IntArray, IntArray]:
        """Return the start and the stop index of the labels that the prediction at each of `times` conditions on."""
        block_times = np.minimum(times - times % (self._block_size * timeline.label_step), times)
        oldest, block_stops = timeline.find_label_ranges(
            label_times, block_times, WINDOW_DURATION_FACTOR * self.window_size
        )
        stops = timeline.count_known_labels(label_times, times)
        # If labels arrive faster than in training, the window also advances inside a block, which bounds its size.
        advances = (stops - block_stops) // self.window_size * self.window_size
        return np.maximum(block_stops + advances - self.window_size, oldest), stops

    def _factorize(self, points: Points, residuals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return L and L⁻¹r. Outliers are identified by their innovations, which depend only on earlier labels."""
        matrix = self.kernel.compute_matrix(points, points, np.arange(1, len(points) + 1))
        diagonal = np.diag_indices_from(matrix)
        matrix[diagonal] += self.kernel.noise_variance + JITTER
        factor = cholesky(matrix, lower=True, check_finite=False)
        innovations = solve_triangular(factor, residuals, lower=True, check_finite=False)
        outlier_variances = compute_outlier_variances(innovations, factor.diagonal() ** 2)
        if outlier_variances.any():
            matrix[diagonal] += outlier_variances
            factor = cholesky(matrix, lower=True, check_finite=False)
            innovations = solve_triangular(factor, residuals, lower=True, check_finite=False)
        return factor, innovations
