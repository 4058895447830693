"""The learners of the model search.

Each takes a design matrix without missing values, and keeps its fitted state as arrays or text, so that a model
archive needs no pickle.
"""

from collections.abc import Callable, Sequence
from functools import partial

from mfg_ops.classify.learners.base import Learner, TrainingData
from mfg_ops.classify.learners.boosting import LightGBMLearner
from mfg_ops.classify.learners.forest import RandomForestLearner, compute_majority_sampling_rate
from mfg_ops.classify.learners.logistic import LogisticLearner
from mfg_ops.classify.learners.mlp import MLPLearner
from mfg_ops.classify.learners.smts import SMTSLearner
from mfg_ops.classify.learners.svm import SVMLearner
from mfg_ops.names import LearnerName
from mfg_ops.preprocessing import IntArray

MAX_MAJORITY_RATIO = 6  # of the default forest
TRIAL_TREE_COUNT = 40
FULL_SAMPLE_FOREST = f"{LearnerName.FOREST}/whole"

# A key is "<method>" or "<method>/<variant>". The search tries the learners in this order, which puts the most
# frequently selected and the most diverse ones first.
LEARNER_FACTORIES: dict[str, Callable[[], Learner]] = {
    LearnerName.LIGHTGBM.value: LightGBMLearner,
    LearnerName.FOREST.value: partial(RandomForestLearner, tree_count=120, max_majority_ratio=MAX_MAJORITY_RATIO),
    LearnerName.SMTS.value: SMTSLearner,
    f"{LearnerName.FOREST}/extra": partial(RandomForestLearner, random_splits=True),
    f"{LearnerName.LOGISTIC}/kernel": partial(LogisticLearner, C=30, gamma=0.3),
    LearnerName.LOGISTIC.value: LogisticLearner,
    f"{LearnerName.LIGHTGBM}/random": partial(
        LightGBMLearner, round_count=250, learning_rate=0.07, leaf_count=24, random_splits=True
    ),
    LearnerName.SVM.value: SVMLearner,
    f"{LearnerName.LIGHTGBM}/slow": partial(LightGBMLearner, round_count=200, learning_rate=0.025, leaf_count=8),
    FULL_SAMPLE_FOREST: RandomForestLearner,
    LearnerName.MLP.value: MLPLearner,
}


def get_method_name(learner_name: str) -> str:
    """Return the `LearnerName` value in a key of `LEARNER_FACTORIES`."""
    return learner_name.partition("/")[0]


def select_learners(methods: Sequence[str], class_counts: IntArray) -> list[str]:
    """Return the names of the learners of `methods`, in search order.

    The full-sample forest is omitted if the default forest does not undersample, because the two are then equivalent.
    """
    names = [name for name in LEARNER_FACTORIES if get_method_name(name) in methods]
    if FULL_SAMPLE_FOREST in names and compute_majority_sampling_rate(class_counts, MAX_MAJORITY_RATIO) == 1:
        names.remove(FULL_SAMPLE_FOREST)
    return names


def create_learner(name: str, for_trial: bool = False) -> Learner:
    """Create an unfitted learner. A forest for a trial has fewer trees, because more trees only reduce variance."""
    learner = LEARNER_FACTORIES[name]()
    if for_trial and isinstance(learner, RandomForestLearner):
        learner.tree_count = TRIAL_TREE_COUNT
    return learner


__all__ = [
    "LEARNER_FACTORIES",
    "Learner",
    "LightGBMLearner",
    "LogisticLearner",
    "MLPLearner",
    "RandomForestLearner",
    "SMTSLearner",
    "SVMLearner",
    "TrainingData",
    "create_learner",
    "get_method_name",
    "select_learners",
]
