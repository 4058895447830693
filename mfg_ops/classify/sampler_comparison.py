"""The experiment of Lee (2024) on any table: eleven sampling options with three classifiers, repeated five times.

Lee, "Mixed Oversampling Using BAGAN-GP and Oversampling Techniques", doi:10.11627/jksie.2024.47.4.029.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import chain, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfg_ops.classify.learners import Learner, MLPLearner, RandomForestLearner, SVMLearner, TrainingData
from mfg_ops.classify.validation import resolve_positive_code
from mfg_ops.evaluation.confusion import ConfusionMatrix, compute_f1
from mfg_ops.impute import GaussianImputer
from mfg_ops.model_selection import CrossValidationData, downsample_large_classes
from mfg_ops.names import LearnerName, SamplerName
from mfg_ops.oversample.synthesis import SAMPLER_NAMES, generate_samples
from mfg_ops.parallel import limit_blas_threads, map_in_threads
from mfg_ops.preprocessing import TableEncoder

FOLD_COUNT = 5
METRICS = ["f1", "recall", "precision", "accuracy"]
TREE_COUNT = 100  # The paper's 1,000 to 3,000 trees only reduce the variance of the votes slightly.
MAX_ROWS = 20_000
MAX_TUNING_ROWS = 2_000
TUNING_FOLD_COUNT = 3  # One of these folds validates the SVM's hyperparameters.


@limit_blas_threads
def compare_samplers(
    X: pd.DataFrame,
    y: ArrayLike,
    groups: ArrayLike | None = None,
    positive: object = None,
    seed: int = 0,
    report_progress: Callable[[str], None] = lambda _: None,
) -> pd.DataFrame:
    """Cross-validate every sampler with an SVM, a random forest and an MLP.

    Only real samples are scored. As in the paper, no threshold is tuned. The SVM's hyperparameters are selected from
    the paper's grid in each fold, on its real training samples.

    Parameters
    ----------
    X : DataFrame of shape (n_samples, n_features)
        The features. At most `MAX_ROWS` randomly selected rows are used.
    y : array-like of shape (n_samples,)
        The class labels.
    groups : array-like of shape (n_samples,), default=None
        Group labels. A group is never split across folds.
    positive : label, default=None
        The positive class of a binary problem. The default is the minority class.
    seed : int, default=0
        The seed of all random choices.
    report_progress : callable, optional
        Called with a short message at the start of each stage.

    Returns
    -------
    scores : DataFrame
        Indexed by classifier and sampler. Each of `METRICS` has a column with its mean over the folds, and a column
        `<metric>_sd` with its standard deviation.
    """
    indices = np.sort(np.random.default_rng(seed).permutation(len(X))[:MAX_ROWS])
    frame = X.iloc[indices]
    codes, classes = pd.factorize(np.asarray(y)[indices], sort=True)
    positive_code = resolve_positive_code(classes, codes, positive)
    group_labels = None if groups is None else np.asarray(groups)[indices]
    encoded = TableEncoder.from_frame(frame).encode(frame)
    data = CrossValidationData.from_samples(encoded, codes, np.ones(len(codes)), group_labels, FOLD_COUNT, seed)
    data.require_validation_samples()
    test_masks = data.get_validation_masks()
    imputers = [GaussianImputer(random_state=seed).fit(frame[~mask]) for mask in test_masks]
    designs = [imputer.build_design_matrix(frame) for imputer in imputers]
    training_sets = [(design[~mask], codes[~mask]) for design, mask in zip(designs, test_masks, strict=True)]
    report_progress("Oversampling")
    generated = generate_samples(SAMPLER_NAMES, training_sets, seed)
    real_sets = [
        TrainingData.from_real_samples(*training_set, imputer.encoder_, seed)
        for training_set, imputer in zip(training_sets, imputers, strict=True)
    ]
    svms = map_in_threads(lambda real_data: _tune_svm(real_data, positive_code), real_sets)
    samplers = (SamplerName.NONE, *SAMPLER_NAMES)

    def evaluate_sampler(task: tuple[int, str]) -> list[dict[str, Any]]:
        fold_index, sampler = task
        training_data = real_sets[fold_index]
        if sampler == SamplerName.NONE:
            report_progress(f"Fold {fold_index + 1} of {len(test_masks)}")
        else:
            synthetic = generated[sampler, fold_index]
            synthetic = replace(synthetic, X=imputers[fold_index].project_to_valid_values(synthetic.X))
            X_train, y_train = synthetic.append_to(training_data.X, training_data.y)
            training_data = replace(training_data, X=X_train, y=y_train, sample_weight=np.ones(len(y_train)))
        learners: dict[LearnerName, Learner] = {
            LearnerName.SVM: copy(svms[fold_index]),  # Other threads fit the same settings.
            LearnerName.FOREST: RandomForestLearner(TREE_COUNT),
            LearnerName.MLP: MLPLearner(),
        }
        test_mask = test_masks[fold_index]
        records = []
        for name, learner in learners.items():
            y_pred = learner.fit(training_data).decision_function(designs[fold_index][test_mask]).argmax(axis=1)
            metrics = ConfusionMatrix.from_predictions(codes[test_mask], y_pred, positive_code).compute_metrics()
            records.append({"classifier": str(name), "sampler": str(sampler)} | metrics)
        return records

    tasks = product(range(len(test_masks)), samplers)
    fold_scores = pd.DataFrame(chain.from_iterable(map_in_threads(evaluate_sampler, tasks)))
    summary = fold_scores.groupby(["classifier", "sampler"], sort=False)[METRICS].agg(["mean", "std"])
    summary.columns = [metric if statistic == "mean" else f"{metric}_sd" for metric, statistic in summary.columns]
    return summary


def _tune_svm(data: TrainingData, positive_code: int | None) -> SVMLearner:
    """Return the SVM of the paper's grid with the best F1 on a validation split of `data`."""
    feature_count = data.X.shape[1]
    # `SVMLearner` divides gamma by the feature count, so these are the paper's values "auto", 0.1 and 1.
    gammas = (1, 0.1 * feature_count, feature_count)
    candidates = [
        SVMLearner(C, gamma, kernel, max_rows=2 * MAX_ROWS)
        for C, gamma, kernel in product((10, 1, 0.1), gammas, ("rbf", "poly", "linear"))
        if kernel != "linear" or gamma == 1
    ]
    indices, sample_weight = downsample_large_classes(data.y, MAX_TUNING_ROWS, data.seed)
    split = CrossValidationData.from_samples(
        data.X[indices], data.y[indices], sample_weight, None, TUNING_FOLD_COUNT, data.seed
    )
    is_validation = split.fold_indices == 0
    if not is_validation.any():
        return candidates[0]
    training_data = data.select_samples(indices[~is_validation])

    def compute_validation_f1(svm: SVMLearner) -> float:
        y_pred = svm.fit(training_data).decision_function(split.X[is_validation]).argmax(axis=1)
        return compute_f1(split.y[is_validation], y_pred, data.class_count, positive_code, sample_weight[is_validation])

    return max(candidates, key=compute_validation_f1)
