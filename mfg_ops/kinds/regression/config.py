"""The config keys of a regression model. This module imports no numerical library."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, model_validator

from mfg_ops.config import ConfigSection, PlantConfig, SupervisedModelConfig


class Specification(ConfigSection):
    """The limits of the target. A row is flagged if it violates one with at least `probability`."""

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    probability: Annotated[float, Field(gt=0, lt=1)] = 0.5

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError('set "min", "max" or both.')
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min:g}) must be less than max ({self.max:g}).")
        return self

    def format_limits(self) -> str:
        """Return the limits as a phrase: "42.5 to 62.5", "at least 42.5" or "at most 62.5"."""
        if self.max is None:
            return f"at least {self.min:g}"
        if self.min is None:
            return f"at most {self.max:g}"
        return f"{self.min:g} to {self.max:g}"


class RegressionConfig(SupervisedModelConfig):
    """A model of a numeric quality value."""

    budget: Annotated[float, Field(gt=0, le=3_600)] = 60
    spec: Specification | None = None


def get_regression_config(config: PlantConfig, model_name: str) -> RegressionConfig:
    """Return the entry `models.<model_name>`, which has the kind `regression`."""
    model_config = config.models[model_name]
    assert isinstance(model_config, RegressionConfig)
    return model_config
