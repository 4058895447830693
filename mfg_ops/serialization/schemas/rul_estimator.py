"""The schemas of `FilterLifeModel` and its signal preprocessing."""

from mfg_ops.serialization.schema import Field, FieldValues, Schema

# The range of wear of new filters that is assumed for a model that has not measured it.
DEFAULT_CLEAN_TOLERANCE = 0.1


def _add_unit_limits(values: FieldValues) -> FieldValues:
    return values | {"unit_limits": None}


def _add_event_parameters(values: FieldValues) -> FieldValues:
    profile_values = {
        "min_clean_wear": -DEFAULT_CLEAN_TOLERANCE,
        "max_clean_wear": DEFAULT_CLEAN_TOLERANCE,
        "min_replaced_wear": float("-inf"),
        "min_replaced_age": 0.0,
    }
    return values | {
        "day_length": 1.0 if values["has_datetime_axis"] else 0.0,
        "replacement_profile": PROFILE_SCHEMA.build_instance(profile_values, stored_version=1),
        "is_cleanable": False,
    }


PROFILE_SCHEMA = Schema(
    "rul.replacement_profile",
    "mfg_ops.rul.events.profile:ReplacementProfile",
    ["min_clean_wear", "max_clean_wear", "min_replaced_wear", "min_replaced_age"],
)

ESTIMATOR_SCHEMAS = [
    Schema(
        "rul.filter_life_model",
        "mfg_ops.rul.model:FilterLifeModel",
        [
            "limit",
            "unit",
            "time",
            "signal",
            "environment",
            "airflow",
            "rated_airflow",
            "method",
            "max_age",
            "missing",
            "unit_limits",
            Field("health_indicator", "health_indicator_"),
            Field("fitted_method", "method_"),
            Field("metrics", "metrics_"),
        ],
        version=2,
        upgrades={1: _add_unit_limits},
    ),
    Schema(
        "rul.signal_normalizer",
        "mfg_ops.rul.normalization:SignalNormalizer",
        ["rated_airflow", "airflow_exponent", "covariate_effect"],
    ),
    Schema(
        "rul.health_indicator",
        "mfg_ops.rul.health_indicator:HealthIndicator",
        [
            "normalizer",
            "baseline_signal",
            "limit",
            "min_replacement_drop",
            "has_datetime_axis",
            "day_length",
            "replacement_profile",
            "is_cleanable",
        ],
        version=2,
        upgrades={1: _add_event_parameters},
    ),
    PROFILE_SCHEMA,
]
