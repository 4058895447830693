"""The schemas of the stored classes in `mfg_ops.rul`."""

import numpy as np

from mfg_ops.serialization.schema import Field, FieldValues, Schema
from mfg_ops.serialization.schemas.rul_estimator import ESTIMATOR_SCHEMAS

CLIMATE_SCHEMA = Schema(
    "rul.climate_uncertainty",
    "mfg_ops.rul.wear.climate:ClimateUncertainty",
    ["log_bias", "log_std", "harmonic_samples"],
    version=2,
    upgrades={1: lambda values: values | {"harmonic_samples": None}},
)


def _add_neutral_load_factors(values: FieldValues) -> FieldValues:
    """Version 1 has neither a dust factor nor a season factor."""
    dust_means = np.full(len(values["covariate_effect"].bases), np.nan)
    return values | {"dust_means": dust_means, "dust_weights": np.empty(0), "season_coefficients": np.empty(0)}


def _add_unused_level_feature(values: FieldValues) -> FieldValues:
    """Version 1 lacks the long-term level."""
    return values | {"level_coefficients": np.append(values["level_coefficients"], 0)}


def _add_neutral_climate(values: FieldValues) -> FieldValues:
    """Version 1 has no curve process, and its interval scale includes the variance between years."""
    return values | {
        "curve_process": None,
        "climate": CLIMATE_SCHEMA.build_instance({"log_bias": 0.0, "log_std": 0.0}, 1),
    }


SCHEMAS = [
    CLIMATE_SCHEMA,
    *ESTIMATOR_SCHEMAS,
    Schema(
        "rul.covariate_basis",
        "mfg_ops.rul.covariates:CovariateBasis",
        ["min_value", "max_value", "log_offset", "mean", "std", "knots"],
    ),
    Schema("rul.covariate_effect", "mfg_ops.rul.covariates:CovariateEffect", ["bases", "coefficients", "offsets"]),
    Schema(
        "rul.trend_method",
        "mfg_ops.rul.trend:TrendMethod",
        ["has_datetime_axis"],
        version=2,
        upgrades={1: lambda values: {"has_datetime_axis": False}},
    ),
    Schema("rul.environment_bins", "mfg_ops.rul.environment_bootstrap.bins:EnvironmentBins", ["edges", "means"]),
    Schema(
        "rul.environment_bootstrap_method",
        "mfg_ops.rul.environment_bootstrap.method:EnvironmentBootstrapMethod",
        ["time_step", "bins", "observed_mask", "wear_per_step", "rul_table", "regressor_scores"],
    ),
    Schema(
        "rul.cumulative_damage_model",
        "mfg_ops.rul.wear.damage:CumulativeDamageModel",
        ["covariate_effect", "airflow_exponent", "dust_means", "dust_weights", "season_coefficients"],
        version=2,
        upgrades={1: _add_neutral_load_factors},
    ),
    Schema(
        "rul.degradation_curve",
        "mfg_ops.rul.wear.curve:DegradationCurve",
        ["damage_model", "capacity", "capacity_fractions", "wear_levels", "noise_std", "initial_wear_std"],
    ),
    Schema(
        "rul.remaining_capacity_model",
        "mfg_ops.rul.wear.capacity:RemainingCapacityModel",
        ["feature_means", "feature_stds", "feature_bounds", "coefficients", "error_stds"],
    ),
    Schema(
        "rul.curve_process",
        "mfg_ops.rul.wear.curve_process:CurveProcess",
        ["mean", "mean_covariance", "filter_covariance", "noise_scale", "load_error_rate"],
    ),
    Schema(
        "rul.load_rate_simulator",
        "mfg_ops.rul.wear.load_rate:LoadRateModel",
        ["time_step", "is_seasonal", "first_step", "relative_load", "median_lifetime", "level_coefficients"],
        version=2,
        upgrades={1: _add_unused_level_feature},
    ),
    Schema(
        "rul.wear_method",
        "mfg_ops.rul.wear.method:WearMethod",
        [
            "degradation_curve",
            "curve_process",
            "capacity_model",
            Field("load_simulator", "load_rate_model"),
            "fleet_load_rate",
            "interval_scale",
            "climate",
        ],
        version=2,
        upgrades={1: _add_neutral_climate},
    ),
]
