"""The value types of plant.yaml and their validators."""

import re
from enum import StrEnum
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from mfg_ops.errors import format_suggestion
from mfg_ops.limits import MAX_NAME_BYTES

DAYS_PER_UNIT = {"s": 1 / 86_400, "m": 1 / 1440, "h": 1 / 24, "": 1, "d": 1, "w": 7}
MAX_DURATION_DAYS = 36_500
CRON_FIELD_COUNT = 5


class PromotionMode(StrEnum):
    """Whether a better challenger waits for a reviewer or is promoted automatically."""

    REVIEW = "review"
    AUTO = "auto"


def parse_duration_days(raw_value: Any) -> float:
    """Convert a number of days, or a duration with a unit such as "36h", to days."""
    match = re.fullmatch(r"(?P<amount>\d+\.?\d*) ?(?P<unit>|s|m|h|d|w)", str(raw_value).strip().lower())
    days = float(match["amount"]) * DAYS_PER_UNIT[match["unit"]] if match else 0
    if not 0 < days <= MAX_DURATION_DAYS:
        raise ValueError(f'"{raw_value}" is not a valid duration. Write it as in 30m, 12h, 7d or 2w, up to 100 years.')
    return days


def allow_shorthand(*keys: str) -> BeforeValidator:
    """Return a validator that expands a scalar to a section in which each of `keys` has that value."""

    def expand_scalar(raw_value: Any) -> Any:
        return raw_value if isinstance(raw_value, dict | None) else dict.fromkeys(keys, raw_value)

    return BeforeValidator(expand_scalar)


def _ensure_list(raw_value: Any) -> Any:
    return raw_value if isinstance(raw_value, list | tuple) else [raw_value]


def _validate_name(name: str) -> str:
    """Require a name that is valid for an Airflow task group, a Postgres view and a registered model."""
    if not re.fullmatch(r"[\w-]+", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(
            f'a name can contain letters, digits, "_" and "-", up to {MAX_NAME_BYTES} bytes. '
            'If the source table has another name, set it under "from".'
        )
    return name


def _validate_time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        hint = format_suggestion(name, available_timezones(), 'Use a name such as "Europe/Berlin".')
        raise ValueError(f'"{name}" is not a time zone. {hint}') from None
    return name


def _validate_cron_expression(expression: str) -> str:
    from croniter import CroniterBadDateError, croniter  # It is slow to import, and the default is not validated.

    if len(expression.split()) != CRON_FIELD_COUNT or not croniter.is_valid(expression):
        raise ValueError(f'"{expression}" is not a cron expression of five fields. For 04:00 daily, write "0 4 * * *".')
    try:
        croniter(expression).get_next()
    except CroniterBadDateError:
        raise ValueError(
            f'"{expression}" matches no date. Check the day of the month (field 3) and the month (field 4).'
        ) from None
    return expression


def _validate_server_url(url: SecretStr, schemes: tuple[str, ...]) -> SecretStr:
    """Reject a malformed URL before a client library can quote it, with its password, in an error."""
    text = url.get_secret_value()
    try:
        parts = urlsplit(text)
        parts.port  # noqa: B018  (The port is parsed on access.)
    except ValueError:
        is_valid = False
    else:
        expected_at_sign_count = 1 if "@" in parts.netloc else 0
        is_valid = parts.scheme in schemes and text.count("@") == expected_at_sign_count
    if not is_valid:
        raise ValueError(
            f"expected {schemes[0]}://USER:PASSWORD@HOST:PORT/..., with any @ / # ? % or bracket "
            "in the user or password percent-encoded."
        )
    return url


def _validate_database_url(url: SecretStr) -> SecretStr:
    # URLs are often copied from SQLAlchemy or Airflow, which name a driver in the scheme.
    url_without_driver = re.sub(r"^postgresql\+\w+:", "postgresql:", url.get_secret_value())
    return _validate_server_url(SecretStr(url_without_driver), ("postgresql", "postgres"))


def _validate_http_url(url: SecretStr) -> SecretStr:
    return _validate_server_url(url, ("https", "http"))


def _validate_bounds(bounds: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    lower, upper = bounds
    if lower is not None and upper is not None and lower > upper:
        raise ValueError(f"{lower:g} is above {upper:g}. Write [minimum, maximum], with null for no bound.")
    return bounds


def _parse_sentinels(raw_value: Any) -> Any:
    """Validate both forms of `missing` here, because a union would report one error for each form."""
    if isinstance(raw_value, dict):
        return {column: _parse_sentinel_list(values) for column, values in raw_value.items()}
    return _parse_sentinel_list(raw_value)


def _parse_sentinel_list(raw_value: Any) -> tuple[Any, ...]:
    sentinels = tuple(_ensure_list(raw_value))
    if not all(isinstance(sentinel, str | int | float) for sentinel in sentinels):
        raise ValueError("expected a list of values, as in [-200, n/a], or such a list for each column.")
    return sentinels


def _parse_interval_days(raw_value: Any) -> float | None:
    return None if raw_value == "never" else parse_duration_days(raw_value)


# These are not `type` statements, which pydantic would turn into separate definitions in the JSON Schema.
T = TypeVar("T")
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_ensure_list)]
Bounds = Annotated[tuple[float | None, float | None], AfterValidator(_validate_bounds)]
Sentinels = Annotated[tuple[str, ...] | dict[str, tuple[str, ...]], BeforeValidator(_parse_sentinels)]
Fraction = Annotated[float, Field(ge=0, le=1)]
DurationDays = Annotated[float, BeforeValidator(parse_duration_days)]
IntervalDays = Annotated[float | None, BeforeValidator(_parse_interval_days)]
ResourceName = Annotated[str, AfterValidator(_validate_name)]
TimeZoneName = Annotated[str, AfterValidator(_validate_time_zone)]
# An unset override is omitted from model_dump(), because fingerprints are digests of that dump.
TimeZoneOverride = Annotated[TimeZoneName | None, Field(exclude_if=lambda name: name is None)]
CronExpression = Annotated[str, AfterValidator(_validate_cron_expression)]
DatabaseUrl = Annotated[SecretStr, AfterValidator(_validate_database_url)]
HttpUrl = Annotated[SecretStr, AfterValidator(_validate_http_url)]
