"""S-MTS, the multiclass Mahalanobis-Taguchi system.

Kim, Cha, Shin and Yeom (2017), "Steel Plate Faults Diagnosis with S-MTS", doi:10.13088/jiis.2017.23.1.047. As in the
paper, MD is the squared Mahalanobis distance divided by the number of features.
"""

from mfg_ops.classify.smts.classifier import SMTSClassifier
from mfg_ops.classify.smts.feature_selection import FeatureSelectionReport

__all__ = ["FeatureSelectionReport", "SMTSClassifier"]
