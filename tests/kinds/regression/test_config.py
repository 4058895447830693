import pytest
from pydantic import ValidationError

from mfg_ops.kinds.regression.config import Specification
from mfg_ops.kinds.regression.metric import MAE_METRIC


@pytest.mark.parametrize(("limits", "message"), [({}, "or both"), ({"min": 5, "max": 4}, "must be less than max")])
def test_specification_rejects_invalid_limits(limits, message):
    with pytest.raises(ValidationError, match=message):
        Specification(**limits)


@pytest.mark.parametrize(("score", "expected"), [(0.010934, "0.0109"), (2.392, "2.39"), (12_345.6, "12,346"), (0, "0")])
def test_metric_formats_any_magnitude(score, expected):
    assert MAE_METRIC.format_number(score) == expected
