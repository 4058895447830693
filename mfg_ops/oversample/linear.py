"""Oversampling by linear interpolation between a minority sample and one of its nearest neighbors."""

import numpy as np

from mfg_ops.names import SamplerName
from mfg_ops.oversample.synthetic import MIN_CLASS_SIZE, SINGLE_SAMPLE_MESSAGE, SyntheticSamples
from mfg_ops.preprocessing import FloatArray, IntArray

LINEAR_SAMPLER_NAMES = (SamplerName.SMOTE.value, SamplerName.ADASYN.value, SamplerName.BORDERLINE.value)


def interpolate_samples(
    X: FloatArray, y: IntArray, sample_counts: IntArray, method: str, neighbor_count: int, seed: int
) -> SyntheticSamples:
    """Generate exactly `sample_counts[c]` samples of each class index c that has at least two samples.

    SMOTE interpolates from any sample of the class. Borderline-SMOTE uses only samples whose neighbors are mostly of
    other classes, and ADASYN weights each sample by the fraction of such neighbors. If no sample qualifies, SMOTE is
    used instead and a fallback is recorded.
    """
    samples = SyntheticSamples.create_empty(X.shape[1])
    for class_index in np.flatnonzero(sample_counts).tolist():
        class_size = int((y == class_index).sum())
        if class_size < MIN_CLASS_SIZE:
            samples += SyntheticSamples.from_class(X[:0], class_index, method, SINGLE_SAMPLE_MESSAGE)
            continue
        k_neighbors = min(neighbor_count, class_size - 1)
        fallback = ""
        if k_neighbors < neighbor_count:
            fallback = f"it has {class_size} samples, so k_neighbors was reduced from {neighbor_count} to {k_neighbors}"
        sample_count = sample_counts[class_index]
        generated = _run_sampler(X, y, class_index, sample_count, method, k_neighbors, seed)
        samples += SyntheticSamples.from_class(generated, class_index, method, fallback)
        if not len(generated):
            fallback = f"{method} found no samples near the class boundary, so smote was used"
            generated = _run_sampler(X, y, class_index, sample_count, SamplerName.SMOTE.value, k_neighbors, seed)
            samples += SyntheticSamples.from_class(generated, class_index, SamplerName.SMOTE.value, fallback)
    return samples


def _run_sampler(
    X: FloatArray, y: IntArray, class_index: int, sample_count: int, method: str, k_neighbors: int, seed: int
) -> FloatArray:
    """Return `sample_count` samples from imbalanced-learn's `method`, or none if no sample of the class qualifies."""
    from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE  # Prediction does not need this slow import.

    class_size = int((y == class_index).sum())
    target_size = class_size + sample_count
    if method == SamplerName.ADASYN:
        # ADASYN rounds the count for each real sample. One extra for each ensures at least sample_count in total.
        target_size += class_size
    options = {"sampling_strategy": {class_index: target_size}, "random_state": seed}
    sampler = {
        SamplerName.SMOTE: SMOTE(k_neighbors=k_neighbors, **options),
        SamplerName.ADASYN: ADASYN(n_neighbors=k_neighbors, **options),
        SamplerName.BORDERLINE: BorderlineSMOTE(
            k_neighbors=k_neighbors, m_neighbors=min(2 * k_neighbors, len(X) - 1), **options
        ),
    }[SamplerName(method)]
    try:
        X_resampled, _ = sampler.fit_resample(X, y)
    except RuntimeError:  # ADASYN raises this if no sample has a neighbor of another class.
        return X[:0]
    return np.random.default_rng(seed).permutation(X_resampled[len(X) :])[:sample_count]
