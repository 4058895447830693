"""The selection of the alerts that a channel receives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import ChannelConfig, FilterGroupConfig, PlantConfig
from mfg_ops.config.filters import UnitConfig
from mfg_ops.enums import Severity
from mfg_ops.store.repositories.alerts import Alert


@dataclass(frozen=True)
class Route:
    """The entries of `alerts.to` that have one URL. The channel receives an alert that matches any of them."""

    entries: Sequence[ChannelConfig]
    config: PlantConfig

    def matches_alert(self, subject: AlertSubject, kind: str, severity: Severity) -> bool:
        """Return whether an entry's conditions all hold. A system resource has no group and no area."""
        area = get_unit_config(self.config.filters, subject).area
        return any(
            severity.rank >= entry.severity.rank
            and (not entry.kinds or kind in entry.kinds)
            and (not entry.groups or subject.group in entry.groups)
            and (not entry.areas or area in entry.areas)
            for entry in self.entries
        )

    def select_alert_ids(self, open_alerts: Sequence[Alert], now: datetime) -> list[int]:
        """Return the ids of the `open_alerts` that match and are not silenced at `now`."""
        return [
            alert.id
            for alert in open_alerts
            if not alert.is_silenced(now) and self.matches_alert(alert.subject, alert.kind, alert.severity)
        ]


def get_unit_config(groups: Mapping[str, FilterGroupConfig], subject: AlertSubject) -> UnitConfig:
    """Return the settings of `subject`. They are empty unless it is a unit of one of `groups`."""
    group = groups.get(subject.group or "")
    return group.get_unit(subject.name) if group else UnitConfig()
