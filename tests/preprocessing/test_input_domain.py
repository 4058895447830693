import doctest

import numpy as np
import pandas as pd
import pytest

from mfg_ops.preprocessing import InputDomain, input_domain
from mfg_ops.serialization import dumps, loads


def make_sensor_frame(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "temperature": rng.normal(200, 10, row_count),
            "speed": rng.normal(20_000, 3_000, row_count),
            "thickness": rng.normal(25, 0.002, row_count),
            "particles": rng.lognormal(0, 2, row_count),
            "offset": rng.normal(size=row_count).cumsum(),
            "vibration": rng.standard_cauchy(row_count),
            "shot_count": np.arange(row_count),
            "line": rng.choice(["A", "B"], row_count),
        }
    )


@pytest.fixture(scope="module")
def domain():
    return InputDomain.from_frame(make_sensor_frame(300))


def compute_status(domain, **values):
    return domain.compute_statuses(make_sensor_frame(1).assign(**values))[0]


def test_input_domain_docstring_example_runs():
    assert doctest.testmod(input_domain) == (0, 2)


def test_compute_statuses_accepts_drift_heavy_tails_and_counters(domain):
    assert (domain.compute_statuses(make_sensor_frame(50_000, seed=1)) != "ok").mean() < 0.001


@pytest.mark.parametrize(
    "values", [{"temperature": 900}, {"thickness": 20}, {"shot_count": 9_999}, {"line": "C"}, {"speed": None}], ids=str
)
def test_compute_statuses_accepts_unusual_measurement(domain, values):
    assert compute_status(domain, **values) == "ok"


@pytest.mark.parametrize("column", ["temperature", "speed", "particles", "offset", "shot_count"])
def test_compute_statuses_rejects_error_code(domain, column):
    assert compute_status(domain, **{column: -9_999}) == "out_of_range"


@pytest.mark.parametrize("value", [np.float32(999.9), 32_767, 123_456, -3.4e38])
def test_compute_statuses_rejects_impossible_temperature(domain, value):
    assert compute_status(domain, temperature=value) == "out_of_range"


@pytest.mark.parametrize("kept_columns", [[], ["line"], ["line", "shot_count"]])
def test_compute_statuses_rejects_row_without_sensor_values(domain, kept_columns):
    empty_values = dict.fromkeys(make_sensor_frame(1).columns.difference(kept_columns))
    assert compute_status(domain, **empty_values) == "insufficient_data"


@pytest.mark.parametrize(("code_count", "expected"), [(3, "out_of_range"), (60, "ok")])
def test_from_frame_learns_only_frequent_error_code(code_count, expected):
    frame = make_sensor_frame(300)
    frame.loc[: code_count - 1, "temperature"] = -9_999
    assert compute_status(InputDomain.from_frame(frame), temperature=-9_999) == expected


def test_from_frame_supports_sparse_rows_that_are_common():
    frame = make_sensor_frame(300)
    frame.iloc[::10, 1:6] = np.nan
    assert set(InputDomain.from_frame(frame).compute_statuses(frame)) == {"ok"}


def test_input_domain_round_trip_preserves_fields(domain):
    assert loads(dumps(domain)) == domain
