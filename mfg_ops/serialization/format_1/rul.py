"""The format-1 names of the stored classes in `mfg_ops.rul`."""

from mfg_ops.serialization.format_1.mapping import ClassMapping

CLASS_MAPPINGS = {
    "FilterLifeModel": ClassMapping(
        "rul.filter_life_model", {"gauge_": "health_indicator", "method_": "fitted_method", "metrics_": "metrics"}
    ),
    "Condition": ClassMapping(
        "rul.covariate_basis",
        {"low": "min_value", "high": "max_value", "shift": "log_offset", "deviation": "std", "bends": "knots"},
    ),
    "Effect": ClassMapping(
        "rul.covariate_effect", {"conditions": "bases", "weights": "coefficients", "usual": "offsets"}
    ),
    "Correction": ClassMapping(
        "rul.signal_normalizer",
        {"rated": "rated_airflow", "exponent": "airflow_exponent", "weather": "covariate_effect"},
    ),
    "Gauge": ClassMapping(
        "rul.health_indicator",
        {
            "correction": "normalizer",
            "clean": "baseline_signal",
            "least_drop": "min_replacement_drop",
            "dated": "has_datetime_axis",
        },
    ),
    "Trend": ClassMapping("rul.trend_method"),
    "Levels": ClassMapping("rul.environment_bins", {"cuts": "edges", "middles": "means"}),
    "ThesisMethod": ClassMapping(
        "rul.environment_bootstrap_method",
        {
            "step": "time_step",
            "levels": "bins",
            "seen": "observed_mask",
            "losses": "wear_per_step",
            "times": "rul_table",
            "scores": "regressor_scores",
        },
    ),
    "Exposure": ClassMapping(
        "rul.cumulative_damage_model", {"effect": "covariate_effect", "flow_power": "airflow_exponent"}
    ),
    "Curve": ClassMapping(
        "rul.degradation_curve",
        {
            "exposure": "damage_model",
            "shares": "capacity_fractions",
            "wear": "wear_levels",
            "noise": "noise_std",
            "variety": "initial_wear_std",
        },
    ),
    "Reserve": ClassMapping(
        "rul.remaining_capacity_model",
        {
            "centre": "feature_means",
            "scale": "feature_stds",
            "known": "feature_bounds",
            "weights": "coefficients",
            "errors": "error_stds",
        },
    ),
    "Climate": ClassMapping(
        "rul.load_rate_simulator",
        {
            "step": "time_step",
            "seasonal": "is_seasonal",
            "first": "first_step",
            "weather": "relative_load",
            "length": "median_lifetime",
            "persistence": "level_coefficients",
        },
    ),
    "WearMethod": ClassMapping(
        "rul.wear_method",
        {
            "curve": "degradation_curve",
            "reserve": "capacity_model",
            "climate": "load_simulator",
            "usual_rate": "fleet_load_rate",
            "stretch": "interval_scale",
        },
    ),
}
