from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from mfg_ops.cells.frames import parse_column, parse_columns
from mfg_ops.errors import DataError


def test_parse_column_accepts_mixed_objects():
    column = pd.Series([1.5, Decimal("2.5"), "<4", None, timedelta(minutes=1), "+3", "Bad Input"])
    np.testing.assert_array_equal(parse_column(column), [1.5, 2.5, 2, np.nan, 60, 3, np.nan])


def test_parse_column_defaults_to_most_frequent_unit():
    np.testing.assert_array_equal(parse_column(pd.Series(["1 Pa", "1 Pa", "2 kPa"])), [1, 1, np.nan])


def test_parse_columns_converts_only_listed_columns():
    frame = pd.DataFrame({"dp": ["ND"], "cycle": pd.to_timedelta(["41.5s"]), "grade": ["ND"], "empty": [None]})
    parsed = parse_columns(frame, {"dp": "Pa", "cycle": None, "empty": None, "absent": ""}, {"dp": ["nd"]})
    expected = pd.DataFrame({"dp": [np.nan], "cycle": [41.5], "grade": ["ND"], "empty": [np.nan]})
    pd.testing.assert_frame_equal(parsed, expected)


def test_parse_columns_refuses_column_in_another_unit():
    with pytest.raises(DataError, match='Column "dp" must be numeric, in Pa; got "2 kPa"'):
        parse_columns(pd.DataFrame({"dp": ["2 kPa", "Bad Input"]}), {"dp": "Pa"})
