"""Pipeline runs in separate processes, with a fault that is injected after the Nth SQL statement or HTTP request."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import requests
from harness import kill_process_tree

from mfg_ops.cli import main
from mfg_ops.config import PlantConfig
from mfg_ops.embedded import EmbeddedServices
from mfg_ops.embedded.postgres_executables import get_unprivileged_options
from mfg_ops.store.database import Database

RUN_TIMEOUT_SECONDS = 600
COUNTED_DATABASE_METHODS = ("execute", "fetch_all", "execute_copy")

# Each run is forked from one process that has already imported the libraries.
PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
PROCESS_CONTEXT.set_forkserver_preload(["mfg_ops.steps.libraries"])


class FaultInjectedRun:
    """A started `mfg-ops COMMAND` that calls `FAULTS[fault]` after `trigger_count` requests.

    If `url_fragment` is given, only the HTTP requests whose URL contains it are counted. Otherwise all HTTP requests
    and SQL statements are.
    """

    def __init__(self, harness, as_of, fault=None, trigger_count=0, url_fragment=None, command="run"):
        self._counter = PROCESS_CONTEXT.Value("i", 0, lock=False)
        cli_arguments = [command, "--as-of", as_of]
        fault_arguments = (fault, trigger_count, url_fragment, self._counter)
        arguments = (harness.config_path, cli_arguments, dict(os.environ), *fault_arguments)
        self._process = PROCESS_CONTEXT.Process(target=_run_with_fault, args=arguments)
        self._process.start()

    @property
    def request_count(self):
        return self._counter.value

    def wait_for_exit(self):
        """Return the exit code, which is negative if a signal terminated the process."""
        self._process.join(RUN_TIMEOUT_SECONDS)
        return self._process.exitcode


def _run_with_fault(config_path, cli_arguments, environment, fault, trigger_count, url_fragment, counter):
    os.environ.update(environment, OMP_NUM_THREADS="1")  # With one core, every step runs in this process.
    services = EmbeddedServices(PlantConfig(), config_path)

    def count_calls(function, should_count):
        def call_and_count(*arguments, **options):
            result = function(*arguments, **options)
            if should_count(*arguments):
                counter.value += 1
                if counter.value == trigger_count:
                    FAULTS[fault](services)
            return result

        return call_and_count

    requests.Session.send = count_calls(requests.Session.send, lambda _, request: (url_fragment or "") in request.url)
    if url_fragment is None:
        for method_name in COUNTED_DATABASE_METHODS:
            setattr(Database, method_name, count_calls(getattr(Database, method_name), lambda *_: True))
    main(["--config", str(config_path), *cli_arguments])


def _list_service_processes(service):
    """Return the main process of an embedded service, followed by its descendants."""
    pid = int(Path(service.home.path, "run", f"{service.name}.pid").read_text())
    main_process = psutil.Process(pid)
    return [main_process, *main_process.children(recursive=True)]


def _kill_service(service):
    kill_process_tree(_list_service_processes(service)[0].pid)


def _simulate_full_disk(services):
    """Set the file size limit of this process, of Postgres and of MLflow to zero."""
    script = "import resource, sys\nfor pid in sys.argv[1:]: resource.prlimit(int(pid), resource.RLIMIT_FSIZE, (0, 0))"
    mlflow_pids = [str(process.pid) for process in _list_service_processes(services.mlflow)]
    subprocess.run([sys.executable, "-c", script, *mlflow_pids], check=True)
    for process in _list_service_processes(services.postgres):  # Only the owner of a process may change its limits.
        subprocess.run(["prlimit", f"--pid={process.pid}", "--fsize=0"], **get_unprivileged_options())
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


FAULTS = {
    "kill": lambda services: os.kill(os.getpid(), signal.SIGKILL),
    "postgres": lambda services: _kill_service(services.postgres),
    "mlflow": lambda services: _kill_service(services.mlflow),
    "disk": _simulate_full_disk,
}
