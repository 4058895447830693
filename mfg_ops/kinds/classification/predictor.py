"""The prediction interface of a fitted defect classifier."""

from dataclasses import dataclass

import pandas as pd

from mfg_ops.classify import DefectClassifier
from mfg_ops.evaluation.attribution import Reason
from mfg_ops.files import TypedTable
from mfg_ops.lifecycle.protocols import Predictor
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.preprocessing import BoolArray


@dataclass(frozen=True)
class ClassifierPredictor(Predictor):
    """Predicts the class of each row, with the probability of every class, or abstains with a status."""

    estimator: DefectClassifier

    @property
    def input_columns(self) -> list[str]:
        return [str(name) for name in self.estimator.imputer_.input_columns]

    @property
    def categorical_columns(self) -> list[str]:
        encoder = self.estimator.imputer_.encoder_
        return [str(name) for name, count in zip(encoder.names, encoder.category_counts, strict=True) if count]

    def predict_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.estimator.predict_frame(rows)

    def predict_rows(self, rows: TableRows) -> pd.DataFrame:
        """Also flag the rows that are predicted as a defect. A class is not a float, even if it is a number."""
        predictions = self.predict_frame(rows.features).astype({"prediction": object})
        classes = predictions["prediction"]
        default_class = self.estimator.default_class_
        return predictions.assign(
            flagged=classes.notna() & ~classes.isin([default_class]),
            defect_probability=1 - predictions[f"probability_{default_class}"],
        )

    def explain_rows(self, rows: TableRows, predictions: pd.DataFrame, row_mask: BoolArray) -> list[list[Reason]]:
        return self.estimator.compute_reasons(rows.features[row_mask], predictions["prediction"][row_mask])

    def predict_table(self, table: TypedTable) -> pd.DataFrame:
        """Return the cells of the file and the predictions. A class is written as text, even if it is a number."""
        return super().predict_table(table).astype({"prediction": "str"})
