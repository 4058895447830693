"""The prediction interface of a fitted remaining useful life (RUL) model."""

from dataclasses import dataclass

import pandas as pd

from mfg_ops.files import ReadOptions, TypedTable
from mfg_ops.lifecycle.protocols import Predictor
from mfg_ops.rul import FilterLifeModel

FILE_OUTPUT_DECIMALS = 2


@dataclass(frozen=True)
class RULPredictor(Predictor):
    """Takes readings, and returns one row for each unit with its RUL and the 90% prediction interval."""

    estimator: FilterLifeModel

    @property
    def input_columns(self) -> list[str]:
        return self.estimator.reading_columns.names

    @property
    def categorical_columns(self) -> list[str]:
        return [self.estimator.unit]

    def predict_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        return self.estimator.predict(rows).reset_index()

    def extend_read_options(self, options: ReadOptions) -> ReadOptions:
        return options.add_columns(self.input_columns, self.categorical_columns, [self.estimator.time])

    def predict_table(self, table: TypedTable) -> pd.DataFrame:
        """Return the rounded forecast of each unit in a file of readings."""
        readings = table.to_frame(self.input_columns, self.estimator.reading_columns.measurement_names)
        # The unit names keep the spelling of the file, such as "007".
        readings[self.estimator.unit] = table.cells[self.estimator.unit]
        return self.predict_frame(readings).round(FILE_OUTPUT_DECIMALS)
