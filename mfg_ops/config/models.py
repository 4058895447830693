"""The base classes for entries of the `models` section. Each model kind defines a subclass with its own keys."""

import re
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import OneOrMore, PromotionMode, parse_duration_days

DEFAULT_KIND = "classification"
ZERO_DURATION_PATTERN = re.compile(r"0+(\.0*)? ?[mhdw]?")


class ValidationMode(StrEnum):
    """How a model's rows are divided into training rows and validation rows."""

    AUTO = "auto"
    TIME = "time"
    RANDOM = "random"


def _parse_delay(raw_value: Any) -> timedelta:
    if ZERO_DURATION_PATTERN.fullmatch(str(raw_value)):
        return timedelta(0)
    return timedelta(days=parse_duration_days(raw_value))


Delay = Annotated[
    timedelta,
    BeforeValidator(_parse_delay),
    PlainSerializer(lambda delay: f"{delay / timedelta(days=1):g}d"),
    WithJsonSchema({"type": "string"}),
]


class ModelConfig(ConfigSection):
    """A model that is trained on a table of records and scores its rows."""

    # The default is omitted from model_dump(), because fingerprints are digests of that dump.
    kind: Annotated[str, Field(exclude_if=lambda kind: kind == DEFAULT_KIND)] = DEFAULT_KIND
    table: str
    ignore: OneOrMore[str] = ()
    promotion: PromotionMode = PromotionMode.REVIEW

    @property
    def target_columns(self) -> tuple[str, ...]:
        """The columns that the model predicts. No model of the same table uses them as features."""
        return ()

    @property
    def group_columns(self) -> tuple[str, ...]:
        """The columns that identify groups of related rows, such as batches."""
        return ()

    @property
    def categorical_columns(self) -> tuple[str, ...]:
        """The columns that this model requires to be read as categories, even if their values are numeric."""
        return self.group_columns

    def get_column_references(self) -> dict[str, tuple[str, ...]]:
        """Return the column names that each config key refers to."""
        return {"target": self.target_columns, "group": self.group_columns, "ignore": self.ignore}


class SupervisedModelConfig(ModelConfig):
    """A model that learns to predict the column `target`."""

    target: str
    group: str | None = None
    validation: ValidationMode = ValidationMode.AUTO
    label_delay: Delay = Field(default_factory=timedelta)
    trusted_features: OneOrMore[str] = ()

    @property
    def target_columns(self) -> tuple[str, ...]:
        return (self.target,)

    @property
    def group_columns(self) -> tuple[str, ...]:
        return (self.group,) if self.group else ()

    def get_column_references(self) -> dict[str, tuple[str, ...]]:
        return super().get_column_references() | {"trusted_features": self.trusted_features}
