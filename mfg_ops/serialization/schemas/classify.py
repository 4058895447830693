"""The schemas of the stored classes in `mfg_ops.classify`."""

from mfg_ops.serialization.schema import Field, FieldValues, Schema

_CLASSIFIER_FIELDS = [
    Field("classes", "classes_"),
    Field("columns", "columns_"),
    Field("feature_count", "n_features_in_"),
    Field("feature_names", "feature_names_in_", optional=True),
    Field("calibrator", "calibrator_"),
]
_SPACE_FIELDS = ["class_codes", "centers", "whitening_matrices", "sample_counts", "leverage_factors"]
_ENSEMBLE_MEMBER_SCHEMA = Schema(
    "classify.ensemble_member", "mfg_ops.classify.ensemble:EnsembleMember", ["pipeline", "calibrator", "weight"]
)


def _convert_member_tuples(values: FieldValues) -> FieldValues:
    """Upgrade a defect classifier from version 1, which stores each ensemble member as a tuple."""
    members = [
        _ENSEMBLE_MEMBER_SCHEMA.build_instance(
            {"pipeline": pipeline, "calibrator": calibrator, "weight": weight}, stored_version=1
        )
        for pipeline, calibrator, weight in values["ensemble_members"]
    ]
    return values | {"ensemble_members": members}


def _add_validation_fields(values: FieldValues) -> FieldValues:
    """Upgrade a defect classifier from version 2, which was validated on random folds and never abstained.

    Its input domain comes from the column ranges that its imputer recorded.
    """
    from mfg_ops.preprocessing.input_domain import InputDomain, NumericRange

    imputer = values["imputer"]
    ranges = tuple(NumericRange(name, item.minimum, item.maximum) for name, item in imputer.constraints_.items())
    other_columns = tuple(name for name in imputer.input_columns if name not in imputer.constraints_)
    positive_code = values["positive_code"]
    return values | {
        "validation": None,
        "label_delay": 0,
        "floors": None,
        "costs": None,
        "trusted_features": (),
        "validation_scheme": "random",
        "default_code": None if positive_code is None else 1 - positive_code,
        "input_domain": InputDomain(ranges, other_columns, requires_numeric_value=len(ranges) >= len(other_columns)),
    }


SCHEMAS: list[Schema] = [
    Schema(
        "classify.defect_classifier",
        "mfg_ops.classify.defect_classifier:DefectClassifier",
        [
            "budget",
            "methods",
            "oversampling",
            "positive",
            "warm_start_pipelines",
            "missing",
            "random_state",
            "validation",
            "label_delay",
            "floors",
            "costs",
            "trusted_features",
            *_CLASSIFIER_FIELDS,
            Field("positive_code", "positive_code_"),
            Field("default_code", "_default_code"),
            Field("validation_scheme", "_validation_scheme"),
            Field("input_domain", "input_domain_"),
            Field("imputer", "imputer_"),
            Field("ensemble_members", "ensemble_members_"),
            Field("decision_rule", "decision_rule_"),
            Field("sampler", "sampler_"),
            Field("trials", "trials_"),
            Field("leaks", "leaks_"),
            Field("fallbacks", "fallbacks_"),
        ],
        version=3,
        upgrades={1: _convert_member_tuples, 2: _add_validation_fields},
    ),
    _ENSEMBLE_MEMBER_SCHEMA,
    Schema(
        "classify.pipeline_spec",
        "mfg_ops.classify.pipeline:PipelineSpec",
        ["learner", "sampler", "uses_interactions", "uses_recent_rows"],
        version=2,
        upgrades={1: lambda values: values | {"uses_recent_rows": False}},
    ),
    Schema("classify.fitted_pipeline", "mfg_ops.classify.pipeline:FittedPipeline", ["spec", "interactions", "learner"]),
    Schema("classify.interactions", "mfg_ops.classify.interactions:InteractionFeatures", ["encoder", "terms"]),
    Schema("classify.calibrator", "mfg_ops.classify.calibration:Calibrator", ["slope", "bias"]),
    Schema("classify.decision_rule", "mfg_ops.classify.decision_rule:DecisionRule", ["class_weights", "f1"]),
    Schema("classify.trial", "mfg_ops.classify.search:Trial", ["name", "outcome", "f1", "log_loss"]),
    Schema("classify.arcsinh_scaler", "mfg_ops.classify.learners.base:ArcsinhScaler", ["mean", "std"]),
    Schema(
        "classify.lightgbm_learner",
        "mfg_ops.classify.learners.boosting:LightGBMLearner",
        ["round_count", "learning_rate", "leaf_count", "random_splits", "model_string"],
    ),
    Schema(
        "classify.forest_learner",
        "mfg_ops.classify.learners.forest:RandomForestLearner",
        ["tree_count", "random_splits", "max_majority_ratio", "forest"],
    ),
    Schema(
        "classify.logistic_learner",
        "mfg_ops.classify.learners.logistic:LogisticLearner",
        ["C", "gamma", "scaler", "landmarks", "coefficients", "intercept"],
    ),
    Schema("classify.mlp_learner", "mfg_ops.classify.learners.mlp:MLPLearner", ["scaler", "layers"]),
    Schema(
        "classify.svm_learner",
        "mfg_ops.classify.learners.svm:SVMLearner",
        ["C", "gamma", "kernel", "max_rows", "scaler", "support_vectors", "dual_coef", "intercept"],
    ),
    Schema(
        "classify.smts_learner",
        "mfg_ops.classify.learners.smts:SMTSLearner",
        ["select_features", "encoder", "classifier"],
    ),
    Schema(
        "classify.smts_classifier",
        "mfg_ops.classify.smts.classifier:SMTSClassifier",
        [
            "variant",
            "select",
            "ratio",
            "random_state",
            *_CLASSIFIER_FIELDS,
            Field("selected_features", "selected_"),
            Field("selection_report", "sensors_"),
            Field("class_gains", "class_gains_"),
            Field("encoder", "encoder_"),
            Field("scaler", "scaler_"),
            Field("spaces", "spaces_"),
            Field("novelty_threshold", "novelty_threshold_"),
            Field("small_classes", "small_classes_", optional=True),
            Field("collinear_features", "collinear_", optional=True),
        ],
    ),
    Schema("classify.mahalanobis_spaces", "mfg_ops.classify.smts.spaces:MahalanobisSpaces", _SPACE_FIELDS),
    Schema(
        "classify.mixture_spaces",
        "mfg_ops.classify.smts.mixture:MixtureSpaces",
        [*_SPACE_FIELDS, "log_normalizers", "first_space_indices"],
    ),
    Schema("classify.rank_scaler", "mfg_ops.classify.smts.scaling:RankScaler", ["knots"]),
    Schema(
        "classify.feature_selection_report",
        "mfg_ops.classify.smts.feature_selection:FeatureSelectionReport",
        ["ranked_features", "feature_counts", "accuracy", "balanced_accuracy", "log_loss", "is_imbalanced"],
    ),
]
