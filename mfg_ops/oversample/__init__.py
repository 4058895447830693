"""Oversampling of minority classes, following Lee (2024), doi:10.11627/jksie.2024.47.4.029."""

from mfg_ops.oversample.samplers import BAGANGP, MixedOversampler, Oversampler

__all__ = ["BAGANGP", "MixedOversampler", "Oversampler"]
