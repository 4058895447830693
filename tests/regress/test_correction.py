import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from mfg_ops.regress.correction import ResidualCorrector
from mfg_ops.regress.kernel import JITTER, DriftKernel, Points
from mfg_ops.regress.timeline import Timeline

POINT_COUNT = 40
LOG_VALUES = np.log([3, 20, 100, *np.linspace(0.1, 0.4, 12), 0.5, 0.2, 0.6, 0.4, 0.3])


def build_kernel(log_values):
    time_scales, variances, noise, linear_weights, distance_weights = np.split(np.exp(log_values), [3, 15, 16, 18])
    return DriftKernel(time_scales, variances.reshape(4, 3), noise.item(), linear_weights, distance_weights)


def compute_covariance(kernel, points):
    matrix = kernel.compute_matrix(points, points, np.full(len(points), len(points)))
    return matrix + (kernel.noise_variance + JITTER) * np.eye(len(points))


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    times = rng.exponential(size=POINT_COUNT).cumsum()
    points = Points(times, rng.integers(2, size=POINT_COUNT), rng.normal(size=(POINT_COUNT, 2)))
    return points, rng.uniform(-1, 1, POINT_COUNT)


def test_likelihood_gradient_matches_finite_differences(sample):
    points, residuals = sample

    def compute_log_likelihood(log_values):
        return multivariate_normal(cov=compute_covariance(build_kernel(log_values), points)).logpdf(residuals)

    gradient = build_kernel(LOG_VALUES)._compute_likelihood_gradient(points, residuals)
    np.testing.assert_allclose(gradient, 2 * approx_fprime(LOG_VALUES, compute_log_likelihood, 1e-6), atol=1e-3)


def test_predict_equals_posterior_given_known_residuals(sample):
    points, residuals = sample
    kernel = build_kernel(LOG_VALUES)
    means, stds = ResidualCorrector(64, kernel, 1).predict(Timeline(3, 1, 1), points, residuals, points)
    covariance = compute_covariance(kernel, points)
    for index, time in enumerate(points.times):
        known = points.times <= time - 3
        weights = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, index])
        assert means[index] == pytest.approx(weights @ residuals[known])
        assert stds[index] ** 2 == pytest.approx(covariance[index, index] - weights @ covariance[known, index])
