"""The messages about invalid times, which `mfg-ops check` prints and the `invalid_time` alert sends."""

from collections.abc import Mapping, Sequence
from datetime import date, timedelta, timezone
from math import ceil
from zoneinfo import ZoneInfo

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.store.source import MAX_DATE, MIN_DATE
from mfg_ops.store.source.invalid_times import CLOCK_TOLERANCE, InvalidTimes

HOUR = timedelta(hours=1)
MAX_UTC_OFFSET = timedelta(hours=14)


def describe_invalid_times(results: Sequence[InvalidTimes]) -> dict[str, str]:
    """Return one message for each problem, keyed by a cause that stays the same while the problem lasts."""
    problems = {}
    for result in results:
        column = f'column "{result.column}" of {result.table.description}'
        if result.future_count:
            problems[f"{result.config_key} future"] = (
                f"{result.config_key}: {result.future_count:,} row(s) have a future time in {column}, and are ignored "
                f"until then. {_suggest_remedy(result)}"
            )
        if result.implausible_count:
            problems[f"{result.config_key} implausible"] = (
                f"{result.config_key}: {result.implausible_count:,} time(s) in {column} are outside {MIN_DATE.year} to "
                f'{MAX_DATE.year - 1}, such as "{result.implausible_example}", and are quarantined. Correct them, '
                'or exclude them in a "query".'
            )
    return problems


def describe_isolated_readings(group_name: str, first_days: Mapping[str, date]) -> dict[str, str]:
    """Return the message about readings that long precede the other readings of their unit, keyed by its cause.

    `first_days` maps each affected unit to the day of its earliest such reading. If it is empty, so is the result.
    """
    if not first_days:
        return {}
    example_unit = min(first_days)
    message = (
        f"filters.{group_name}.time: {len(first_days):,} unit(s) have readings dated over a year before their others, "
        f"such as {example_unit} on {first_days[example_unit]} (UTC). These readings are quarantined. Correct or "
        "delete them."
    )
    return {f"filters.{group_name}.time isolated": message}


def check_invalid_times(subject_name: str, problems: Mapping[str, str]) -> CheckResult:
    """Return a warning with the messages in `problems`, or a passing result if there are none."""
    return CheckResult(
        AlertSubject.for_system(subject_name),
        AlertKind.INVALID_TIME,
        Severity.WARNING if problems else None,
        " ".join(problems.values()),
        causes=frozenset(problems),
    )


def _suggest_remedy(result: InvalidTimes) -> str:
    """Return the remedy for future times: a `timezone` setting if one can explain them, or else a clock correction."""
    if result.max_lead is None:
        return "They are over a day ahead. Correct the dates, or the clock that wrote them."
    lead_text = f"They are up to {result.max_lead / HOUR:.1f} h ahead."
    zone_name = result.table.timezone
    configured_offset = result.checked_at.astimezone(ZoneInfo(zone_name)).utcoffset() or timedelta()
    # The newest row was written at some time before now, so its lead is a lower bound on the error.
    min_offset = configured_offset + ceil((result.max_lead - CLOCK_TOLERANCE) / HOUR) * HOUR
    if result.table.get_type(result.column) == "timestamptz" or min_offset > MAX_UTC_OFFSET:
        return f"{lead_text} Correct the clock or the time zone of the program that writes them."
    config_section = result.config_key.removesuffix(".time")
    utc_hint = ", probably to UTC" if min_offset <= timedelta() else ""
    return (
        f"{lead_text} They are read as {zone_name}, but their likely offset is {timezone(min_offset)} or east of it. "
        f"Set {config_section}.timezone{utc_hint}."
    )
