"""Missing-value imputation for tables of numeric and categorical columns."""

from mfg_ops.impute.auto import AutoImputer
from mfg_ops.impute.base import BaseImputer
from mfg_ops.impute.cnn import CNNImputer
from mfg_ops.impute.gaussian import GaussianImputer
from mfg_ops.impute.median import MedianImputer
from mfg_ops.impute.mice import MICEImputer
from mfg_ops.impute.missforest import MissForestImputer
from mfg_ops.names import ImputerName

IMPUTERS: dict[ImputerName, type[BaseImputer]] = {
    ImputerName.AUTO: AutoImputer,
    ImputerName.MICE: MICEImputer,
    ImputerName.MISSFOREST: MissForestImputer,
    ImputerName.CNN: CNNImputer,
    ImputerName.MEDIAN: MedianImputer,
}

__all__ = [
    "IMPUTERS",
    "AutoImputer",
    "CNNImputer",
    "GaussianImputer",
    "MICEImputer",
    "MedianImputer",
    "MissForestImputer",
]
