"""Helpers that the benchmarks share: public data, timing, worker processes, result tables and temporary plants."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd
import psycopg2
import yaml

from mfg_ops.context import PlantContext
from mfg_ops.embedded import open_plant

SHARED_DIRECTORY = Path(os.environ.get("MFG_OPS_SHARED") or Path(__file__).resolve().parents[2] / "shared")
KIB_PER_GIB = 2**20


def read_shared_csv(relative_path: str) -> pd.DataFrame:
    return pd.read_csv(SHARED_DIRECTORY / relative_path)


def time_call[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Call `function`, and return its result and the elapsed seconds."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start_time


def map_single_threaded[T, R](function: Callable[[T], R], cases: Iterable[T]) -> list[R]:
    """Apply `function` to `cases` in parallel processes. Each has one thread, so that methods are timed equally."""
    with (
        patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"),
        ProcessPoolExecutor(mp_context=get_context("spawn")) as pool,
    ):
        return list(pool.map(function, cases))


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """Call `function` in a new process, and return its result and that process's peak resident memory in GiB."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_measure_peak_memory, function, *arguments).result()


def _measure_peak_memory[T](function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    result = function(*arguments)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return result, int(status["VmHWM"].split()[0]) / KIB_PER_GIB


def compute_geometric_mean(values: pd.Series) -> float:
    """Return the geometric mean of the values that are not missing."""
    return float(np.exp(np.log(values).mean()))


def print_table(title: str, table: pd.DataFrame, digits: int = 4) -> None:
    """Print a result table, rounded to `digits` decimals, under a title that states the hardware."""
    hardware = f"{os.cpu_count()} cores, {platform.machine()}"
    print(f"\n{title} ({hardware})\n{table.round(digits).to_string()}", flush=True)


@contextmanager
def open_temporary_plant(**config_sections: object) -> Iterator[PlantContext]:
    """Yield a plant with a temporary config and home. MFG_OPS_CONFIG and MFG_OPS_HOME point to them meanwhile."""
    with TemporaryDirectory() as directory:
        config_path = Path(directory, "plant.yaml")
        config_path.write_text(yaml.safe_dump({"schedule": None} | config_sections))
        with (
            patch.dict(os.environ, MFG_OPS_CONFIG=str(config_path), MFG_OPS_HOME=f"{directory}/home"),
            open_plant(config_path) as plant,
        ):
            yield plant


def run_command(*arguments: object) -> str:
    """Run an mfg-ops command as a subprocess, and return its standard output."""
    process = subprocess.run([sys.executable, "-m", "mfg_ops", *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def execute_sql(url: str, *statements: str) -> None:
    """Execute each statement in autocommit mode."""
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        for statement in statements:
            connection.cursor().execute(statement)
