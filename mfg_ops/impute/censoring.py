"""Imputation of censored cells, such as "<0.05", by Tobit regression (Tobin 1958, doi:10.2307/1907382).

A column, or its logarithm, is modeled as y = Xw + e with normal errors. A measured cell contributes its density to the
likelihood, and a censored cell the probability of its side of the limit. The imputed value is the median of the row's
distribution, truncated at the limit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtri_exp
from scipy.stats import norm

from mfg_ops.cells.syntax import CellKind, parse_cell
from mfg_ops.impute.base import Bounds
from mfg_ops.impute.cells import ImputedCells, build_cell_frame
from mfg_ops.impute.extreme_values import mask_extreme_values
from mfg_ops.impute.gaussian import GaussianImputer
from mfg_ops.preprocessing import FloatArray, ValueConstraints, to_float_array

QUANTILE_LEVELS = np.array([0.5, 0.05, 0.95])  # The value, and its 90% prediction interval.
MIN_MEASURED_VALUES = 5  # With fewer distinct values, a censored cell keeps its `Cell.model_value`.
MEASURED_VALUES_PER_PREDICTOR = 10
MAX_PREDICTORS = 8
MAX_TRAINING_ROWS = 20_000
RIDGE_PENALTY = 1.0
LOG_SCALE_BOUNDS = (-7, 7)  # The error's standard deviation, relative to the column's.


@dataclass(frozen=True)
class TobitModel:
    """A fitted Tobit regression of a column, or of its logarithm if `is_logarithmic`.

    In its methods, `signs` is -1 for a cell below its limit, 1 for one above it, and 0 for a measured cell. `values`
    has the limit of a censored cell.
    """

    weights: FloatArray
    scale: float
    is_logarithmic: bool
    log_likelihood: float

    @classmethod
    def fit(cls, design: FloatArray, values: FloatArray, signs: FloatArray, is_logarithmic: bool) -> Self:
        """Maximize the penalized likelihood. The first column of `design` is the intercept."""
        targets = np.log(values) if is_logarithmic else values
        center = targets.mean()
        spread = targets.std()
        standardized = (targets - center) / spread
        is_measured = signs == 0

        def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
            weights, log_scale = parameters[:-1], parameters[-1]
            residuals = (standardized - design @ weights) / np.exp(log_scale)
            log_density = norm.logpdf(residuals)
            log_tail = log_ndtr(-signs * residuals)
            slopes = np.where(is_measured, residuals, signs * np.exp(log_density - log_tail))
            penalized_weights = np.append(0, weights[1:])
            loss = -np.where(is_measured, log_density - log_scale, log_tail).sum()
            loss += RIDGE_PENALTY * penalized_weights @ penalized_weights / 2
            weight_gradient = RIDGE_PENALTY * penalized_weights - design.T @ slopes / np.exp(log_scale)
            return loss, np.append(weight_gradient, is_measured.sum() - slopes @ residuals)

        bounds = [(None, None)] * design.shape[1] + [LOG_SCALE_BOUNDS]
        result = minimize(compute_loss, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds)
        weights = result.x[:-1] * spread
        weights[0] += center
        # The Jacobian makes the likelihoods of the linear and the logarithmic model comparable.
        log_jacobian = -is_measured.sum() * np.log(spread)
        if is_logarithmic:
            log_jacobian -= targets[is_measured].sum()
        return cls(weights, np.exp(result.x[-1]) * spread, is_logarithmic, log_jacobian - result.fun)

    def predict_quantiles(self, design: FloatArray, limits: FloatArray, signs: FloatArray) -> FloatArray:
        """Return the `QUANTILE_LEVELS` of censored cells, with shape (n_levels, n_cells)."""
        means = design @ self.weights
        residuals = ((np.log(limits) if self.is_logarithmic else limits) - means) / self.scale
        tail_fractions = np.where(signs < 0, QUANTILE_LEVELS[:, None], 1 - QUANTILE_LEVELS[:, None])
        quantiles = means - signs * self.scale * ndtri_exp(np.log(tail_fractions) + log_ndtr(-signs * residuals))
        return np.exp(quantiles) if self.is_logarithmic else quantiles


def impute_censored_cells(frame: pd.DataFrame, censored_cells: pd.DataFrame, bounds: Bounds, seed: int) -> pd.DataFrame:
    """Return an imputed value and an interval on the reported side of the limit, for each of `censored_cells`.

    `frame` has a unique index, and the `Cell.model_value` of each censored cell. `censored_cells` has the columns
    `row`, `column` and `censoring`, such as "<0.05". The result adds the other columns of `BaseImputer.fills`.
    """
    cell_batches = []
    if len(censored_cells):
        frame = mask_extreme_values(frame)
        imputer = GaussianImputer(random_state=seed).fit(frame)
        encoder = imputer.encoder_
        design = imputer.build_design_matrix(frame) if encoder.columns else np.empty((len(frame), 0))
        design_names = np.array(encoder.names, dtype=object)[encoder.source_column_indices]
        for name, cells in censored_cells.groupby("column"):
            censoring = cells.set_index("row")["censoring"]
            predictors = design[:, design_names != name]
            cell_batches.append(_impute_column(frame[name], censoring, predictors, bounds.get(name, (None, None))))
    imputed_cells = build_cell_frame(cell_batches, frame.index).astype({"row": object, "column": object})
    return imputed_cells.merge(censored_cells.astype(object), on=["row", "column"])


def _impute_column(
    column: pd.Series, censoring: pd.Series, predictors: FloatArray, bounds: tuple[float | None, float | None]
) -> ImputedCells:
    row_indices = column.index.get_indexer(censoring.index)
    cells = censoring.map({text: parse_cell(text) for text in censoring.unique()}.get)
    model_values = to_float_array(column)
    model_values[row_indices] = [cell.model_value for cell in cells]
    signs = np.zeros(len(column))
    signs[row_indices] = [1 if cell.kind == CellKind.ABOVE else -1 for cell in cells]
    measured_values = model_values[(signs == 0) & ~np.isnan(model_values)]
    if len(np.unique(measured_values)) < MIN_MEASURED_VALUES:
        return ImputedCells(column.name, row_indices, model_values[row_indices])

    limits = np.array([cell.number for cell in cells])
    cell_signs = signs[row_indices]
    limits[np.isnan(limits)] = _estimate_detection_limit(measured_values, limits[cell_signs < 0])
    values = model_values.copy()
    values[row_indices] = limits
    known_indices = np.flatnonzero(~np.isnan(values))
    training_indices = known_indices[:: 1 + len(known_indices) // MAX_TRAINING_ROWS]
    predictor_count = min(MAX_PREDICTORS, len(measured_values) // MEASURED_VALUES_PER_PREDICTOR)
    selected_indices = _rank_predictors(predictors[training_indices], model_values[training_indices])[:predictor_count]
    design = np.column_stack([np.ones(len(column)), predictors[:, selected_indices]])

    minimum = values[known_indices].min()
    models = [
        TobitModel.fit(design[training_indices], values[training_indices], signs[training_indices], is_logarithmic)
        for is_logarithmic in ([False, True] if minimum > 0 else [False])
    ]
    model = max(models, key=lambda model: model.log_likelihood)
    quantiles = model.predict_quantiles(design[row_indices], limits, cell_signs)

    lower, upper = bounds
    if lower is None and minimum >= 0:
        lower = 0
    constraints = ValueConstraints.from_values(values)
    step = 10.0**-constraints.decimals if constraints.resolution else 0
    quantiles = _clip_to_side(quantiles, limits + cell_signs * step, cell_signs)
    if step:
        quantiles = quantiles.round(constraints.decimals)
    # The reported limit takes precedence over a bound that contradicts it.
    quantiles = _clip_to_side(quantiles.clip(lower, upper), limits, cell_signs)
    return ImputedCells(column.name, row_indices, *quantiles)


def _estimate_detection_limit(measured_values: FloatArray, stated_limits: FloatArray) -> float:
    """Return the limit of a not-detected cell: the smallest measured value, or the largest stated limit below it."""
    minimum = measured_values.min()
    lower_limits = stated_limits[stated_limits <= minimum]
    return float(lower_limits.max() if len(lower_limits) else minimum)


def _rank_predictors(predictors: FloatArray, targets: FloatArray) -> list[int]:
    """Return the indices of the non-constant `predictors`, by decreasing absolute correlation with `targets`."""
    varying_predictors = pd.DataFrame(predictors).loc[:, np.ptp(predictors, axis=0) > 0]
    return varying_predictors.corrwith(pd.Series(targets)).abs().sort_values(ascending=False).index.tolist()


def _clip_to_side(quantiles: FloatArray, limits: FloatArray, signs: FloatArray) -> FloatArray:
    return np.where(signs < 0, np.minimum(quantiles, limits), np.maximum(quantiles, limits))
