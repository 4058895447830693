"""Defect classifiers: an automatic model search, and the Mahalanobis-Taguchi classifier S-MTS.

Internal functions take an encoded float matrix `X` and integer class codes `y`, from 0 to n_classes - 1.
"""

from mfg_ops.classify.defect_classifier import DefectClassifier
from mfg_ops.classify.smts import SMTSClassifier

__all__ = ["DefectClassifier", "SMTSClassifier"]
