"""The CSV form of a listing."""

import csv
import io
import random
from datetime import UTC, date, datetime

import pandas as pd
import pytest

from mfg_ops.enums import RunState
from mfg_ops.files import write_csv
from mfg_ops.services.listing_formats import encode_csv
from mfg_ops.text import escape_formula


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, ""),
        (float("nan"), ""),
        (True, "true"),
        (-1.5, "-1.5"),
        (RunState.SUCCESS, "success"),
        (date(2027, 1, 6), "2027-01-06"),
        (datetime(2027, 1, 6, 5, 30, tzinfo=UTC), "2027-01-06T05:30:00+00:00"),
        ({"größe": [1]}, '"{""größe"": [1]}"'),
        ("=A1", "'=A1"),
        ("a;=A1", '"a;=A1"'),
    ],
)
def test_encode_csv_formats_value(value, expected):
    assert encode_csv(["id", "value"], [{"id": 1, "value": value}]).decode() == f"id,value\n1,{expected}\n"


def test_encode_csv_writes_header_of_empty_listing():
    assert encode_csv(["id", "=name"], []) == b"id,'=name\n"


def test_encode_csv_preserves_random_text_and_matches_write_csv():
    rng = random.Random(0)
    texts = ["".join(rng.choices("=+-@\t\r\n\",; 1.aé'", k=rng.randrange(6))) for _ in range(500)]
    encoded = encode_csv(["id", "text"], [{"id": 1, "text": text} for text in texts])
    rows = csv.DictReader(io.StringIO(encoded.decode(), newline=""))
    assert [row["text"] for row in rows] == [escape_formula(text) for text in texts]

    buffer = io.BytesIO()
    write_csv(pd.DataFrame({"id": 1, "text": texts}), buffer)
    assert encoded == buffer.getvalue()
