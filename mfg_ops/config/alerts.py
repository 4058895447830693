"""The `alerts` section of plant.yaml."""

import base64
from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import HttpUrl, IntervalDays, OneOrMore, allow_shorthand
from mfg_ops.enums import Severity

WEBHOOK_SECRET_PREFIX = "whsec_"
MIN_WEBHOOK_KEY_BYTES = 16


def _validate_webhook_secret(secret: SecretStr) -> SecretStr:
    encoded_key = secret.get_secret_value().removeprefix(WEBHOOK_SECRET_PREFIX).rstrip("=")
    try:
        key = base64.b64decode(encoded_key + "=" * (-len(encoded_key) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < MIN_WEBHOOK_KEY_BYTES:
        raise ValueError(
            f"expected {WEBHOOK_SECRET_PREFIX} followed by a key of at least {MIN_WEBHOOK_KEY_BYTES} bytes in base64. "
            "`openssl rand -base64 32` generates a key."
        )
    return secret


RouteValues = Annotated[OneOrMore[str], Field(min_length=1)]


class ChannelConfig(ConfigSection):
    """An Apprise `url` or a signed `webhook`, and the conditions that an alert must all meet to be sent to it."""

    url: SecretStr | None = None
    webhook: HttpUrl | None = None
    secret: Annotated[SecretStr, AfterValidator(_validate_webhook_secret)] | None = None
    severity: Severity = Severity.INFO
    groups: RouteValues = ()
    areas: RouteValues = ()
    kinds: RouteValues = ()

    @model_validator(mode="after")
    def _validate_address(self) -> Self:
        if (self.url is None) == (self.webhook is None):
            raise ValueError('set either "url", for an Apprise URL, or "webhook", for signed JSON events.')
        if (self.secret is None) != (self.webhook is None):
            raise ValueError('"webhook" and "secret" must be set together. The secret signs each request.')
        return self


class RemindersConfig(ConfigSection):
    """The interval between reminders of an open alert, in days, for each severity."""

    warning: IntervalDays = 7
    critical: IntervalDays = 1


class AlertsConfig(ConfigSection):
    """The delivery settings for alerts."""

    to: Annotated[OneOrMore[Annotated[ChannelConfig, allow_shorthand("url")]], Field(max_length=50)] = ()
    remind: Annotated[RemindersConfig, allow_shorthand("warning", "critical")] = RemindersConfig()
    heartbeat: HttpUrl | None = None

    @property
    def secret_values(self) -> list[SecretStr]:
        """The URLs and the signing secrets, which must not appear in a log or an error."""
        channel_values = [value for entry in self.to for value in (entry.url, entry.webhook, entry.secret)]
        return [value for value in (self.heartbeat, *channel_values) if value]
