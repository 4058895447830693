import pytest

from mfg_ops.files import ReadOptions, read_table


@pytest.fixture
def read_text(tmp_path):
    """A function that writes text to a CSV file and reads it with the given options."""

    def write_and_read(text, **options):
        path = tmp_path / "lab.csv"
        path.write_text(text)
        return read_table(path, ReadOptions(**options))

    return write_and_read
