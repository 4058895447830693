"""The public samplers."""

from typing import Literal

from mfg_ops.oversample.base import BaseSampler, require_choice, require_positive_integer
from mfg_ops.oversample.linear import LINEAR_SAMPLER_NAMES
from mfg_ops.oversample.synthesis import (
    DEFAULT_GAN_STEPS,
    DEFAULT_NEIGHBOR_COUNT,
    DEFAULT_RATIO,
    GAN_SAMPLER_NAME,
    MIXED_MODES,
)

type LinearMethod = Literal["smote", "adasyn", "borderline"]


class Oversampler(BaseSampler):
    """Oversample with SMOTE, ADASYN or Borderline-SMOTE.

    Neighbors are found on scaled features. A synthetic sample has the categories of the nearer of the two real samples
    that it interpolates.

    Parameters
    ----------
    method : {"smote", "adasyn", "borderline"}, default="smote"
        The interpolation method. SMOTE replaces the other two for a class with no samples near its boundary.
    ratio : float, default=0.3
        The target size of each class as a fraction of the majority class, in (0, 1].
    k_neighbors : int, default=5
        The number of nearest neighbors to interpolate toward. It is reduced for a class that has too few samples.
    random_state : int, default=None
        The random seed.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of samples requested for each class that is below the target size.
    origins_ : ndarray of shape (n_resampled,)
        For each sample that `fit_resample` returned, the method that generated it, or "real".
    fallbacks_ : list of str
        A message for each class for which `fit_resample` had to deviate from the method.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The input column names. It is set only if `X` is a DataFrame.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(110, 3))
    >>> y = np.repeat([0, 1], [100, 10])
    >>> X_resampled, y_resampled = Oversampler(random_state=0).fit_resample(X, y)
    >>> np.bincount(y_resampled).tolist()
    [100, 30]
    """

    def __init__(
        self,
        method: LinearMethod = "smote",
        ratio: float = DEFAULT_RATIO,
        k_neighbors: int = DEFAULT_NEIGHBOR_COUNT,
        random_state: int | None = None,
    ) -> None:
        self.method = method
        self.ratio = ratio
        self.k_neighbors = k_neighbors
        self.random_state = random_state

    def _get_sampler_spec(self) -> tuple[str, dict[str, int]]:
        method = require_choice("method", self.method, LINEAR_SAMPLER_NAMES)
        return method, {"neighbor_count": require_positive_integer("k_neighbors", self.k_neighbors)}


class BAGANGP(BaseSampler):
    """Oversample with BAGAN-GP, a class-conditional GAN with autoencoder initialization and a gradient penalty.

    Unlike interpolated samples, the generated samples need not lie between real samples.

    Parameters
    ----------
    ratio : float, default=0.3
        The target size of each class as a fraction of the majority class, in (0, 1].
    n_steps : int, default=150
        The number of generator updates in GAN training.
    random_state : int, default=None
        The random seed.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of samples requested for each class that is below the target size.
    origins_ : ndarray of shape (n_resampled,)
        For each sample that `fit_resample` returned, the method that generated it, or "real".
    fallbacks_ : list of str
        A message for each class for which `fit_resample` had to deviate from the method.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The input column names. It is set only if `X` is a DataFrame.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(110, 3))
    >>> y = np.repeat([0, 1], [100, 10])
    >>> X_resampled, y_resampled = BAGANGP(n_steps=5, random_state=0).fit_resample(X, y)
    >>> np.bincount(y_resampled).tolist()
    [100, 30]
    """

    def __init__(
        self, ratio: float = DEFAULT_RATIO, n_steps: int = DEFAULT_GAN_STEPS, random_state: int | None = None
    ) -> None:
        self.ratio = ratio
        self.n_steps = n_steps
        self.random_state = random_state

    def _get_sampler_spec(self) -> tuple[str, dict[str, int]]:
        return GAN_SAMPLER_NAME, {"gan_step_count": require_positive_integer("n_steps", self.n_steps)}


class MixedOversampler(BaseSampler):
    """Oversample with a combination of linear interpolation and BAGAN-GP, following Lee (2024).

    Parameters
    ----------
    mode : {"mo1", "mo2"}, default="mo1"
        Both modes first interpolate up to two thirds of `ratio`. "mo1" adds the remaining samples from a BAGAN-GP
        trained on the real samples. "mo2" trains the BAGAN-GP on the real and the interpolated samples, and then
        discards the interpolated samples.
    method : {"smote", "adasyn", "borderline"}, default="smote"
        The interpolation method.
    ratio : float, default=0.3
        The target size of each class as a fraction of the majority class, in (0, 1].
    k_neighbors : int, default=5
        The number of nearest neighbors to interpolate toward. It is reduced for a class that has too few samples.
    n_steps : int, default=150
        The number of generator updates in GAN training.
    random_state : int, default=None
        The random seed.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of samples requested for each class that is below the target size.
    origins_ : ndarray of shape (n_resampled,)
        For each sample that `fit_resample` returned, the method that generated it, or "real".
    fallbacks_ : list of str
        A message for each class for which `fit_resample` had to deviate from the method.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The input column names. It is set only if `X` is a DataFrame.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(110, 3))
    >>> y = np.repeat([0, 1], [100, 10])
    >>> sampler = MixedOversampler(n_steps=5, random_state=0)
    >>> X_resampled, y_resampled = sampler.fit_resample(X, y)
    >>> [sampler.origins_.tolist().count(origin) for origin in ("real", "smote", "bagan-gp")]
    [110, 10, 10]
    """

    def __init__(
        self,
        mode: Literal["mo1", "mo2"] = "mo1",
        method: LinearMethod = "smote",
        ratio: float = DEFAULT_RATIO,
        k_neighbors: int = DEFAULT_NEIGHBOR_COUNT,
        n_steps: int = DEFAULT_GAN_STEPS,
        random_state: int | None = None,
    ) -> None:
        self.mode = mode
        self.method = method
        self.ratio = ratio
        self.k_neighbors = k_neighbors
        self.n_steps = n_steps
        self.random_state = random_state

    def _get_sampler_spec(self) -> tuple[str, dict[str, int]]:
        mode = require_choice("mode", self.mode, MIXED_MODES)
        method = require_choice("method", self.method, LINEAR_SAMPLER_NAMES)
        options = {
            "neighbor_count": require_positive_integer("k_neighbors", self.k_neighbors),
            "gan_step_count": require_positive_integer("n_steps", self.n_steps),
        }
        return f"{mode}-{method}", options
