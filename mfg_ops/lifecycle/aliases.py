"""The synchronization of a model's aliases in MLflow with the decision log and the champion's copy in the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.enums import AlertKind, DecisionAction, ModelAlias
from mfg_ops.lifecycle.champion_checks import check_champion_change
from mfg_ops.pipeline import StepContext
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import decisions, versions
from mfg_ops.store.repositories.decisions import AUTOMATIC_ACTOR, MLFLOW_ACTOR, Decision
from mfg_ops.store.repositories.versions import ChampionCopy

if TYPE_CHECKING:
    from mfg_ops.registry.client import Registry
    from mfg_ops.registry.entities import RegisteredVersion

DECISION_TAG = "decision"  # The version tag that shows the last decision on it.


@dataclass
class AliasManager:
    """The aliases and the decision log of one model. Use `open_alias_manager` to create one.

    MLflow's aliases are the source of truth. `reconcile` updates the store after any change to them, including a change
    in the MLflow UI and one by a process that was killed before it updated the store.
    """

    context: StepContext
    registry: Registry
    champion: int | None = None
    challenger: int | None = None
    decision_log: list[Decision] = field(default_factory=list)

    @property
    def store(self) -> Database:
        """The connection to the store."""
        return self.context.store

    @property
    def model_name(self) -> str:
        """The name of the registered model."""
        return self.context.name

    @property
    def champion_history(self) -> list[int]:
        """The champions up to the current one, oldest first, without those that were rolled back."""
        return decisions.build_champion_history(self.decision_log)

    @property
    def is_auto_promotion_paused(self) -> bool:
        """Whether the last manual change of the champion was a rollback."""
        manual_actions = [
            decision.action
            for decision in self._champion_decisions
            if decision.by != AUTOMATIC_ACTOR and decision.version
        ]
        return manual_actions[-1:] == [DecisionAction.ROLLBACK]

    def is_rejected(self, version_number: int) -> bool:
        """Return whether the last decision on a version was a rejection."""
        actions = [decision.action for decision in self.decision_log if decision.version == version_number]
        return actions[-1:] == [DecisionAction.REJECT]

    def require_version(self, version_number: int) -> RegisteredVersion:
        """Return a version of the model, or raise UsageError if it does not exist."""
        return self.registry.require_version(self.model_name, version_number)

    def apply_decision(self, action: DecisionAction, version_number: int, by: str, reason: str) -> None:
        """Record a decision and move the alias. The record is written first, so an interruption cannot lose it."""
        decisions.create_decision(self.store, self.model_name, action, version_number, self.champion, by, reason)
        if action == DecisionAction.REJECT:
            self.registry.set_alias(self.model_name, ModelAlias.CHALLENGER, None)
        else:
            self.registry.set_alias(self.model_name, ModelAlias.CHAMPION, version_number)
        self.reconcile()

    def set_challenger(self, version_number: int) -> None:
        """Move the challenger alias to a version."""
        self.registry.set_alias(self.model_name, ModelAlias.CHALLENGER, version_number)
        self.reconcile()

    def reconcile(self) -> None:
        """Read the aliases from MLflow, and update the decision log, the store's copies and the alerts to match."""
        aliases = self.registry.get_aliases(self.model_name)
        self.champion = aliases.get(ModelAlias.CHAMPION)
        self.challenger = aliases.get(ModelAlias.CHALLENGER)
        for decision in decisions.list_decisions(self.store, self.model_name):
            if not decision.is_applied:
                self._resolve_pending_decision(decision)
        self.decision_log = decisions.list_decisions(self.store, self.model_name)
        self._record_external_champion_change()
        if self.challenger and self.challenger == self.champion:
            self.registry.set_alias(self.model_name, ModelAlias.CHALLENGER, None)
            self.challenger = None
        self._update_stored_aliases()

    @property
    def _champion_decisions(self) -> list[Decision]:
        """The promotions and rollbacks, oldest first."""
        return [decision for decision in self.decision_log if decision.action != DecisionAction.REJECT]

    def _resolve_pending_decision(self, decision: Decision) -> None:
        """Mark `decision` as applied if the aliases reflect it, and otherwise delete it."""
        if decision.action == DecisionAction.REJECT:
            is_applied = self.challenger != decision.version
        else:
            is_applied = self.champion == decision.version
        if not is_applied:
            decisions.delete_decision(self.store, decision)
            return
        if decision.version:
            description = f"{decision.action} by {decision.by}, {decision.at:%Y-%m-%d}. {decision.reason}"
            self.registry.set_version_tags(self.model_name, decision.version, {DECISION_TAG: description.strip()})
        decisions.mark_applied(self.store, decision)

    def _record_external_champion_change(self) -> None:
        """Add a decision to the log if the champion alias differs from the last logged champion."""
        champion_decisions = self._champion_decisions
        logged_champion = champion_decisions[-1].version if champion_decisions else None
        if self.champion == logged_champion:
            return
        is_earlier_champion = self.champion in self.champion_history[:-1]
        action = DecisionAction.ROLLBACK if is_earlier_champion else DecisionAction.PROMOTE
        reason = "The alias was moved in MLflow."
        self._resolve_pending_decision(
            decisions.create_decision(
                self.store, self.model_name, action, self.champion, logged_champion, MLFLOW_ACTOR, reason
            )
        )
        self.decision_log = decisions.list_decisions(self.store, self.model_name)

    def _update_stored_aliases(self) -> None:
        """Save the aliases, the champion's archive and the resulting alerts in one transaction, if an alias moved."""
        stored = versions.get_alias_versions(self.store, self.model_name)
        has_champion_changed = stored.champion != self.champion
        if not has_champion_changed and stored.challenger == self.challenger:
            return
        check_results = []
        if has_champion_changed:
            check_results = check_champion_change(self.context, self.registry, self._champion_decisions[-1])
        with self.store.open_transaction():
            if has_champion_changed:
                versions.save_champion(self.store, self.model_name, self._download_champion())
            versions.save_challenger(self.store, self.model_name, self.challenger)
            subject = AlertSubject.for_system(self.model_name)
            update_alerts(self.store, [CheckResult(subject, AlertKind.REVIEW, None)], self.context.as_of)
            for check_result in check_results:  # Two results can refer to one alert, so each needs its own call.
                update_alerts(self.store, [check_result], self.context.as_of)

    def _download_champion(self) -> ChampionCopy | None:
        if self.champion is None:
            return None
        version = self.require_version(self.champion)
        return ChampionCopy(version.number, version.fingerprint, self.registry.download_archive(version))


@contextmanager
def open_alias_manager(context: StepContext, registry: Registry) -> Iterator[AliasManager]:
    """Lock the model's aliases, so that concurrent decisions are serialized, and yield a reconciled manager."""
    # The lock name must match that of earlier releases, which may run against the same store during an upgrade.
    with context.store.hold_lock(f"ledger {context.name}"):
        alias_manager = AliasManager(context, registry)
        alias_manager.reconcile()
        yield alias_manager


def reconcile_aliases(context: StepContext, registry: Registry) -> None:
    """Update the store to match the model's aliases in MLflow."""
    with open_alias_manager(context, registry):
        pass
