"""The container for synthetic samples, and the number of samples that each class needs."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray, ObjectArray

MIN_CLASS_SIZE = 2
SINGLE_SAMPLE_MESSAGE = "it has only one sample, so no samples were generated"


@dataclass(frozen=True)
class SyntheticSamples:
    """Synthetic samples, with the class and the generating method of each."""

    X: FloatArray  # (n_samples, n_features)
    y: IntArray  # (n_samples,): class indices
    origins: ObjectArray  # (n_samples,): sampler names
    fallbacks: tuple[tuple[int, str], ...] = ()  # A class index and a message for each deviation from the method.

    @classmethod
    def create_empty(cls, feature_count: int) -> Self:
        """Return a container with no samples."""
        return cls.from_class(np.zeros((0, feature_count)), 0, "")

    @classmethod
    def from_class(cls, X: FloatArray, class_index: int, origin: str, fallback: str = "") -> Self:
        """Return the samples `X` of one class, which the sampler `origin` generated."""
        fallbacks = ((class_index, fallback),) if fallback else ()
        return cls(X, np.full(len(X), class_index), np.full(len(X), origin, dtype=object), fallbacks)

    def __add__(self, other: Self) -> Self:
        """Concatenate the samples, and merge the fallbacks without duplicates."""
        return type(self)(
            np.concatenate([self.X, other.X]),
            np.concatenate([self.y, other.y]),
            np.concatenate([self.origins, other.origins]),
            tuple(dict.fromkeys(self.fallbacks + other.fallbacks)),
        )

    def append_to(self, X: FloatArray, y: IntArray) -> tuple[FloatArray, IntArray]:
        """Return `X` and `y` followed by the synthetic samples and their class indices."""
        return np.concatenate([X, self.X]), np.concatenate([y, self.y])

    def format_fallbacks(self, classes: Any) -> list[str]:
        """Return the fallback messages, each prefixed with its label from `classes`."""
        return [f'class "{classes[class_index]}": {message}' for class_index, message in self.fallbacks]


def count_samples_to_generate(y: IntArray, ratio: float) -> IntArray:
    """Return the number of samples that each class index in `y` needs to reach `round(ratio * majority_count)`."""
    class_counts = np.bincount(y)
    return (round(ratio * class_counts.max()) - class_counts).clip(min=0)
