"""Simulated champion-challenger evaluations, which measure the error rates of the verdict. The tests also use them."""

from functools import partial

import numpy as np
import pandas as pd
from production_lines import simulate_autoregression
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri

from mfg_ops.enums import Verdict
from mfg_ops.evaluation.comparison import compare_labels, compute_alpha
from mfg_ops.evaluation.confusion import ConfusionMatrix
from mfg_ops.evaluation.drift import estimate_f1_variance_inflation, has_f1_degraded
from mfg_ops.evaluation.metric import F1_METRIC
from mfg_ops.evaluation.policy import evaluate_comparison, should_replace_challenger
from mfg_ops.evaluation.report import assign_label_blocks

ERROR_CORRELATION = 0.8  # between the latent errors of two models on one sample
BASE_ACCURACY = 0.8
CHALLENGER_COUNT = 200
EVALUATION_ROW_COUNT = 1_000
DAY_COUNT = 200
NEW_ROWS_PER_DAY = 5
RARE_DEFECT_COUNT = 30
SCORE_THRESHOLDS = np.linspace(0, 5, 501)


def simulate_predictions(rng, y_true, accuracy, difficulty, correlation=ERROR_CORRELATION):
    """Return predictions with the expected `accuracy`, which equals the F1 if the classes are balanced.

    `difficulty` is a standard normal value for each sample. Models that share it make correlated errors.
    """
    class_count = y_true.max() + 1
    latent_errors = np.sqrt(correlation) * difficulty + np.sqrt(1 - correlation) * rng.normal(size=len(y_true))
    wrong_labels = (y_true + rng.integers(1, class_count, len(y_true))) % class_count
    return np.where(latent_errors < ndtri(accuracy), y_true, wrong_labels)


def evaluate_challenger(y_true, champion_predictions, challenger_predictions, attempt=1):
    """Return the verdict on the `attempt`-th challenger of a champion, with every sample in its own group."""
    positive = 1 if y_true.max() == 1 else None
    groups = np.arange(len(y_true))
    comparison = compare_labels(
        y_true, champion_predictions, challenger_predictions, groups, positive, compute_alpha(attempt)
    )
    return evaluate_comparison(F1_METRIC, comparison, [])


def is_challenger_better(y_true, champion_predictions, challenger_predictions, attempt=1):
    return evaluate_challenger(y_true, champion_predictions, challenger_predictions, attempt).verdict == Verdict.BETTER


def simulate_better_rate(gain, class_count, correlation=ERROR_CORRELATION, attempt=1, accuracy=BASE_ACCURACY):
    """Return the fraction of challengers with the verdict `better`, when their true accuracy is higher by `gain`."""
    better_count = 0
    for seed in range(CHALLENGER_COUNT):
        rng = np.random.default_rng(seed)
        y_true = rng.integers(class_count, size=EVALUATION_ROW_COUNT)
        difficulty = rng.normal(size=EVALUATION_ROW_COUNT)
        champion_predictions = simulate_predictions(rng, y_true, accuracy, difficulty, correlation)
        challenger_predictions = simulate_predictions(rng, y_true, accuracy + gain, difficulty, correlation)
        better_count += is_challenger_better(y_true, champion_predictions, challenger_predictions, attempt)
    return better_count / CHALLENGER_COUNT


def find_separation(f1, defect_count):
    """Return the mean score of the defects, and the best threshold, that give this F1. Other rows score N(0, 1)."""

    def compute_f1_curve(separation):
        true_positives = defect_count * ndtr(separation - SCORE_THRESHOLDS)
        false_positives = (EVALUATION_ROW_COUNT - defect_count) * ndtr(-SCORE_THRESHOLDS)
        return 2 * true_positives / (defect_count + true_positives + false_positives)

    separation = brentq(lambda value: compute_f1_curve(value).max() - f1, 0, 8)
    return separation, SCORE_THRESHOLDS[compute_f1_curve(separation).argmax()]


def simulate_labels_and_noise(rng, defect_count, noise_count, autocorrelation):
    """Return labels, and standard normal noise of shape (noise_count, n_rows).

    With an `autocorrelation`, the rows are in time order: the defects come in episodes, and the noise is serially
    dependent. With None, the rows have no order.
    """
    if autocorrelation is None:
        return np.arange(EVALUATION_ROW_COUNT) < defect_count, rng.normal(size=(noise_count, EVALUATION_ROW_COUNT))
    risk, *noise = simulate_autoregression(rng, (EVALUATION_ROW_COUNT, 1 + noise_count), autocorrelation).T
    return risk >= np.sort(risk)[-defect_count], np.array(noise)


def simulate_rare_defect_verdicts(
    seeds, champion_f1, gain, correlation, defect_count=RARE_DEFECT_COUNT, autocorrelation=None
):
    """Return the fraction of challengers with the verdict `better`, without and with their probabilities.

    Both models have normally distributed scores with this `correlation`, and their best thresholds.
    """
    separations, thresholds = np.transpose([find_separation(champion_f1 + step, defect_count) for step in (0, gain)])
    verdicts = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        y_true, (shared_noise, *model_noise) = simulate_labels_and_noise(rng, defect_count, 3, autocorrelation)
        noise = np.sqrt(correlation) * shared_noise + np.sqrt(1 - correlation) * np.array(model_noise)
        margins = noise + np.outer(separations, y_true) - thresholds[:, None]
        groups = np.arange(len(y_true)) if autocorrelation is None else assign_label_blocks(y_true, *(margins > 0))
        compare = partial(compare_labels, y_true, *(margins > 0), groups, True)
        probabilities = tuple(pd.DataFrame({"True": expit(values)}) for values in margins)
        comparisons = {"F1 alone": compare(), "with average precision": compare(decision_scores=probabilities)}
        verdicts.append({name: evaluate_comparison(F1_METRIC, item, []).verdict for name, item in comparisons.items()})
    return pd.DataFrame(verdicts).eq(Verdict.BETTER).mean()


def simulate_degradation_rate(seeds, validation_f1, production_f1, defect_count, autocorrelation):
    """Return the fraction of champions whose production F1 is reported as degraded, given the two true scores."""
    score_models = [find_separation(f1, defect_count) for f1 in (validation_f1, production_f1)]

    def simulate_labels(rng, separation, threshold):
        y_true, (noise,) = simulate_labels_and_noise(rng, defect_count, 1, autocorrelation)
        if autocorrelation is None:
            y_true = rng.permutation(y_true)
        return y_true, noise + separation * y_true > threshold

    results = []
    for rng in map(np.random.default_rng, seeds):
        validation, production = (simulate_labels(rng, *model) for model in score_models)
        matrices = (ConfusionMatrix.from_predictions(*labels, True) for labels in (validation, production))
        results.append(has_f1_degraded(*matrices, estimate_f1_variance_inflation(*production, True)))
    return np.mean(results)


def count_false_promotions(seed, replace_rows=False):
    """Count the automatic promotions in `DAY_COUNT` nightly runs that each train an equally good version.

    The evaluation rows grow by `NEW_ROWS_PER_DAY` or, with `replace_rows`, are all new every day: the worst case.
    """
    rng = np.random.default_rng(seed)
    row_count = (
        EVALUATION_ROW_COUNT * DAY_COUNT if replace_rows else EVALUATION_ROW_COUNT + NEW_ROWS_PER_DAY * DAY_COUNT
    )
    y_true = rng.integers(2, size=row_count)
    difficulty = rng.normal(size=row_count)
    predictions = {0: simulate_predictions(rng, y_true, BASE_ACCURACY, difficulty)}
    champion = 0
    challenger = None
    promotion_count = 0
    for version in range(1, DAY_COUNT + 1):
        if replace_rows:
            rows = slice(EVALUATION_ROW_COUNT * (version - 1), EVALUATION_ROW_COUNT * version)
        else:
            rows = slice(EVALUATION_ROW_COUNT + NEW_ROWS_PER_DAY * version)
        predictions = {key: values for key, values in predictions.items() if key in (champion, challenger)}
        predictions[version] = simulate_predictions(rng, y_true, BASE_ACCURACY, difficulty)
        evaluate = partial(evaluate_challenger, y_true[rows], predictions[champion][rows])

        result = evaluate(predictions[version][rows], attempt=version - champion)
        if challenger is None:
            challenger = version
        else:
            challenger_result = evaluate(predictions[challenger][rows], attempt=challenger - champion)
            is_new_version_better = partial(
                is_challenger_better, y_true[rows], predictions[challenger][rows], predictions[version][rows]
            )
            if should_replace_challenger(challenger_result, result, False, is_new_version_better):
                challenger = version
            else:
                result = challenger_result
        if result.verdict == Verdict.BETTER:
            champion = challenger
            challenger = None
            promotion_count += 1
    return promotion_count
