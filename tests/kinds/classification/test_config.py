"""The validation of a classifier's config keys and of its target's values."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from mfg_ops.config import PlantConfig
from mfg_ops.errors import DataError
from mfg_ops.kinds.classification.dataset import validate_target_values
from mfg_ops.kinds.classification.labels import translate_label


def parse_model(time="at", **settings):
    model = {"table": "parts", "target": "result", **settings}
    config = PlantConfig.model_validate({"tables": {"parts": {"key": "id", "time": time}}, "models": {"scrap": model}})
    return config.models["scrap"]


def test_labels_accepts_a_list_of_classes():
    assert parse_model(labels=["Not  OK", "OK"]).classes_by_spelling == {"not ok": "Not  OK", "ok": "OK"}


def test_translate_label_matches_a_whole_number_in_any_format():
    model = parse_model(labels={"NG": ["1.0"], "OK": ["0"]})
    assert [translate_label(model, label) for label in (1, "1.00", 0.0, 2.0, 2.5)] == ["NG", "NG", "OK", "2", "2.5"]


@pytest.mark.parametrize(("text", "hours"), [("0", 0), ("0d", 0), ("36h", 36), ("2", 48)])
def test_label_delay_accepts_a_duration_or_zero(text, hours):
    assert parse_model(label_delay=text).label_delay == timedelta(hours=hours)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": {"NG": ["scrap"]}}, "list every class"),
        ({"labels": {"NG": ["x"], "OK": ["X "]}}, 'belongs to both "NG" and "OK"'),
        ({"labels": {"NG": ["scrap"], "OK": []}, "positive": "scrap"}, '"scrap" is not a class'),
        ({"label_delay": "2d", "time": None}, 'has no "time"'),
        ({"costs": {"false_negative": 5}}, "false_positive"),
    ],
)
def test_config_rejects_inconsistent_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        parse_model(**settings)


@pytest.mark.parametrize("values", [np.arange(12) / 2, np.arange(30), [*range(500), "<5"]])
def test_validate_target_values_suggests_regression_for_measurements(values):
    with pytest.raises(DataError, match="kind: regression"):
        validate_target_values("scrap", parse_model(), pd.Index(map(str, values)))


def test_validate_target_values_has_a_higher_limit_with_an_explicit_kind():
    model = parse_model(kind="classification")
    validate_target_values("scrap", model, pd.Index(map(str, range(100))))
    with pytest.raises(DataError, match="over 100 distinct"):
        validate_target_values("scrap", model, pd.Index(map(str, range(101))))
