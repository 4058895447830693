"""The alert checks on a change of champion that did not pass through `mfg-ops promote`."""

import logging
from typing import TYPE_CHECKING

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.enums import AlertKind, DecisionAction, Severity
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories import versions
from mfg_ops.store.repositories.decisions import AUTOMATIC_ACTOR, MLFLOW_ACTOR, Decision

if TYPE_CHECKING:
    from mfg_ops.registry.client import Registry

logger = logging.getLogger(__name__)


def check_champion_change(context: StepContext, registry: Registry, decision: Decision) -> list[CheckResult]:
    """Return the check results for a `decision` that changed the champion, in the order in which to apply them."""
    subject = AlertSubject.for_system(context.name)
    blocking_reasons = _find_blocking_reasons(context, registry, decision) if decision.by == MLFLOW_ACTOR else []
    if blocking_reasons:
        remedy = f"Move it back to version {decision.previous}" if decision.previous else "Remove it"
        text = (
            f"The champion alias was moved in MLflow to version {decision.version}, which is blocked. "
            f"{remedy}, or promote another version. {' '.join(blocking_reasons)}"
        )
        return [
            CheckResult(subject, AlertKind.BLOCKED_CHAMPION, None),  # Resolves the alert on a blocked predecessor.
            CheckResult(subject, AlertKind.BLOCKED_CHAMPION, Severity.WARNING, text),
        ]

    resolution = f"Version {decision.previous} is no longer the champion."
    check_results = [CheckResult(subject, AlertKind.BLOCKED_CHAMPION, None, resolution)]
    review = versions.get_review(context.store, context.name, decision.version)
    has_replaced_unusable_champion = review is not None and review.champion is None and decision.previous is not None
    if has_replaced_unusable_champion and decision.by == AUTOMATIC_ACTOR:
        text = (
            f"Version {decision.version} was promoted without review. {decision.reason} "
            "If the config change was unintended, revert it."
        )
        check_results.append(CheckResult(subject, AlertKind.REVIEW, Severity.INFO, text))
    return check_results


def _find_blocking_reasons(context: StepContext, registry: Registry, decision: Decision) -> list[str]:
    """Evaluate the new champion with the current data and config, or use its stored review if that fails."""
    from mfg_ops.lifecycle.review import VersionReviewer, get_evaluation_result  # It imports pandas and SciPy.

    if decision.version is None:
        return []
    review: versions.Review | None
    try:
        reviewer = VersionReviewer(context, registry, champion=decision.previous)
        if decision.action == DecisionAction.ROLLBACK:  # A loss against the withdrawn version does not block it.
            return reviewer.find_blocking_issues(decision.version)
        review = reviewer.review_version(decision.version)
    except Exception as error:  # An alias move must take effect even if the version cannot be evaluated.
        message = context.plant.redact_secrets(str(error))
        logger.warning("Cannot review version %s of %s: %s", decision.version, context.name, message)
        review = versions.get_review(context.store, context.name, decision.version)
    return get_evaluation_result(review).reasons if review and review.is_blocked else []
