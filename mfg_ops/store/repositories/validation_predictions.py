"""Each version's predictions for its own training rows, made by models that had not seen those rows.

They are written and read as a whole, and their columns depend on the model kind, so each set is one Parquet value.
"""

from io import BytesIO
from typing import TYPE_CHECKING

from mfg_ops.store.database import Database

if TYPE_CHECKING:
    import pandas as pd


def save_validation_predictions(store: Database, model: str, fingerprint: str, predictions: pd.DataFrame) -> None:
    """Insert or replace the validation predictions of a training. `predictions` is indexed by key."""
    store.execute(
        """INSERT INTO validation_predictions (model, fingerprint, parquet) VALUES ({model}, {fingerprint}, {parquet})
           ON CONFLICT (model, fingerprint) DO UPDATE SET parquet = excluded.parquet""",
        model=model,
        fingerprint=fingerprint,
        parquet=predictions.rename_axis("key").to_parquet(compression="zstd"),
    )


def load_validation_predictions(store: Database, model: str, fingerprint: str) -> pd.DataFrame | None:
    """Return the validation predictions of a training in their saved order, or None if the store has none."""
    import pandas as pd

    parquet = store.fetch_value(
        "SELECT parquet FROM validation_predictions WHERE model = {model} AND fingerprint = {fingerprint}",
        model=model,
        fingerprint=fingerprint,
    )
    return None if parquet is None else pd.read_parquet(BytesIO(parquet))
