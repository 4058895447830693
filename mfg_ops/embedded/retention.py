"""Applying `keep_days` to the embedded services' logs and to the embedded Airflow's run records."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from mfg_ops.embedded.airflow import AirflowService
from mfg_ops.embedded.state_directory import PRIVATE_FILE_MODE, StateDirectory
from mfg_ops.errors import ServiceError

MIN_KEEP_DAYS = 1  # A shorter period could delete the records and logs of a run in progress.

logger = logging.getLogger(__name__)


def apply_log_retention(home: StateDirectory, keep_days: float) -> None:
    """Once a day, rotate the service logs, and delete service and task logs older than `keep_days`."""

    def rotate_and_prune(cutoff: datetime) -> None:
        _prune_task_logs(home, cutoff)
        log_directory = home.ensure_directory("logs")
        for path in log_directory.glob("*.log.*"):
            if path.stat().st_mtime < cutoff.timestamp():
                path.unlink()
        for path in log_directory.glob("*.log"):
            _rotate_log(path, cutoff)

    if (home.path / "logs").exists():
        _run_daily(home, "logs", keep_days, rotate_and_prune)


def apply_run_retention(airflow: AirflowService, keep_days: float) -> None:
    """Once a day, delete the embedded Airflow's records older than `keep_days`. An external Airflow is unaffected."""
    if (airflow.home.path / airflow.name).exists() and airflow.is_running():
        _run_daily(airflow.home, "airflow-runs", keep_days, airflow.delete_records)


def _prune_task_logs(home: StateDirectory, cutoff: datetime) -> None:
    """Delete the embedded Airflow's logs that were last written before `cutoff`. Airflow itself deletes none."""
    # The reverse order lists each directory after its contents.
    paths = sorted((home.path / AirflowService.name / "logs").rglob("*"), reverse=True)
    with suppress(FileNotFoundError):
        # Deleting a file updates its directory's modification time, so all times are read first.
        expired_paths = [path for path in paths if path.lstat().st_mtime < cutoff.timestamp()]
        for path in expired_paths:
            with suppress(OSError):  # The directory still contains a newer log.
                if path.is_dir():
                    path.rmdir()
                else:
                    path.unlink()


def _rotate_log(path: Path, cutoff: datetime) -> None:
    """Copy a log to a file named by its last write date, unless that is before `cutoff`, and truncate it.

    Renaming would not work, because a running service keeps the file open. It appends, so it continues at offset 0.
    """
    status = path.stat()
    with path.open("r+b") as log_file:
        if status.st_size and status.st_mtime >= cutoff.timestamp():
            last_write_date = datetime.fromtimestamp(status.st_mtime, UTC).date()
            rotated_path = path.with_name(f"{path.name}.{last_write_date}")
            rotated_path.touch(PRIVATE_FILE_MODE)
            with rotated_path.open("ab") as rotated_file:
                shutil.copyfileobj(log_file, rotated_file)
        log_file.truncate(0)


def _run_daily(home: StateDirectory, name: str, keep_days: float, delete_before: Callable[[datetime], None]) -> None:
    """Call `delete_before` unless it was called today (UTC). A failure is logged and does not fail the caller."""
    now = datetime.now(UTC)
    today = now.date().isoformat()
    try:
        with home.hold_lock(f"retention-{name}"):
            marker = home.ensure_directory("run") / f"retention-{name}.date"
            if marker.exists() and marker.read_text() == today:
                return
            delete_before(now - timedelta(days=max(keep_days, MIN_KEEP_DAYS)))
            marker.write_text(today)
    except (OSError, ServiceError) as error:
        logger.warning("keep_days could not be applied to %s in %s: %s", name, home.path, error)
