"""The conversion of alert subjects to and from their SQL and JSON columns."""

import pytest

from mfg_ops.alert_subject import AlertSubject


@pytest.mark.parametrize(
    ("subject", "columns"),
    [
        (AlertSubject.for_unit("air", "F1"), {"group": "air", "unit": "F1"}),
        (AlertSubject.for_system("parts"), {"group": "", "unit": "parts"}),
    ],
)
def test_alert_subject_round_trips_through_columns(subject, columns):
    assert subject.to_columns() == columns
    assert AlertSubject.from_columns(**columns) == subject
