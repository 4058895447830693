"""Runs a task of `autogluon_peer.py` in AutoGluon's own environment.

AutoGluon does not support Python 3.14. Set AUTOGLUON_PYTHON to an interpreter that has
`autogluon.tabular[lightgbm,catboost,xgboost]`. Without it, the benchmarks omit AutoGluon.
"""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

AUTOGLUON_PYTHON = os.environ.get("AUTOGLUON_PYTHON")
PEER_SCRIPT_PATH = Path(__file__).with_name("autogluon_peer.py").resolve()


def run_autogluon(task_name: str, rows: pd.DataFrame, *task_arguments: str | Path) -> pd.DataFrame:
    """Run the task on `rows`, and return its result table. Its log is shown only if it fails."""
    with TemporaryDirectory() as directory:
        rows.to_csv(Path(directory, "rows.csv"), index=False)
        command = [AUTOGLUON_PYTHON, PEER_SCRIPT_PATH, task_name, *task_arguments]
        # PYTHONPATH could contain packages that were built for this interpreter.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"The AutoGluon task {task_name} failed:\n{process.stderr}")
        return pd.read_csv(Path(directory, "results.csv"), index_col=0)
