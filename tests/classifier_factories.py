"""Factories for the classifier tests."""

import numpy as np
import pandas as pd
from factories import make_parts_frame

from mfg_ops.classify import DefectClassifier


def make_parts_dataset(row_count=300, seed=0, missing_fraction=0.0):
    """Return the features of simulated parts and their labels, "bad" or "good"."""
    frame = make_parts_frame(row_count, seed, missing_fraction)
    return frame.drop(columns=["id", "result"]), frame["result"]


def make_blobs_dataset(class_sizes=(60, 60, 60), feature_count=5, seed=0):
    """Return up to three normally distributed classes that differ only in the columns x0 and x1."""
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    X = np.random.default_rng(seed).normal(size=(len(y), feature_count))
    X[:, :2] += 7 * np.array([[0, 0], [1, 0], [0, 1]])[y]
    return pd.DataFrame(X).add_prefix("x"), y


def create_defect_classifier(budget=1, **parameters):
    """Return a seeded classifier with a small default budget."""
    return DefectClassifier(budget, random_state=0, **parameters)
