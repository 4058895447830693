"""The `defect_rate` alert, which is raised once for each episode of a high flagged share."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.evaluation.defect_rate import MAX_ROW_COUNT, ControlLimit, estimate_control_limit, evaluate_newest_rows
from mfg_ops.kinds.classification.evaluation import CONFUSION_MATRIX_DETAIL_KEY
from mfg_ops.lifecycle.champion import LoadedChampion
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import BoolArray, normalize_label
from mfg_ops.store.repositories import scoring
from mfg_ops.store.repositories.scoring import Episode


def check_defect_rate(context: StepContext, champion: LoadedChampion, scored_count: int) -> list[CheckResult]:
    """Test the model's newest predictions after `scored_count` were stored, and record the start or end of an episode.

    The limit is fixed during an episode, so that a lasting rise does not become the baseline. The rows of finished
    episodes are not part of later baselines.
    """
    store = context.store
    rows = scoring.load_newest_flags(store, context.name, MAX_ROW_COUNT)
    episodes = scoring.list_episodes(store, context.name)
    open_episode = next((episode for episode in episodes if episode.last_key is None), None)
    rows = rows[~_find_episode_rows(rows.index, episodes)]
    flags = rows.to_numpy(dtype=bool)
    limit = open_episode.limit if open_episode else estimate_control_limit(flags, scored_count)
    if limit is None:
        return []
    limit = _apply_validation_share(limit, champion)
    verdict = evaluate_newest_rows(flags, limit)
    if verdict is None:
        return []

    subject = AlertSubject.for_system(context.name)
    first_key = rows.index[-verdict.row_count]
    measurement = f"{verdict.share:.1%} of the last {verdict.row_count:,} rows are flagged"
    if not verdict.is_elevated:
        if open_episode:
            scoring.end_episode(store, context.name, first_key)
        text = f"The defect rate is back within its control limit: {measurement}."
        return [CheckResult(subject, AlertKind.DEFECT_RATE, None, text)]
    if not open_episode:
        scoring.start_episode(store, context.name, first_key, limit)
    text = (
        f"The predicted defect rate has risen: {measurement}, since about {first_key}. The usual share is "
        f"{limit.baseline_share:.1%}, and the control limit is {limit.get_limit(verdict.row_count):.1%}. Check the "
        f"process. `mfg-ops predictions {context.name} --flagged` lists the rows with their reasons."
    )
    return [CheckResult(subject, AlertKind.DEFECT_RATE, Severity.WARNING, text)]


def _find_episode_rows(keys: pd.Index, episodes: list[Episode]) -> BoolArray:
    """Return the mask of the `keys`, which are in time order, that belong to a finished episode."""
    is_in_episode = np.zeros(len(keys), dtype=bool)
    for episode in episodes:
        if episode.last_key is not None:
            start, end = keys.get_indexer([episode.first_key, episode.last_key])
            is_in_episode[max(start, 0) : end + 1] = True
    return is_in_episode


def _apply_validation_share(limit: ControlLimit, champion: LoadedChampion) -> ControlLimit:
    """Raise `limit` to the share that the champion flagged in validation.

    The baseline may consist of its training rows, of which an overfitted model flags fewer than of new rows.
    """
    matrix = champion.metadata.details.get(CONFUSION_MATRIX_DETAIL_KEY)
    if matrix is None:
        return limit
    default_class = normalize_label(champion.estimator.default_class_)
    is_flagged_class = [normalize_label(name) != default_class for name in matrix["classes"]]
    if all(is_flagged_class):
        return limit
    counts = np.sum(matrix["counts"], axis=0)
    share = float(counts[is_flagged_class].sum() / counts.sum())
    return replace(limit, baseline_share=max(limit.baseline_share, share), upper_share=max(limit.upper_share, share))
