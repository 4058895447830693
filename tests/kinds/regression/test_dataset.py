import numpy as np
from processes import Process

from mfg_ops.kinds.regression.dataset import find_leaking_columns
from mfg_ops.lifecycle.table_rows import TableRows


def test_find_leaking_columns_reports_untrusted_copy_of_target():
    X, y = Process(row_count=100).simulate(seed=0)
    rows = TableRows(X.assign(psi=145 * y, sensor_0=y + X["sensor_0"] / 2), y, None, np.arange(100))
    assert list(find_leaking_columns(rows, trusted_features=())) == ["psi"]
    assert not find_leaking_columns(rows, trusted_features=["psi"])
