"""The contents of plant.yaml as validated, immutable objects."""

from mfg_ops.config.alerts import AlertsConfig, ChannelConfig, RemindersConfig
from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import PromotionMode
from mfg_ops.config.filters import FilterGroupConfig, ReplacementLogConfig, TagsConfig
from mfg_ops.config.historian import HistorianConfig, HistorianKind
from mfg_ops.config.loader import get_config_path, load_config
from mfg_ops.config.models import ModelConfig, SupervisedModelConfig
from mfg_ops.config.plant import PlantConfig
from mfg_ops.config.tables import RelationConfig, TableConfig

__all__ = [
    "AlertsConfig",
    "ChannelConfig",
    "ConfigSection",
    "FilterGroupConfig",
    "HistorianConfig",
    "HistorianKind",
    "ModelConfig",
    "PlantConfig",
    "PromotionMode",
    "RelationConfig",
    "RemindersConfig",
    "ReplacementLogConfig",
    "SupervisedModelConfig",
    "TableConfig",
    "TagsConfig",
    "get_config_path",
    "load_config",
]
