from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from pydantic import ValidationError

from mfg_ops.config import PlantConfig
from mfg_ops.errors import DataError
from mfg_ops.kinds.anomaly.config import AnomalyConfig, PeriodConfig, validate_periods
from mfg_ops.kinds.anomaly.reasons import format_sensor


def test_get_bounds_includes_whole_end_day_in_time_zone():
    zone = ZoneInfo("Europe/Berlin")
    start, end = PeriodConfig(start="2026-03-02T14:30", end="2026-03-09").get_bounds("Europe/Berlin")
    assert start == datetime(2026, 3, 2, 14, 30, tzinfo=zone)
    assert end == datetime(2026, 3, 9, 23, 59, 59, 999_999, tzinfo=zone)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": {"start": "March"}}, "must be a date or a time"),
        ({"baseline": {"start": "2026-03-02", "end": "2026-03-01"}}, "Swap them"),
        ({"exclude": [{}]}, 'needs "start", "end" or both'),
        ({"false_alarm_rate": 1}, "less than or equal to 0.2"),
        ({"target": "result"}, 'unknown key "target"'),
    ],
)
def test_anomaly_config_rejects_invalid_settings(settings, message):
    with pytest.raises(ValidationError, match=message):
        AnomalyConfig(table="samples", **settings)


def test_validate_periods_requires_time_column():
    model = {"kind": "anomaly", "table": "samples", "baseline": {"end": "2026-03-01"}}
    config = PlantConfig.model_validate({"tables": {"samples": {"key": "id"}}, "models": {"pump": model}})
    with pytest.raises(DataError, match=r"Set tables\.samples\.time"):
        validate_periods(config, "pump")


@pytest.mark.parametrize(
    ("value", "expected", "signal", "text"),
    [
        (1012.345, 1003.21, "level", "flow is 1012.3, expected 1003.2"),
        (12345.6, 2.5, "level", "flow is 12300, expected 2.5"),
        (7.0, 7.0, "frozen", "flow is frozen at 7, expected 7"),
        (None, 7.0, "level", "flow deviates in the preceding rows"),
    ],
)
def test_format_sensor_shows_difference(value, expected, signal, text):
    assert format_sensor({"feature": "flow", "value": value, "expected": expected, "signal": signal}) == text
