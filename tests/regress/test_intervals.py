import numpy as np
import pandas as pd
import pytest

from mfg_ops.regress import compute_out_of_spec_probability


@pytest.mark.parametrize(
    ("minimum", "maximum", "expected"),
    [(44, None, 0.05), (None, 52, 0.05), (44, 52, 0.1), (46, None, 0.5), (52, None, 0.95), (None, None, 0)],
)
def test_out_of_spec_probability_matches_asymmetric_interval(minimum, maximum, expected):
    predictions = pd.DataFrame({"prediction": [46, np.nan], "lower": [44, np.nan], "upper": [52, np.nan]})
    np.testing.assert_allclose(compute_out_of_spec_probability(predictions, minimum, maximum), [expected, np.nan])
