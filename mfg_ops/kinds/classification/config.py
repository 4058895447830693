"""The config keys of a defect classifier. This module imports no numerical library."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mfg_ops.config import ConfigSection, PlantConfig, SupervisedModelConfig
from mfg_ops.config.fields import Fraction, OneOrMore
from mfg_ops.errors import UsageError
from mfg_ops.names import LearnerName, SamplerName

WHOLE_NUMBER_PATTERN = re.compile(r"^(-?\d+)\.0+$")


class MetricThresholds(ConfigSection):
    """The minimum scores of a version: overall, or for each named class. Recall and precision set its threshold."""

    f1: Fraction | dict[str, Fraction] = Field(default={})
    recall: Fraction | dict[str, Fraction] = Field(default={})
    precision: Fraction | dict[str, Fraction] = Field(default={})


class ErrorCosts(ConfigSection):
    """The cost of a defect that is not flagged, and of a good part that is flagged, in any one unit."""

    false_negative: Annotated[float, Field(gt=0)]
    false_positive: Annotated[float, Field(gt=0)]


def format_label(value: Any) -> str:
    """Return a label as text, with single spaces, and a whole number without decimal places."""
    return WHOLE_NUMBER_PATTERN.sub(r"\1", " ".join(str(value).split()))


def normalize_spelling(value: Any) -> str:
    """Return the key by which labels are compared: `format_label` in lower case."""
    return format_label(value).casefold()


def _expand_labels(raw_labels: Any) -> Any:
    """Accept a list of classes, and a class with an empty value, for classes without other spellings."""
    if isinstance(raw_labels, list) and all(isinstance(name, str) for name in raw_labels):
        return dict.fromkeys(raw_labels, ())
    if isinstance(raw_labels, dict):
        return {name: () if spellings is None else spellings for name, spellings in raw_labels.items()}
    return raw_labels


class ClassificationConfig(SupervisedModelConfig):
    """A defect classifier."""

    positive: str | None = None
    labels: Annotated[
        dict[str, OneOrMore[str]],
        BeforeValidator(_expand_labels, json_schema_input_type=dict[str, tuple[str, ...]] | tuple[str, ...]),
    ] = Field(default={})
    methods: OneOrMore[LearnerName] = ()
    oversampling: OneOrMore[SamplerName] = ()
    budget: Annotated[float, Field(gt=0, le=3_600)] = 60
    floors: MetricThresholds = MetricThresholds()
    costs: ErrorCosts | None = None

    @model_validator(mode="after")
    def _validate_labels(self) -> Self:
        if not self.labels:
            return self
        if len(self.labels) < 2:
            raise ValueError("labels: list every class, including the good one, as in {NG: [scrap], OK: [good]}.")
        classes_by_spelling = self.classes_by_spelling
        for name, spellings in self.labels.items():
            for spelling in (name, *spellings):
                other_name = classes_by_spelling[normalize_spelling(spelling)]
                if other_name != name:
                    raise ValueError(f'labels: "{spelling}" belongs to both "{name}" and "{other_name}". Keep one.')
        class_keys = {normalize_spelling(name) for name in self.labels}
        for key, label in self.list_class_references():
            if normalize_spelling(label) not in class_keys:
                raise ValueError(f'{key}: "{label}" is not a class in "labels". Use one of {", ".join(self.labels)}.')
        return self

    @property
    def categorical_columns(self) -> tuple[str, ...]:
        return (self.target, *self.group_columns)

    @property
    def classes_by_spelling(self) -> dict[str, str]:
        """The class of each normalized spelling in `labels`, including the class names themselves."""
        return {
            normalize_spelling(spelling): name
            for name, spellings in self.labels.items()
            for spelling in (name, *spellings)
        }

    def list_class_references(self) -> list[tuple[str, str]]:
        """Return (config key, class) for each class that `positive` or `floors` names."""
        references = [] if self.positive is None else [("positive", self.positive)]
        for _, minimums in self.floors:
            if isinstance(minimums, dict):
                references += [("floors", label) for label in minimums]
        return references


def get_classifier_config(config: PlantConfig, model_name: str) -> ClassificationConfig:
    """Return the entry `models.<model_name>`, or raise UsageError if it has another kind."""
    model_config = config.models[model_name]
    if not isinstance(model_config, ClassificationConfig):
        raise UsageError(f'models.{model_name} is not a classifier: its kind is "{model_config.kind}".')
    return model_config
