"""The `historian` key of plant.yaml, which replaces the table, time, tag and value columns of sensor readings."""

from enum import StrEnum
from typing import Any, Self

from pydantic import Field, model_validator

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import OneOrMore

# Every historian is read as a table with these columns.
HISTORIAN_TAG = "tag"
HISTORIAN_TIME = "time"
HISTORIAN_VALUE = "value"


class HistorianKind(StrEnum):
    """The products whose tables can be read."""

    IGNITION = "ignition"
    THINGSBOARD = "thingsboard"
    HOME_ASSISTANT = "home_assistant"
    TELEGRAF = "telegraf"


class HistorianConfig(ConfigSection):
    """The tables of a historian in the source."""

    kind: HistorianKind
    schema_: str | None = Field(None, alias="schema")
    scope: OneOrMore[str] = ()  # Ignition's driver ids or ThingsBoard's tenant ids.
    table: str | None = None  # Telegraf's measurement.
    unit: OneOrMore[str] = ()  # The Telegraf tags that identify a unit.

    @model_validator(mode="after")
    def _validate_kind_keys(self) -> Self:
        if self.kind != HistorianKind.TELEGRAF and (self.table or self.unit):
            raise ValueError(f'"table" and "unit" apply only to telegraf. Remove them for {self.kind}.')
        if self.scope and self.kind not in (HistorianKind.IGNITION, HistorianKind.THINGSBOARD):
            raise ValueError(f'"scope" applies only to ignition and thingsboard. Remove it for {self.kind}.')
        return self


def expand_historian_keys(raw_group: dict[str, Any]) -> dict[str, Any]:
    """Return a filter group that sets `historian`, with the keys that the historian replaces filled in.

    A Telegraf measurement resembles a plain table, so the group's `table` and `unit` are passed to the historian.
    """
    group = {key: value for key, value in raw_group.items() if value is not None}
    historian = group["historian"]
    if not isinstance(historian, dict):
        historian = {"kind": historian}
    if historian.get("kind") == HistorianKind.TELEGRAF:
        historian = {"table": group.pop("table", None), "unit": group.get("unit")} | historian

    tags = group.get("tags", {})
    if not isinstance(tags, dict):
        return raw_group  # The validation of `tags` reports this.
    replaced_keys: list[str] = [key for key in ("table", "query", "time") if key in group]
    replaced_keys += [f"tags.{key}" for key in ("tag", "value") if key in tags]
    if replaced_keys:
        raise ValueError(f'"historian" defines the tables and their columns. Remove "{replaced_keys[0]}".')

    tags = tags | {"tag": HISTORIAN_TAG, "value": HISTORIAN_VALUE}
    if not tags.get("units") and not tags.get("pattern"):
        is_home_assistant = historian.get("kind") == HistorianKind.HOME_ASSISTANT
        tags["pattern"] = "sensor.{unit}_{name}" if is_home_assistant else "{unit}/{name}"
    return group | {"historian": historian, "time": HISTORIAN_TIME, "tags": tags}
