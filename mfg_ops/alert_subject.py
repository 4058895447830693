"""The entity that an alert refers to."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class AlertSubject:
    """A unit of a group, such as a filter, or a system resource: a table, a model, a step or the nightly run.

    Attributes
    ----------
    name : str
        The name of the unit or of the system resource.
    group : str or None
        The group of the unit, or None for a system resource.
    """

    name: str
    group: str | None = None

    @classmethod
    def for_unit(cls, group: str, unit: str) -> Self:
        """Return the subject for `unit` in `group`."""
        return cls(unit, group)

    @classmethod
    def for_system(cls, name: str) -> Self:
        """Return the subject for the table, model, step or DAG called `name`."""
        return cls(name)

    @classmethod
    def from_columns(cls, group: str, unit: str) -> Self:
        """Return the subject for the `group` and `unit` values that `to_columns` produces."""
        return cls(unit, group or None)

    @property
    def is_system(self) -> bool:
        """Whether the subject is a system resource and not a unit."""
        return self.group is None

    def to_columns(self) -> dict[str, str]:
        """Return the `group` and `unit` values of the SQL and JSON forms. A system resource has an empty `group`."""
        return {"group": self.group or "", "unit": self.name}
