import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.files import write_csv

TEXT_COLUMNS = st.lists(st.text("=+-@,;\"'\n\r\tab1", min_size=1), min_size=1)


def write_and_read(texts):
    buffer = io.BytesIO()
    write_csv(pd.DataFrame({"id": 1, "=text": texts}), buffer)
    buffer.seek(0)
    return pd.read_csv(buffer, dtype=str, keep_default_na=False)["'=text"]


@given(TEXT_COLUMNS)
def test_write_csv_preserves_text_except_escape_prefix(texts):
    for cell, text in zip(write_and_read(texts), texts, strict=True):
        assert cell in (text, f"'{text}")


@given(TEXT_COLUMNS)
def test_write_csv_escapes_formulas(texts):
    assert not write_and_read(texts).str.match(r"[=@\t\r]|[+-].*[^1]").any()


@pytest.mark.parametrize("row_slice", [slice(None), slice(1, 3), slice(3, None), slice(0)], ids=str)
def test_write_csv_matches_pandas_for_chunked_and_sliced_columns(row_slice):
    chunk = pd.DataFrame({"digits": ["1.5", None], "text": ["7", "a,b"], "number": [None, -0.25], "empty": None})
    frame = pd.concat([chunk, chunk]).iloc[row_slice]
    buffer = io.BytesIO()
    write_csv(frame, buffer)
    assert buffer.getvalue().decode() == frame.to_csv(index=False)
