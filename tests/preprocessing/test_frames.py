import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from mfg_ops.preprocessing import get_membership_mask


@pytest.mark.parametrize("container", [list, set, pd.Index, pd.Series])
@pytest.mark.parametrize("member_count", [0, 1, 40])
def test_get_membership_mask_equals_isin(container, member_count):
    rng = np.random.default_rng(member_count)
    keys = pd.Index(rng.integers(50, size=100).astype(str), dtype="str")
    members = container(rng.integers(60, size=member_count).astype(str).tolist())
    np.testing.assert_array_equal(get_membership_mask(keys, members), keys.isin(members))


def test_loading_service_imports_no_estimator_library():
    code = "import sys, mfg_ops.services.loading; print(sorted({'scipy', 'sklearn'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
