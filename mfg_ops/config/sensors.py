"""The `tables.NAME.sensors` section of plant.yaml, which joins sensor readings to each record."""

import re
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import (
    Bounds,
    DurationDays,
    Fraction,
    OneOrMore,
    Sentinels,
    TimeZoneOverride,
    allow_shorthand,
    parse_duration_days,
)
from mfg_ops.config.historian import HISTORIAN_TAG, HISTORIAN_TIME, HISTORIAN_VALUE, HistorianConfig
from mfg_ops.config.models import Delay

NAME_FIELD = "name"
FIELD_PATTERN = re.compile(r"\{([^{}]+)\}")


class Statistic(StrEnum):
    """A statistic of the readings in a window. The store keeps them in this order."""

    MEAN = "mean"
    STD = "std"
    MIN = "min"
    MAX = "max"
    FIRST = "first"
    LAST = "last"
    SLOPE = "slope"
    DURATION = "duration"
    SUM = "sum"
    COUNT = "count"


TIME_STATISTICS = frozenset({Statistic.FIRST, Statistic.LAST, Statistic.SLOPE, Statistic.DURATION})


def _parse_window(raw_value: Any) -> str:
    """Return a valid duration as it appears in feature names, such as "8h"."""
    parse_duration_days(raw_value)
    label = str(raw_value).replace(" ", "").lower()
    return label if label[-1].isalpha() else f"{label}d"


def _parse_join(raw_value: Any) -> Any:
    """Expand a column or a list of columns, which have the same name in both tables, to a mapping."""
    if isinstance(raw_value, dict):
        return raw_value
    return {str(name): name for name in (raw_value if isinstance(raw_value, list) else [raw_value])}


class SensorTagsConfig(ConfigSection):
    """The layout of a table that has one row for each tag and time."""

    tag: str = HISTORIAN_TAG
    value: str = HISTORIAN_VALUE
    pattern: str = f"{{{NAME_FIELD}}}"  # Such as "{line}/{name}". The other fields are join columns.

    @property
    def fields(self) -> list[str]:
        """The names in braces in `pattern`."""
        return FIELD_PATTERN.findall(self.pattern)


class SensorConfig(ConfigSection):
    """A table of readings, and the windows over which they are summarized for each record."""

    table: str | None = None
    query: str | None = None
    historian: Annotated[HistorianConfig | None, allow_shorthand("kind")] = None
    time: str | None = None
    timezone: TimeZoneOverride = None
    tags: SensorTagsConfig | None = None
    # Maps each column of the records to a column of the readings, or to a field of the tag pattern.
    join: Annotated[dict[str, str], BeforeValidator(_parse_join, json_schema_input_type=dict[str, str] | list[str])] = (
        Field(default={})
    )
    windows: OneOrMore[Annotated[str, BeforeValidator(_parse_window)]] = ()
    start: str | None = None
    delay: Delay = Field(default_factory=timedelta)
    phase: str | None = None
    columns: OneOrMore[str] = ()
    statistics: OneOrMore[Statistic] = ()
    max_gap: DurationDays | None = None
    min_coverage: Fraction = 0.5
    missing: Sentinels = ()
    bounds: dict[str, Bounds] = Field(default={})

    @model_validator(mode="before")
    @classmethod
    def _expand_historian(cls, raw_section: Any) -> Any:
        if not isinstance(raw_section, dict) or not raw_section.get("historian"):
            return raw_section
        tags = raw_section.get("tags") or {}
        if raw_section.get("time") or (isinstance(tags, dict) and tags.keys() & {"tag", "value"}):
            raise ValueError('"historian" defines the columns. Remove "time", "tags.tag" and "tags.value".')
        return raw_section | {"time": HISTORIAN_TIME, "tags": tags}

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        problems = []
        if [self.table, self.query, self.historian].count(None) != 2:
            problems.append('set one of "table", "query" and "historian", to define the source of the readings.')
        if not (self.join or self.has_interval):
            problems.append('set "windows", "start" or "join", to select the readings of each record.')
        if self.windows and self.start:
            problems.append('"windows" and "start" both define the start of a window. Keep one.')
        if not self.time and (self.needs_timestamps or TIME_STATISTICS.intersection(self.statistics)):
            problems.append(
                'set "time" to the time column of the readings. "windows", "start", "delay", "max_gap" and the '
                "statistics first, last, slope and duration need it."
            )
        fields = self.tags.fields if self.tags else [NAME_FIELD]
        if (
            NAME_FIELD not in fields
            or len(set(fields)) < len(fields)
            or set(fields) - {NAME_FIELD, *self.join.values()}
        ):
            problems.append('tags.pattern must contain {name} once, and its other fields must be listed in "join".')
        if problems:
            raise ValueError("\n".join(problems))
        return self

    @property
    def has_interval(self) -> bool:
        """Whether a window has a start. Otherwise it has all readings that match the join."""
        return bool(self.windows or self.start)

    @property
    def needs_timestamps(self) -> bool:
        """Whether the times of the readings must be timestamps, and not numbers."""
        return bool(self.has_interval or self.delay or self.max_gap)

    @property
    def window_lengths(self) -> dict[str, timedelta | None]:
        """The length of each window, by its label. Without `windows`, one has an empty label and no length."""
        if not self.windows:
            return {"": None}
        return {label: timedelta(days=parse_duration_days(label)) for label in self.windows}

    @property
    def selected_statistics(self) -> tuple[Statistic, ...]:
        """The configured `statistics`, or all that the readings allow. Fixed windows have no duration by default."""
        if self.statistics:
            return tuple(dict.fromkeys(self.statistics))
        excluded = set() if self.time else set(TIME_STATISTICS)
        if self.windows:
            excluded.add(Statistic.DURATION)
        return tuple(statistic for statistic in Statistic if statistic not in excluded)

    @property
    def join_columns(self) -> list[str]:
        """The columns of the readings in `join`, without the fields of the tag pattern."""
        fields = set(self.tags.fields) - {NAME_FIELD} if self.tags else set()
        return [name for name in self.join.values() if name not in fields]

    @property
    def label_columns(self) -> list[str]:
        """The columns that assign a reading to a series: the join columns, the tag and the phase."""
        names = [*self.join_columns, self.tags and self.tags.tag, self.phase]
        return list(dict.fromkeys(name for name in names if name))

    def build_tag_regex(self) -> str:
        """Return a regular expression for the sensor's tags, in Python and in Postgres, with a group for each field."""
        assert self.tags is not None
        name_regex = "|".join(map(re.escape, self.columns)) or ".+"
        regex = ""
        for index, token in enumerate(FIELD_PATTERN.split(self.tags.pattern)):
            if index % 2 == 0:
                regex += re.escape(token)
            else:
                regex += f"({name_regex})" if token == NAME_FIELD else "(.+?)"
        return f"^{regex}$"
