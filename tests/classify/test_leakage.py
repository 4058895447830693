import numpy as np
import pytest
from classifier_factories import create_defect_classifier, make_parts_dataset

from mfg_ops.errors import DataError


@pytest.fixture(scope="module")
def leaks():
    """The leaks in a table with a row index, a column measured after the label, and a column missing by label."""
    X, y = make_parts_dataset()
    y = y.sort_values()
    is_defective = y == "bad"
    noise = np.random.default_rng(0).normal(size=300)
    X = X.loc[y.index].assign(
        row=np.arange(300), rework=np.where(is_defective, 9, 0) + noise, checked=np.where(is_defective, noise, np.nan)
    )
    shuffled = X.sample(frac=1, random_state=0)
    return create_defect_classifier(0.01).fit(shuffled, y.loc[shuffled.index]).leaks_


def test_detect_leaks_reports_only_leaking_columns(leaks):
    assert set(leaks) == {"row", "rework", "checked"}


def test_detect_leaks_identifies_row_index(leaks):
    assert [name for name, reason in leaks.items() if "row index" in reason] == ["row"]


def test_fit_exempts_trusted_features():
    X, _ = make_parts_dataset()
    model = create_defect_classifier(0.01).fit(X[["heat"]], X["heat"] > 205)
    assert list(model.leaks_) == ["heat"]
    assert model.set_params(trusted_features=["heat"]).fit(X[["heat"]], X["heat"] > 205).leaks_ == {}


def test_fit_rejects_unknown_trusted_feature():
    with pytest.raises(DataError, match=r'"haet" is not one of the features\. Did you mean "heat"'):
        create_defect_classifier(trusted_features=["haet"]).fit(*make_parts_dataset())
