"""Simulation of the time until a load has accumulated, by a seasonal block bootstrap of the fleet's history."""

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.rul.wear.damage import DAYS_PER_YEAR
from mfg_ops.rul.wear.load_history import BLOCK_LENGTH, DAYS_PER_WEEK, SEASON_HALF_WIDTH_DAYS, LoadHistory

MAX_BLOCK_COUNT = 400
PATH_COUNT = 200
# Every forecast uses the same random numbers, so that successive forecasts change smoothly.
UNIFORM_DRAWS = np.random.default_rng(0).random((PATH_COUNT, MAX_BLOCK_COUNT))


def simulate_durations(
    history: LoadHistory,
    start_time: float,
    nominal_durations: FloatArray,
    season_factors: FloatArray | None = None,
    allows_overlap: bool = False,
) -> FloatArray:
    """Return the time that each bootstrap path needs from `start_time` to accumulate its required load.

    `nominal_durations` has shape (PATH_COUNT,). It gives each required load as a duration at a relative load of 1.
    `season_factors` has shape (PATH_COUNT, DAYS_PER_YEAR), and rescales a block from its own day of the year to
    the simulated one. With `allows_overlap`, blocks may come from the forecast period if no other year has them.
    """
    start_step, elapsed_step_fraction = divmod(start_time / history.time_step, 1)
    nominal_steps = nominal_durations / history.time_step
    start_index = int(start_step) - history.first_step
    block_starts = _draw_block_starts(history, start_index, float(nominal_steps.max()), allows_overlap)
    path_indices = np.arange(PATH_COUNT)
    block_factors = np.ones(block_starts.shape)
    if season_factors is not None:
        future_starts = start_index + BLOCK_LENGTH * np.arange(block_starts.shape[1])
        future_days, past_days = (
            (history.first_step + starts + BLOCK_LENGTH // 2) % DAYS_PER_YEAR
            for starts in (future_starts, block_starts)
        )
        block_factors = season_factors[:, future_days] / season_factors[path_indices[:, None], past_days]
    # Each path begins at the start of the current step, so the elapsed part of that step is added to its target.
    target_loads = (
        nominal_steps + elapsed_step_fraction * history.relative_load[block_starts[:, 0]] * block_factors[:, 0]
    )

    # Find the block in which each path reaches its target.
    cumulative_load = np.cumulative_sum(history.relative_load, include_initial=True)
    block_loads = cumulative_load[BLOCK_LENGTH:] - cumulative_load[:-BLOCK_LENGTH]
    path_loads = (block_loads[block_starts] * block_factors).cumsum(axis=1)
    final_blocks = (path_loads < target_loads[:, None]).sum(axis=1).clip(max=block_starts.shape[1] - 1)
    final_block_starts = block_starts[path_indices, final_blocks]
    excess_loads = path_loads[path_indices, final_blocks] - target_loads

    # Find the step in that block. A path that ends below its target continues at a relative load of 1.
    final_block_ends = final_block_starts + BLOCK_LENGTH
    end_loads = cumulative_load[final_block_ends] - excess_loads / block_factors[path_indices, final_blocks]
    interpolated_steps = np.interp(end_loads, cumulative_load, np.arange(len(cumulative_load)))
    end_steps = np.where(excess_loads < 0, final_block_ends - excess_loads, interpolated_steps)
    step_counts = final_blocks * BLOCK_LENGTH + (end_steps - final_block_starts).clip(0) - elapsed_step_fraction
    return (step_counts * history.time_step).clip(0)


def _draw_block_starts(history: LoadHistory, start_index: int, horizon_steps: float, allows_overlap: bool) -> IntArray:
    """Draw the start of each block in `history.relative_load`, with shape (PATH_COUNT, n_blocks).

    Every block starts on the same weekday as `start_index`. Blocks in the same season are preferred. Blocks that
    overlap the forecast period are avoided, because in cross-validation the history contains the true future.
    The second rule has priority unless `allows_overlap`.
    """
    block_count = int(min(2 * horizon_steps / BLOCK_LENGTH + 3, MAX_BLOCK_COUNT))
    future_starts = start_index + BLOCK_LENGTH * np.arange(block_count)[:, None]
    candidates = np.arange(start_index % DAYS_PER_WEEK, len(history.relative_load) - BLOCK_LENGTH + 1, DAYS_PER_WEEK)

    excluded_steps = min(horizon_steps + SEASON_HALF_WIDTH_DAYS, DAYS_PER_YEAR - 2 * SEASON_HALF_WIDTH_DAYS)
    overlaps_forecast = (candidates > start_index - BLOCK_LENGTH) & (candidates < start_index + excluded_steps)
    half_year = DAYS_PER_YEAR // 2
    seasonal_distances = np.abs((candidates - future_starts + half_year) % DAYS_PER_YEAR - half_year)
    is_in_season = history.is_seasonal & (seasonal_distances <= SEASON_HALF_WIDTH_DAYS)
    priorities = np.where(overlaps_forecast, 0, 2) + np.where(is_in_season, 3 if allows_overlap else 1, 0)

    is_eligible = priorities == priorities.max(axis=1, keepdims=True)
    eligible_first = candidates[np.argsort(~is_eligible, axis=1, kind="stable")]
    drawn_ranks = (UNIFORM_DRAWS[:, :block_count] * is_eligible.sum(axis=1)).astype(int)
    return eligible_first[np.arange(block_count), drawn_ranks]
