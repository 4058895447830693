"""The schemas of the stored classes in `mfg_ops.regress`."""

from mfg_ops.serialization.schema import Field, Schema

SCHEMAS = [
    Schema(
        "regress.quality_regressor",
        "mfg_ops.regress.quality_regressor:QualityRegressor",
        [
            "budget",
            "time",
            "label_delay",
            "missing",
            "random_state",
            Field("columns", "columns_"),
            Field("feature_count", "n_features_in_"),
            Field("feature_names", "feature_names_in_", optional=True),
            Field("ensemble", "ensemble_"),
            Field("history", "history_"),
            Field("domain", "domain_"),
            Field("timezone", "timezone_"),
            Field("label_mean", "label_mean_"),
            Field("trials", "trials_"),
            Field("fallbacks", "fallbacks_"),
        ],
    ),
    Schema("regress.trial", "mfg_ops.regress.search:Trial", ["name", "outcome", "mae"]),
    Schema("regress.encoded_rows", "mfg_ops.regress.rows:EncodedRows", ["times", "values", "labels"]),
    Schema(
        "regress.ensemble",
        "mfg_ops.regress.ensemble:Ensemble",
        ["preparation", "builder", "pipelines", "weights", "blender", "calibration", "training_cutoff"],
    ),
    Schema(
        "regress.ensemble_weights",
        "mfg_ops.regress.ensemble:EnsembleWeights",
        ["default", "without_labels", "without_sensors"],
    ),
    Schema(
        "regress.interval_calibration",
        "mfg_ops.regress.intervals:IntervalCalibration",
        ["validation_scores", "static_half_width"],
    ),
    Schema(
        "regress.preparation",
        "mfg_ops.regress.preparation:Preparation",
        ["design_builder", "target", "series_column"],
    ),
    Schema(
        "regress.design_builder",
        "mfg_ops.regress.preparation:DesignBuilder",
        ["encoder", "fences", "gaussian", "log_columns", "indicated_columns"],
    ),
    Schema(
        "regress.target_transform",
        "mfg_ops.regress.preparation:TargetTransform",
        ["minimum", "maximum", "log_unit", "center", "scale"],
    ),
    Schema("regress.blender", "mfg_ops.regress.blending:Blender", ["validation_errors"]),
    Schema("regress.timeline", "mfg_ops.regress.timeline:Timeline", ["label_delay", "row_step", "label_step"]),
    Schema(
        "regress.feature_builder",
        "mfg_ops.regress.features:FeatureBuilder",
        ["timeline", "lagged_columns", "window_edges", "delayed_columns", "dead_times", "max_horizon"],
    ),
    Schema(
        "regress.pipeline_spec",
        "mfg_ops.regress.pipeline:PipelineSpec",
        ["learner", "features", "correction"],
    ),
    Schema(
        "regress.fitted_pipeline",
        "mfg_ops.regress.pipeline:FittedPipeline",
        ["spec", "builder", "learner", "corrector", "input_columns"],
    ),
    Schema(
        "regress.residual_corrector", "mfg_ops.regress.correction:ResidualCorrector", ["window_size", "kernel", "scale"]
    ),
    Schema(
        "regress.drift_kernel",
        "mfg_ops.regress.kernel:DriftKernel",
        ["time_scales", "variances", "noise_variance", "linear_weights", "distance_weights"],
    ),
    Schema("regress.median_learner", "mfg_ops.regress.learners:MedianLearner", ["median"]),
    Schema(
        "regress.linear_learner", "mfg_ops.regress.learners:LinearLearner", ["is_sparse", "coefficients", "intercept"]
    ),
    Schema("regress.pls_learner", "mfg_ops.regress.learners:PLSLearner", ["coefficients", "intercept"]),
    Schema(
        "regress.gaussian_process_learner",
        "mfg_ops.regress.learners:GaussianProcessLearner",
        ["linear", "columns", "process"],
    ),
    Schema(
        "regress.gaussian_process",
        "mfg_ops.impute.auto.gaussian_process:GaussianProcess",
        [
            "target_mean",
            "target_scale",
            "points",
            "point_variances",
            "linear_inputs",
            "relative_noise",
            "alpha",
            "signal_variance",
            "linear_variance",
            "noise_variance",
            "imputation_noise_variance",
            "input_variance_weight",
            "feature_weights",
        ],
    ),
    Schema(
        "regress.lightgbm_learner",
        "mfg_ops.regress.learners:LightGBMLearner",
        [
            "round_count",
            "min_leaf_rows",
            "feature_fraction",
            "huber_threshold",
            "random_splits",
            "boosts_linear_model",
            "base",
            "scale",
            "model_string",
        ],
    ),
]
