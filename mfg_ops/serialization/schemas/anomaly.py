"""The schemas of the stored classes in `mfg_ops.anomaly`."""

from mfg_ops.serialization.schema import Field, Schema

SCHEMAS = [
    Schema(
        "anomaly.detector",
        "mfg_ops.anomaly.detector:AnomalyDetector",
        [
            "false_alarm_rate",
            "time",
            "mode",
            "missing",
            "random_state",
            Field("feature_count", "n_features_in_"),
            Field("feature_names", "feature_names_in_", optional=True),
            Field("columns", "columns_"),
            Field("features", "features_"),
            Field("baselines", "baselines_"),
            Field("offset", "offset_"),
        ],
    ),
    Schema(
        "anomaly.baseline",
        "mfg_ops.anomaly.baseline:Baseline",
        [
            "sensor_indices",
            "centers",
            "scales",
            "charts",
            "sampling_interval",
            "autoregression",
            "moving_range",
            "drift",
            "repeat_limits",
            "stop_thresholds",
            "row_count",
            "screened_row_count",
        ],
    ),
    Schema(
        "anomaly.control_chart",
        "mfg_ops.anomaly.chart:ControlChart",
        ["signal", "window", "distribution", "limits", "shift_gains"],
    ),
    Schema(
        "anomaly.autoregression",
        "mfg_ops.anomaly.dynamics:Autoregression",
        ["coefficients", "innovation_stds"],
    ),
    Schema(
        "anomaly.drift",
        "mfg_ops.anomaly.drift:Drift",
        ["trend_powers", "wander_powers", "middle_time", "duration"],
    ),
    Schema("anomaly.moving_range", "mfg_ops.anomaly.dynamics:MovingRange", ["scales", "means"]),
]
