"""A reviewer's decisions on a model: promotion, rejection and rollback."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mfg_ops.config import PromotionMode
from mfg_ops.context import PlantContext
from mfg_ops.enums import DecisionAction, Verdict
from mfg_ops.errors import MfgOpsError, UsageError, require_known_name
from mfg_ops.lifecycle.aliases import AliasManager, open_alias_manager
from mfg_ops.pipeline import StepContext
from mfg_ops.services.rescoring import rescore_model
from mfg_ops.services.submissions import StaleStateError
from mfg_ops.steps.runner import get_effective_time
from mfg_ops.store.repositories import versions


class PromotionRefusedError(MfgOpsError):
    """A version is worse or blocked. `objection` is the message without its remedy for the command line."""

    def __init__(self, objection: str) -> None:
        super().__init__(f"{objection} To promote it, add --force.")
        self.objection = objection


@dataclass(frozen=True)
class DecisionResult:
    """The outcome of a decision.

    Attributes
    ----------
    version : int
        The new champion, or the rejected version.
    is_recorded : bool
        False if nothing changed, because the promoted version was already the champion.
    pauses_auto_promotion : bool
        Whether the decision suspends `promotion: auto` until the next manual promotion.
    rescoring_error : str or None
        The error message if the champion changed and updating its predictions failed.
    """

    model_name: str
    action: DecisionAction
    version: int
    is_recorded: bool = True
    pauses_auto_promotion: bool = False
    rescoring_error: str | None = None


def promote_version(
    plant: PlantContext,
    name: str,
    actor: str,
    reason: str,
    version: int | None = None,
    force: bool = False,
    expected_decision_count: int | None = None,
) -> DecisionResult:
    """Make `version`, by default the challenger, the champion of model `name`.

    The version is first evaluated against the current champion, unless that result is already stored. A version that
    is worse or blocked is promoted only with `force`. If `expected_decision_count` is given, the promotion is refused
    unless the model still has that many decisions.
    """

    def apply_promotion(aliases: AliasManager) -> DecisionResult:
        selected_version = aliases.challenger if version is None else version
        if selected_version is None:
            raise UsageError(f"{name} has no challenger. To promote another version, give its number.")
        if selected_version == aliases.champion:
            return DecisionResult(name, DecisionAction.PROMOTE, selected_version, is_recorded=False)
        aliases.require_version(selected_version)

        stored_reason = reason
        objection = _describe_objection(aliases, selected_version)
        if objection is not None:
            if not force:
                raise PromotionRefusedError(f"Version {selected_version} of {name} {objection}")
            stored_reason = f"{reason} Forced, although it {objection}".strip()
        aliases.apply_decision(DecisionAction.PROMOTE, selected_version, actor, stored_reason)
        return DecisionResult(name, DecisionAction.PROMOTE, selected_version)

    return _execute_decision(plant, name, apply_promotion, expected_decision_count)


def reject_challenger(
    plant: PlantContext, name: str, actor: str, reason: str, expected_version: int | None = None
) -> DecisionResult:
    """Remove the challenger alias of model `name`.

    If `expected_version` is given, the decision is refused unless that version is still the challenger.
    """

    def apply_rejection(aliases: AliasManager) -> DecisionResult:
        challenger = aliases.challenger
        if expected_version not in (None, challenger):
            raise StaleStateError(name)
        if challenger is None:
            raise UsageError(f"{name} has no challenger.")
        aliases.apply_decision(DecisionAction.REJECT, challenger, actor, reason)
        return DecisionResult(name, DecisionAction.REJECT, challenger)

    return _execute_decision(plant, name, apply_rejection)


def roll_back_champion(
    plant: PlantContext, name: str, actor: str, reason: str, expected_decision_count: int | None = None
) -> DecisionResult:
    """Restore the most recent earlier champion of model `name` that is still registered.

    If `expected_decision_count` is given, the rollback is refused unless the model still has that many decisions.
    """

    def apply_rollback(aliases: AliasManager) -> DecisionResult:
        earlier_champions = [
            version
            for version in aliases.champion_history
            if version != aliases.champion and aliases.registry.find_version(name, version)
        ]
        if not earlier_champions:
            raise UsageError(f"{name} has no earlier champion to roll back to.")
        restored_version = earlier_champions[-1]
        aliases.apply_decision(DecisionAction.ROLLBACK, restored_version, actor, reason)
        is_automatic = plant.config.get_model_entry(name).promotion == PromotionMode.AUTO
        return DecisionResult(name, DecisionAction.ROLLBACK, restored_version, pauses_auto_promotion=is_automatic)

    return _execute_decision(plant, name, apply_rollback, expected_decision_count)


def _execute_decision(
    plant: PlantContext,
    name: str,
    apply_decision: Callable[[AliasManager], DecisionResult],
    expected_decision_count: int | None = None,
) -> DecisionResult:
    """Call `apply_decision` under the model's alias lock, and then rescore if the champion changed."""
    require_known_name(name, plant.config.model_names, "model")
    with plant.open_store() as store, plant.open_registry() as registry:
        context = StepContext(plant, store, name, get_effective_time(store))
        previous_champion = versions.get_alias_versions(store, name).champion
        try:
            with open_alias_manager(context, registry) as aliases:
                if expected_decision_count not in (None, len(aliases.decision_log)):
                    raise StaleStateError(name)
                result = apply_decision(aliases)
        finally:
            # Opening the manager applies an alias change that was made in MLflow, even if the decision is refused.
            has_new_champion = versions.get_alias_versions(store, name).champion != previous_champion
            rescoring_error = rescore_model(context) if has_new_champion else None
    return replace(result, rescoring_error=rescoring_error)


def _describe_objection(aliases: AliasManager, version: int) -> str | None:
    """Evaluate `version`, and return "is worse" or "is blocked" with the reasons, or None if it may be promoted."""
    from mfg_ops.lifecycle.review import VersionReviewer  # This imports pandas and scikit-learn.

    evaluation = VersionReviewer(aliases.context, aliases.registry, aliases.champion).evaluate_version(version)
    if not evaluation.needs_force:
        return None
    state = "worse" if evaluation.verdict == Verdict.WORSE else "blocked"
    return f"is {state}. {' '.join(evaluation.reasons)}"
