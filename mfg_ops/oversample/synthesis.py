"""Sample generation with the ten oversampling methods of Lee (2024), on encoded data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mfg_ops.names import SamplerName
from mfg_ops.oversample.linear import LINEAR_SAMPLER_NAMES, interpolate_samples
from mfg_ops.oversample.synthetic import (
    MIN_CLASS_SIZE,
    SINGLE_SAMPLE_MESSAGE,
    SyntheticSamples,
    count_samples_to_generate,
)
from mfg_ops.preprocessing import FloatArray, IntArray

GAN_SAMPLER_NAME = SamplerName.BAGAN_GP.value
MIXED_MODES = ("mo1", "mo2")
SAMPLER_NAMES = tuple(name.value for name in SamplerName if name not in (SamplerName.NONE, SamplerName.WEIGHTS))
DEFAULT_RATIO = 0.3
DEFAULT_NEIGHBOR_COUNT = 5
DEFAULT_GAN_STEPS = 150
MIXED_LINEAR_FRACTION = 2 / 3  # In the paper, the linear stage reaches a ratio of 0.2, and the GAN stage 0.3.

type Dataset = tuple[FloatArray, IntArray]  # The design matrix and the class indices.
type SamplerKey = tuple[str, int]  # A sampler name and a dataset index.


def generate_samples(
    sampler_names: Sequence[str],
    datasets: Sequence[Dataset],
    seed: int,
    ratio: float = DEFAULT_RATIO,
    neighbor_count: int = DEFAULT_NEIGHBOR_COUNT,
    gan_step_count: int = DEFAULT_GAN_STEPS,
) -> dict[SamplerKey, SyntheticSamples]:
    """Generate, for each sampler and dataset, the samples that bring each class up to `ratio` times the majority.

    MO1 interpolates up to two thirds of `ratio`, and adds the rest from a BAGAN-GP trained on the real samples. MO2
    trains the BAGAN-GP on the real and the interpolated samples, and returns only the BAGAN-GP's samples. All GANs of
    one call are trained in one batch.
    """
    samples: dict[SamplerKey, SyntheticSamples] = {}
    gan_datasets: dict[SamplerKey, Dataset] = {}
    gan_keys: dict[SamplerKey, SamplerKey] = {}
    for dataset_index, (X, y) in enumerate(datasets):
        needs_samples = count_samples_to_generate(y, ratio).any()
        for sampler_name in sampler_names:
            key = (sampler_name, dataset_index)
            samples[key] = _run_linear_stage(sampler_name, X, y, ratio, neighbor_count, seed)
            if sampler_name in LINEAR_SAMPLER_NAMES or not needs_samples:
                continue
            if sampler_name.startswith("mo2"):
                gan_keys[key] = key
                gan_datasets[key] = samples[key].append_to(X, y)
                samples[key] = replace(SyntheticSamples.create_empty(X.shape[1]), fallbacks=samples[key].fallbacks)
            else:
                # "bagan-gp" and all MO1 samplers share one GAN, because they train it on the same samples.
                gan_keys[key] = (GAN_SAMPLER_NAME, dataset_index)
                gan_datasets[gan_keys[key]] = (X, y)
    if not gan_datasets:
        return samples

    from mfg_ops.oversample.bagan import BatchedBAGANGP  # Importing torch takes seconds.

    gans = BatchedBAGANGP(list(gan_datasets.values()), gan_step_count, seed)
    for key, gan_key in gan_keys.items():
        _, dataset_index = key
        _, y = datasets[dataset_index]
        network_index = list(gan_datasets).index(gan_key)
        sample_counts = count_samples_to_generate(np.concatenate([y, samples[key].y]), ratio)
        for class_index in np.flatnonzero(sample_counts).tolist():
            is_too_small = (y == class_index).sum() < MIN_CLASS_SIZE
            generated = gans.generate(network_index, class_index, 0 if is_too_small else sample_counts[class_index])
            fallback = SINGLE_SAMPLE_MESSAGE if is_too_small else ""
            samples[key] += SyntheticSamples.from_class(generated, class_index, GAN_SAMPLER_NAME, fallback)
    return samples


def _run_linear_stage(
    sampler_name: str, X: FloatArray, y: IntArray, ratio: float, neighbor_count: int, seed: int
) -> SyntheticSamples:
    """Return the interpolated samples of `sampler_name`, which are none for "bagan-gp"."""
    if sampler_name == GAN_SAMPLER_NAME:
        return SyntheticSamples.create_empty(X.shape[1])
    mixed_mode, _, method = sampler_name.rpartition("-")
    linear_ratio = MIXED_LINEAR_FRACTION * ratio if mixed_mode else ratio
    return interpolate_samples(X, y, count_samples_to_generate(y, linear_ratio), method, neighbor_count, seed)
