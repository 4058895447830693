"""Names of the methods that `plant.yaml` can select.

The configuration schema and the estimator registries both use these enumerations. The module imports only the
standard library, so that validating a configuration loads no numerical library. Model archives store the values as
plain strings.
"""

from enum import StrEnum

ROW_ID_COLUMN = "_row_id"  # `load` numbers the rows of a table without a key in this column.


class ImputerName(StrEnum):
    """Imputation methods: the values of `tables.<name>.impute`."""

    AUTO = "auto"
    MICE = "mice"
    MISSFOREST = "missforest"
    CNN = "cnn"
    MEDIAN = "median"


class LearnerName(StrEnum):
    """Classification methods: the values of `models.<name>.methods`."""

    SMTS = "smts"
    LIGHTGBM = "lightgbm"
    FOREST = "forest"
    SVM = "svm"
    MLP = "mlp"
    LOGISTIC = "logistic"


class SamplerName(StrEnum):
    """Treatments of class imbalance: the values of `models.<name>.oversampling`."""

    NONE = "none"
    WEIGHTS = "weights"
    SMOTE = "smote"
    ADASYN = "adasyn"
    BORDERLINE = "borderline"
    BAGAN_GP = "bagan-gp"
    MO1_SMOTE = "mo1-smote"
    MO1_ADASYN = "mo1-adasyn"
    MO1_BORDERLINE = "mo1-borderline"
    MO2_SMOTE = "mo2-smote"
    MO2_ADASYN = "mo2-adasyn"
    MO2_BORDERLINE = "mo2-borderline"


class RULMethodName(StrEnum):
    """Remaining useful life (RUL) methods: the values of `filters.<name>.method`."""

    WEAR = "wear"
    PAPER = "paper"
