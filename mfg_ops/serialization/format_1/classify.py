"""The format-1 names of the stored classes in `mfg_ops.classify`."""

from mfg_ops.serialization.format_1.mapping import ClassMapping

_CLASSIFIER_ATTRIBUTES = {
    "classes_": "classes",
    "columns_": "columns",
    "n_features_in_": "feature_count",
    "feature_names_in_": "feature_names",
    "calibration_": "calibrator",
}
_SPACE_ATTRIBUTES = {
    "owners": "class_codes",
    "centres": "centers",
    "whiteners": "whitening_matrices",
    "sizes": "sample_counts",
    "leverage": "leverage_factors",
}

CLASS_MAPPINGS: dict[str, ClassMapping] = {
    "DefectClassifier": ClassMapping(
        "classify.defect_classifier",
        {
            **_CLASSIFIER_ATTRIBUTES,
            "start": "warm_start_pipelines",
            "positive_": "positive_code",
            "imputer_": "imputer",
            "members_": "ensemble_members",
            "rule_": "decision_rule",
            "sampler_": "sampler",
            "trials_": "trials",
            "leaks_": "leaks",
            "fallbacks_": "fallbacks",
        },
    ),
    "Arm": ClassMapping("classify.pipeline_spec", {"derived": "uses_interactions"}),
    "Fitted": ClassMapping("classify.fitted_pipeline", {"arm": "spec", "derived": "interactions"}),
    "Derived": ClassMapping("classify.interactions", {"encoding": "encoder"}),
    "Calibration": ClassMapping("classify.calibrator"),
    "Rule": ClassMapping("classify.decision_rule", {"tilt": "class_weights"}),
    "Trial": ClassMapping("classify.trial"),
    "Standard": ClassMapping("classify.arcsinh_scaler", {"deviation": "std"}),
    "Boosted": ClassMapping(
        "classify.lightgbm_learner",
        {"rounds": "round_count", "rate": "learning_rate", "leaves": "leaf_count", "text": "model_string"},
    ),
    "Bagged": ClassMapping("classify.forest_learner", {"n_trees": "tree_count", "most_of_one": "max_majority_ratio"}),
    "Perceptron": ClassMapping("classify.mlp_learner", {"standard": "scaler"}),
    "SupportVectors": ClassMapping(
        "classify.svm_learner",
        {
            "cost_of_errors": "C",
            "most_rows": "max_rows",
            "standard": "scaler",
            "vectors": "support_vectors",
            "pulls": "dual_coef",
            "offsets": "intercept",
        },
    ),
    "Distance": ClassMapping(
        "classify.smts_learner", {"select": "select_features", "encoding": "encoder", "smts": "classifier"}
    ),
    "SMTSClassifier": ClassMapping(
        "classify.smts_classifier",
        {
            **_CLASSIFIER_ATTRIBUTES,
            "selected_": "selected_features",
            "sensors_": "selection_report",
            "class_gains_": "class_gains",
            "encoding_": "encoder",
            "scale_": "scaler",
            "spaces_": "spaces",
            "novel_beyond_": "novelty_threshold",
            "small_classes_": "small_classes",
            "collinear_": "collinear_features",
        },
    ),
    "Spaces": ClassMapping("classify.mahalanobis_spaces", _SPACE_ATTRIBUTES),
    "Mixture": ClassMapping(
        "classify.mixture_spaces", {**_SPACE_ATTRIBUTES, "heights": "log_normalizers", "firsts": "first_space_indices"}
    ),
    "Scale": ClassMapping("classify.rank_scaler", {"lines": "knots"}),
    "SensorReport": ClassMapping(
        "classify.feature_selection_report",
        {"order": "ranked_features", "sizes": "feature_counts", "lopsided": "is_imbalanced"},
    ),
}
