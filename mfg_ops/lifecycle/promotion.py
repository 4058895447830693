"""The assignment of the challenger and champion aliases after a training step."""

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.config import PromotionMode
from mfg_ops.enums import AlertKind, DecisionAction, Severity, Verdict
from mfg_ops.evaluation.policy import should_replace_challenger
from mfg_ops.lifecycle.aliases import DECISION_TAG, AliasManager
from mfg_ops.lifecycle.review import VersionReviewer, get_evaluation_result
from mfg_ops.registry.entities import RegisteredVersion
from mfg_ops.store.repositories import versions
from mfg_ops.store.repositories.decisions import AUTOMATIC_ACTOR

# This tag is written last. A version without it was registered by a step that did not finish, and is treated as new.
PUBLISHED_TAG = "mfg_ops.placed"


def publish_version(alias_manager: AliasManager, reviewer: VersionReviewer, version: RegisteredVersion) -> int | None:
    """Review `version`, which matches the current data and config, and update the aliases.

    Returns the number of the version that was promoted, if any. Calling it again after an interruption is safe.
    """
    if _competes_for_challenger(alias_manager, reviewer, version):
        _assign_challenger_alias(alias_manager, reviewer, version.number)
    promoted_version = _apply_promotion_policy(alias_manager, reviewer)
    if not is_published(version):
        alias_manager.registry.set_version_tags(version.name, version.number, {PUBLISHED_TAG: "yes"})
    versions.save_published_version(alias_manager.store, version.name, version.number)
    return promoted_version


def is_published(version: RegisteredVersion) -> bool:
    """Return whether `publish_version` had completed for `version` when its tags were read."""
    return PUBLISHED_TAG in version.tags


def _competes_for_challenger(
    alias_manager: AliasManager, reviewer: VersionReviewer, version: RegisteredVersion
) -> bool:
    """Return whether `version` competes for the challenger alias.

    An existing version competes when the data or config has reverted to it, or when the champion is unusable. It does
    not compete in every run, which would reverse a reviewer's choice of another version.
    """
    if version.number == alias_manager.champion or alias_manager.is_rejected(version.number):
        return False
    if not is_published(version):
        # A reviewer can decide between the registration and the lock, so the tags are read again.
        return DECISION_TAG not in alias_manager.require_version(version.number).tags
    last_published = versions.get_published_version(alias_manager.store, version.name)
    if last_published is None:
        last_published = alias_manager.registry.require_version(version.name).number
    return version.number != last_published or bool(reviewer.describe_champion_incompatibility())


def _assign_challenger_alias(alias_manager: AliasManager, reviewer: VersionReviewer, version_number: int) -> None:
    """Review a version, and make it the challenger unless the current challenger has priority."""
    result = reviewer.evaluate_version(version_number)
    challenger = alias_manager.challenger
    if challenger == version_number:
        return
    if challenger is not None:
        challenger_review = reviewer.review_version(challenger)
        if not should_replace_challenger(
            get_evaluation_result(challenger_review),
            result,
            challenger_review.was_better,
            lambda: reviewer.is_significantly_better(version_number, challenger),
        ):
            return
    alias_manager.set_challenger(version_number)
    reviewer.champion = alias_manager.champion  # The lock does not prevent an alias move in the MLflow UI.


def _apply_promotion_policy(alias_manager: AliasManager, reviewer: VersionReviewer) -> int | None:
    """Promote a better challenger and return its number, or raise the `review` alert if it needs a reviewer."""
    if alias_manager.challenger is None:
        return None
    review = reviewer.review_version(alias_manager.challenger)
    if review.verdict != Verdict.BETTER:
        return None
    context = alias_manager.context
    reasons = " ".join(get_evaluation_result(review).reasons)
    # An unusable champion is replaced under `promotion: review` too, because the alternative is the baseline.
    is_automatic = (
        review.champion is None or context.config.get_model_entry(context.name).promotion == PromotionMode.AUTO
    )
    if alias_manager.champion is None or (is_automatic and not alias_manager.is_auto_promotion_paused):
        alias_manager.apply_decision(DecisionAction.PROMOTE, review.version, AUTOMATIC_ACTOR, reasons)
        return review.version
    text = (
        f"Version {review.version} is better than the champion, version {alias_manager.champion}. {reasons} "
        f"Read its model card, then run `mfg-ops promote {context.name}` or `mfg-ops reject {context.name}`."
    )
    check_result = CheckResult(AlertSubject.for_system(context.name), AlertKind.REVIEW, Severity.INFO, text)
    update_alerts(context.store, [check_result], context.as_of)
    return None
