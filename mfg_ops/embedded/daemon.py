"""Starting and stopping a background process that outlives the command that started it."""

import fcntl
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import psutil

from mfg_ops.embedded.state_directory import PRIVATE_FILE_MODE, StateDirectory
from mfg_ops.errors import ServiceError

STOP_TIMEOUT_SECONDS = 20
TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
PRIVATE_UMASK = 0o077
MIN_POLL_INTERVAL_SECONDS = 0.01
MAX_POLL_INTERVAL_SECONDS = 0.25
POLL_BACKOFF_FACTOR = 1.3


@dataclass(frozen=True)
class Daemon:
    """A background process with the pid file `run/<name>.pid` and the log `logs/<name>.log`.

    The process receives the locked pid file as its standard input, and its children inherit the lock. The pid is
    trusted only while that lock is held. A stale pid, which an unrelated process may have reused, is never signaled.
    """

    home: StateDirectory
    name: str
    stop_signal: int = signal.SIGTERM
    stop_timeout_seconds: float = STOP_TIMEOUT_SECONDS

    @property
    def log_path(self) -> Path:
        return self.home.ensure_directory("logs") / f"{self.name}.log"

    @property
    def _pid_file_name(self) -> str:
        return f"{self.name}.pid"

    def is_running(self) -> bool:
        """Return whether the main process is alive."""
        pid = self._read_pid()
        with suppress(psutil.NoSuchProcess):
            return pid is not None and is_process_alive(psutil.Process(pid))
        return False

    def start(self, command: Sequence[str | Path], **popen_options: Any) -> None:
        """Start `command` in a new session, without waiting for it."""
        self.stop()  # A crashed daemon can leave child processes behind.
        with self.home.open_lock_file(self._pid_file_name) as pid_file, self._open_log() as log_file, defer_signals():
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            pid_file.truncate(0)
            process = subprocess.Popen(
                command,
                stdin=pid_file,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
                umask=PRIVATE_UMASK,
                **popen_options,
            )
            pid_file.write(str(process.pid))
        # This reaps the child if it exits before the current process does.
        threading.Thread(target=process.wait, daemon=True).start()

    def run_command(self, command: Sequence[str | Path], **run_options: Any) -> None:
        """Run a setup or maintenance command to completion, with its output appended to this daemon's log."""
        with self._open_log() as log_file:
            process = subprocess.run(command, stdout=log_file, stderr=log_file, umask=PRIVATE_UMASK, **run_options)
        if process.returncode != 0:
            raise ServiceError(
                f"A command of {self.name} failed with exit code {process.returncode}. "
                f"The cause is at the end of {self.log_path}"
            )

    def stop(self) -> None:
        """Send `stop_signal`, wait up to `stop_timeout_seconds`, and then kill the session's remaining processes."""
        pid = self._read_pid()
        if pid is None:
            return
        # Descendants with their own session can be found only while their parent is alive.
        processes = _find_session_processes(pid)
        with suppress(ProcessLookupError):
            os.kill(pid, self.stop_signal)
        poll_until(lambda: not self.is_running(), self.stop_timeout_seconds)
        processes |= _find_session_processes(pid)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()

        def has_stopped() -> bool:
            return self._read_pid() is None and not any(map(is_process_alive, processes))

        if not poll_until(has_stopped, STOP_TIMEOUT_SECONDS):
            raise ServiceError(
                f"A process of {self.name} is still running {STOP_TIMEOUT_SECONDS} seconds after SIGKILL. "
                f"Check the descendants of pid {pid}."
            )

    def _open_log(self) -> IO[bytes]:
        log_file = self.log_path.open("ab")
        self.log_path.chmod(PRIVATE_FILE_MODE)
        return log_file

    def _read_pid(self) -> int | None:
        """Return the pid of the main process, or None if the pid file is unlocked or still empty."""
        if not self.home.is_locked(self._pid_file_name):
            return None
        text = (self.home.ensure_directory("run") / self._pid_file_name).read_text()
        return int(text) if text else None


def is_process_alive(process: psutil.Process) -> bool:
    """Return whether `process` exists and is not a zombie."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay SIGINT, SIGTERM and SIGHUP until the block ends, so that no daemon is left partly started or stopped."""
    if threading.current_thread() is not threading.main_thread():  # Signal handlers run only in the main thread.
        yield
        return
    received_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)

    previous_handlers = {number: signal.signal(number, record_signal) for number in TERMINATION_SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received_signals:
            signal.raise_signal(received_signals[0])


def poll_until(condition: Callable[[], bool], timeout_seconds: float) -> bool:
    """Poll `condition` with exponential backoff. Return whether it became true within `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    interval = MIN_POLL_INTERVAL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        interval = min(interval * POLL_BACKOFF_FACTOR, MAX_POLL_INTERVAL_SECONDS)
        time.sleep(interval)
    return True


def _find_session_processes(session_id: int) -> set[psutil.Process]:
    """Return the processes of a session and all their descendants, including those in other sessions."""
    processes = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == session_id:
                processes |= {process, *process.children(recursive=True)}
    return processes
