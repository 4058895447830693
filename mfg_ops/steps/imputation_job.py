"""The imputation of one table snapshot: the imputer's input, the imputed cells, their scores and the report."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mfg_ops.config import PlantConfig, TableConfig
from mfg_ops.errors import DataError
from mfg_ops.impute import IMPUTERS
from mfg_ops.impute.base import BaseImputer
from mfg_ops.impute.cells import IMPUTED_CELL_COLUMNS
from mfg_ops.impute.censoring import impute_censored_cells
from mfg_ops.impute.evaluation import MAE_NAME, evaluate_imputer
from mfg_ops.names import ImputerName
from mfg_ops.pipeline import SEED, StepContext, get_provenance
from mfg_ops.preprocessing import get_membership_mask, get_missing_mask, mask_sentinels
from mfg_ops.registry.entities import RunReport
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import records
from mfg_ops.store.repositories.imputations import ImputationState
from mfg_ops.store.repositories.records import Snapshot

# The statistics of one column: its name ("column"), its fraction of missing values ("missing"), the description of
# its model ("learner"), and the scores of the imputer and of the median baseline.
type ColumnImputationStats = dict[str, Any]

BIGINT_RANGE = np.iinfo(np.int64)
ISO_DATE_LENGTH = len("YYYY-MM-DD")
TIME_BIN_COUNT = 40
FRACTION_DECIMALS = 4
MAX_LOGGED_COLUMNS = 40  # Only this many columns, those with the most missing values, get their own MLflow metrics.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableImputationJob:
    """A table snapshot that has been prepared for its imputer.

    Attributes
    ----------
    snapshot : Snapshot
        The snapshot that was read.
    table_config : TableConfig
        The table's settings.
    frame : DataFrame
        The imputer's input columns, indexed by key. Sentinel values have been replaced with missing values.
        Censored cells have their imputed values.
    censored_cells : DataFrame
        The result of `impute_censored_cells` for the columns that may be imputed.
    sentinel_mask : DataFrame
        True for the cells of `frame` that held a sentinel value.
    never_fill : list of str
        The columns of `frame` that are inputs only: the table's `never_fill` and the targets of its models.
    times : Series
        The time of each row as text, or its key if the table has no time column.
    """

    snapshot: Snapshot
    table_config: TableConfig
    frame: pd.DataFrame
    censored_cells: pd.DataFrame
    sentinel_mask: pd.DataFrame
    never_fill: list[str]
    times: pd.Series

    @classmethod
    def from_snapshot(cls, store: Database, config: PlantConfig, snapshot: Snapshot) -> Self:
        """Read the rows of `snapshot` from the store."""
        table_config = config.tables[snapshot.table_name]
        models = config.get_table_models(snapshot.table_name).values()
        excluded_columns = table_config.non_feature_columns | {name for model in models for name in model.group_columns}
        excluded_columns.update(snapshot.sensor_columns)  # A window without readings has no value to estimate.
        input_columns = [name for name in snapshot.feature_candidates if name not in excluded_columns]
        raw_frame = records.read_records(store, snapshot, input_columns, table_config.categorical)
        frame = mask_sentinels(raw_frame, table_config.missing)
        protected_columns = {*table_config.never_fill, *(name for model in models for name in model.target_columns)}
        censored_cells = records.read_censored_cells(store, snapshot)
        censored_cells = censored_cells[censored_cells["column"].isin(set(input_columns) - protected_columns)]
        censored_cells = impute_censored_cells(frame, censored_cells, table_config.bounds, SEED)
        if table_config.time:
            times = records.read_records(store, snapshot, [table_config.time])[table_config.time]
        else:
            times = frame.index.to_series()
        return cls(
            snapshot=snapshot,
            table_config=table_config,
            frame=_assign_cells(frame, censored_cells, censored_cells["value"]),
            censored_cells=censored_cells,
            sentinel_mask=frame.isna() & raw_frame.notna(),
            never_fill=[name for name in input_columns if name in protected_columns],
            times=times,
        )

    @property
    def measured_frame(self) -> pd.DataFrame:
        """`frame` with missing values in place of the imputed values of censored cells."""
        return _assign_cells(self.frame, self.censored_cells, pd.Series(np.nan, self.censored_cells.index))

    @property
    def missing_fractions(self) -> pd.Series:
        """The fraction of missing values in each column that may be imputed."""
        return get_missing_mask(self.frame.drop(columns=self.never_fill)).mean().fillna(0)

    def create_imputer(self, method: ImputerName, skipped_columns: Iterable[str] = ()) -> BaseImputer:
        """Return an unfitted imputer with the table's bounds, which skips `never_fill` and `skipped_columns`."""
        bounds = {name: limits for name, limits in self.table_config.bounds.items() if name in self.frame.columns}
        return IMPUTERS[method](bounds=bounds, never_fill=[*self.never_fill, *skipped_columns], random_state=SEED)

    def impute_all_rows(self) -> tuple[pd.DataFrame, list[ColumnImputationStats]]:
        """Return the imputed cells of the whole table and the statistics of each column.

        The scores come from a second fit in which a sample of the observed cells is masked.
        """
        column_stats = self.missing_fractions.to_frame("missing")
        column_stats["learner"] = pd.Series(dtype=object)
        cells, imputer = self._impute_rows(self.frame)
        imputed_columns = list(cells["column"].unique())
        if imputed_columns:
            logger.info("Imputed %d cells; evaluating the imputer on %d columns", len(cells), len(imputed_columns))
            column_stats.loc[imputed_columns, "learner"] = [imputer.describe_model(name) for name in imputed_columns]
            baseline = self.create_imputer(ImputerName.MEDIAN)
            measured = self.measured_frame
            baseline_scores = evaluate_imputer(baseline, measured, imputed_columns, SEED).add_prefix("median_")
            scores = evaluate_imputer(imputer, measured, imputed_columns, SEED)
            column_stats = column_stats.join([scores, baseline_scores])
        cells = self._add_censored_cells(cells, self.frame.index)
        # The JSON round trip converts NumPy scalars to Python values, and NaN to None.
        return cells, json.loads(column_stats.rename_axis("column").reset_index().to_json(orient="records"))

    def impute_changed_rows(
        self, changed_keys: pd.Index, previous_cells: pd.DataFrame, previous_stats: list[ColumnImputationStats]
    ) -> tuple[pd.DataFrame, list[ColumnImputationStats]]:
        """Impute only the rows `changed_keys`, and return the cells and the statistics of the whole table.

        The unchanged rows keep their `previous_cells`, and the columns keep the scores of `previous_stats`.
        """
        new_cells, imputer = self._impute_rows(self.frame.loc[changed_keys])
        imputed_columns = set(new_cells["column"])
        missing_fractions = self.missing_fractions
        column_stats = []
        for stats in previous_stats:
            name = stats["column"]
            updated_stats = stats | {"missing": missing_fractions[name]}
            if name in imputed_columns:
                updated_stats["learner"] = imputer.describe_model(name)
            column_stats.append(updated_stats)
        is_retained = get_membership_mask(previous_cells["row"], self.frame.index.difference(changed_keys))
        return pd.concat([previous_cells[is_retained], self._add_censored_cells(new_cells, changed_keys)]), column_stats

    def add_sentinel_cells(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return `cells` plus a cell without a value for each sentinel that was not imputed. The view shows NULL."""
        row_indices, column_indices = self.sentinel_mask.to_numpy(dtype=bool).nonzero()
        sentinel_cells = pd.DataFrame(
            {"row": self.frame.index[row_indices], "column": self.frame.columns[column_indices]}
        )
        return pd.concat([cells, sentinel_cells]).drop_duplicates(["row", "column"])

    def compute_missing_fraction_by_time(self) -> dict[str, float]:
        """Return the fraction of missing cells in up to `TIME_BIN_COUNT` bins of consecutive rows.

        Each bin is labeled with its first date, or with its first key if the table has no time column.
        """
        labels = self.times
        if self.table_config.time:
            labels = labels.dropna().str[:ISO_DATE_LENGTH].sort_values()
        row_fractions = get_missing_mask(self.frame).mean(axis=1).fillna(0)[labels.index]
        bin_indices = np.arange(len(labels)) * TIME_BIN_COUNT // max(len(labels), 1)
        bin_labels = labels.groupby(bin_indices).transform("first")
        return row_fractions.groupby(bin_labels, sort=False).mean().round(FRACTION_DECIMALS).to_dict()

    def build_report(self, context: StepContext, state: ImputationState, cells: pd.DataFrame) -> RunReport:
        """Return the parameters, metrics, column statistics and charts of the imputation's MLflow run."""
        column_stats = pd.DataFrame(state.column_stats or {"column": [], "missing": []})
        scores = column_stats.set_index("column").drop(columns="learner", errors="ignore").astype(float)
        scores = scores[scores["missing"] > 0].sort_values("missing", ascending=False)
        unitless_scores = scores.drop(columns=[MAE_NAME, f"median_{MAE_NAME}"], errors="ignore")
        metrics = {"rows": len(self.frame), "filled_cells": state.imputed_cell_count, **unitless_scores.mean().dropna()}
        for (column_name, metric_name), value in scores[:MAX_LOGGED_COLUMNS].stack().dropna().items():
            metrics[f"{column_name}/{metric_name}"] = value
        params = get_provenance(context) | {"impute": str(self.table_config.impute), "snapshot": self.snapshot.id}
        return RunReport(params, metrics, {"columns": column_stats}, self._plot_charts(cells))

    def _impute_rows(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, BaseImputer]:
        """Return the imputed cells of `rows`, with their values as text, and the imputer.

        The imputer is fitted on the whole table, but only for the columns in which `rows` have missing values.
        """
        has_missing_values = get_missing_mask(rows.drop(columns=self.never_fill)).any()
        complete_columns = has_missing_values.index[~has_missing_values]
        imputer = self.create_imputer(self.table_config.impute, skipped_columns=complete_columns)
        if not has_missing_values.any():
            return pd.DataFrame(columns=IMPUTED_CELL_COLUMNS), imputer
        try:
            cells = imputer.fit(self.frame).fills(rows)
        except DataError as error:
            raise DataError(f"tables.{self.snapshot.table_name}: {error}") from None
        return self._format_cells(cells), imputer

    def _add_censored_cells(self, cells: pd.DataFrame, keys: pd.Index) -> pd.DataFrame:
        """Return `cells` plus the censored cells of the rows `keys`, with their values as text."""
        is_selected = get_membership_mask(self.censored_cells["row"], keys)
        return pd.concat([cells, self._format_cells(self.censored_cells[is_selected])])

    def _format_cells(self, cells: pd.DataFrame) -> pd.DataFrame:
        sql_types = cells["column"].map(self.snapshot.columns)
        values = [_format_value(value, sql_type) for value, sql_type in zip(cells["value"], sql_types, strict=True)]
        return cells.assign(value=values)

    def _plot_charts(self, cells: pd.DataFrame) -> dict[str, bytes]:
        """Return the SVG charts by artifact name. There are none if no cell was imputed."""
        if cells.empty:
            return {}
        # Matplotlib is slow to import.
        from mfg_ops.reports.imputation_charts import plot_imputed_distributions, plot_missing_pattern

        missing_mask = get_missing_mask(self.measured_frame)
        observed_values = {name: self.frame[name][~missing_mask[name]] for name in cells["column"].unique()}
        return {
            "gap_pattern": plot_missing_pattern(missing_mask),
            "before_and_after": plot_imputed_distributions(observed_values, cells),
        }


def _assign_cells(frame: pd.DataFrame, cells: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    """Return a copy of `frame` with the numeric `values`, which have the index of `cells`, in those cells."""
    result = frame.copy(deep=False)
    for name, column_cells in cells.groupby("column"):
        result.loc[column_cells["row"], name] = values[column_cells.index].to_numpy(dtype=float)
    return result


def _format_value(value: Any, sql_type: str) -> str:
    """Format an imputed value as text that Postgres can cast to `sql_type`."""
    if sql_type == "bigint":
        return str(min(max(round(value), BIGINT_RANGE.min), BIGINT_RANGE.max))
    if isinstance(value, float):
        return str(value).removesuffix(".0")
    return str(value)
