"""The keys of a filter group that the replacement plan uses: the lead time, the planned stops and the costs."""

import re
from datetime import date
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import OneOrMore, parse_duration_days
from mfg_ops.config.tables import RelationConfig

DAYS_PER_YEAR = 365
HOURS_PER_YEAR = 24 * DAYS_PER_YEAR
WATTS_PER_KILOWATT = 1_000
# A scalar of this form is a date, possibly a malformed one, and not the name of a table.
DATE_LIKE_PATTERN = re.compile(r"\d+[-./]\d+[-./]\d+.*")


class PressureUnit(StrEnum):
    """The unit of a pressure drop signal."""

    PASCAL = "Pa"
    HECTOPASCAL = "hPa"
    KILOPASCAL = "kPa"
    MILLIBAR = "mbar"
    BAR = "bar"
    PSI = "psi"
    MILLIMETERS_OF_WATER = "mmH2O"
    INCHES_OF_WATER = "inH2O"


PASCALS_PER_UNIT = {
    PressureUnit.PASCAL: 1.0,
    PressureUnit.HECTOPASCAL: 100.0,
    PressureUnit.KILOPASCAL: 1_000.0,
    PressureUnit.MILLIBAR: 100.0,
    PressureUnit.BAR: 100_000.0,
    PressureUnit.PSI: 6_894.757,
    PressureUnit.MILLIMETERS_OF_WATER: 9.80665,
    PressureUnit.INCHES_OF_WATER: 249.0889,
}


class FilterCostsConfig(ConfigSection):
    """The costs of replacing one unit's filter and of running its fan, in any one currency."""

    replacement: Annotated[float, Field(gt=0)]
    labor: Annotated[float, Field(ge=0)] = 0
    energy_per_kwh: Annotated[float, Field(ge=0)]
    airflow_m3_per_s: Annotated[float, Field(gt=0)]
    fan_efficiency: Annotated[float, Field(gt=0, le=1)]
    hours_per_year: Annotated[float, Field(gt=0, le=HOURS_PER_YEAR)] = HOURS_PER_YEAR
    pressure_unit: PressureUnit = PressureUnit.PASCAL

    @property
    def total_replacement_cost(self) -> float:
        """The cost of one replacement, including labor."""
        return self.replacement + self.labor

    @property
    def daily_energy_cost(self) -> float:
        """The cost of one `pressure_unit` of pressure drop for one calendar day.

        By Eurovent 4/21, kWh = airflow [m3/s] * pressure drop [Pa] * hours / (efficiency * 1000).
        """
        watts = self.airflow_m3_per_s * PASCALS_PER_UNIT[self.pressure_unit] / self.fan_efficiency
        return self.energy_per_kwh * watts / WATTS_PER_KILOWATT * self.hours_per_year / DAYS_PER_YEAR


def _parse_date(raw_value: Any) -> date:
    try:
        return date.fromisoformat(str(raw_value))
    except ValueError:
        raise ValueError(f'"{raw_value}" is not a valid date. Write it as in 2027-03-06.') from None


class PlannedStopsConfig(ConfigSection):
    """The days on which filters can be replaced: a list of dates, or the column `time` of a table or query."""

    dates: OneOrMore[Annotated[date, BeforeValidator(_parse_date)]] | None = None
    table: str | None = None
    query: str | None = None
    time: str | None = None

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if [self.dates is not None, bool(self.table), bool(self.query)].count(True) != 1:
            raise ValueError('set either a list of dates, "table" or "query", to define the planned stops.')
        return self

    @property
    def relation(self) -> RelationConfig | None:
        """The table or query that the stops come from, or None if the config lists them."""
        return RelationConfig(name=self.table, query=self.query) if self.dates is None else None


def _expand_planned_stops(raw_value: Any) -> Any:
    """Expand a list or a single date to {dates: ...}, and any other scalar to {table: ...}."""
    if isinstance(raw_value, dict | PlannedStopsConfig | None):
        return raw_value
    if isinstance(raw_value, list | tuple) or DATE_LIKE_PATTERN.fullmatch(str(raw_value)):
        return {"dates": raw_value}
    return {"table": raw_value}


def _parse_lead_time_days(raw_value: Any) -> float:
    return 0 if str(raw_value) == "0" else parse_duration_days(raw_value)


PlannedStops = Annotated[
    PlannedStopsConfig | None,
    BeforeValidator(_expand_planned_stops, json_schema_input_type=PlannedStopsConfig | list[str] | None),
]
LeadTimeDays = Annotated[float, BeforeValidator(_parse_lead_time_days)]
