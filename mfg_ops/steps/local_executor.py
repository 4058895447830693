"""Execution of a plan without Airflow, in the current process or in one worker process for each CPU core."""

import gc
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from ctypes import c_int
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from uuid import uuid4

from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName, StepState
from mfg_ops.errors import MfgOpsError
from mfg_ops.kinds import get_model_kind
from mfg_ops.parallel import get_cpu_count, override_cpu_count
from mfg_ops.pipeline import SYNC_ACTION, TABLES_SECTION, Step
from mfg_ops.steps.runner import execute_step, finish_run, start_run
from mfg_ops.store.repositories.runs import Run, StepResult

PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
MAX_WORKER_COUNT = 4  # Each worker holds the memory of one step.
WORKER_GC_THRESHOLD = 100_000

type PlantOpener = Callable[[], AbstractContextManager[PlantContext]]


def run_pipeline(
    plant: PlantContext,
    open_plant: PlantOpener,
    dag_name: DagName,
    as_of: str | None,
    steps: list[Step],
    on_result: Callable[[StepResult], None],
) -> Run:
    """Execute `steps` as one run, call `on_result` as each step ends, and return the finished run.

    A failed step blocks only the steps that require its success. `open_plant` is a picklable function with which a
    worker process opens the same plant.
    """
    worker_count = _get_worker_count(dag_name, steps)
    # Postgres does most of the work of a sync, so this process runs the syncs while the fork server imports libraries.
    in_process_steps = [step for step in steps if worker_count == 0 or step.action == SYNC_ACTION]
    worker_steps = [step for step in steps if step not in in_process_steps]
    if worker_steps:
        _start_fork_server(_list_preload_modules(plant, worker_steps), worker_count)
    run = start_run(plant, dag_name, str(uuid4()), as_of, steps)
    try:
        for step in in_process_steps:
            on_result(_try_execute_step(plant, run, step))
        for result in _execute_in_workers(open_plant, run, worker_steps, worker_count):
            on_result(result)
    finally:
        run = finish_run(plant, run)
    return run


def _get_worker_count(dag_name: DagName, steps: Sequence[Step]) -> int:
    """Return the number of worker processes, which is 0 if the steps are too short or cannot run in parallel."""
    if dag_name != DagName.NIGHTLY:
        return 0
    resource_count = len({step.resource_name for step in steps if step.resource_name})
    worker_count = min(get_cpu_count(), MAX_WORKER_COUNT, resource_count)
    return worker_count if worker_count > 1 else 0


def _try_execute_step(plant: PlantContext, run: Run, step: Step) -> StepResult:
    """Execute `step`, and return a failure as a result instead of raising it."""
    try:
        return execute_step(plant, run, step)
    except MfgOpsError as error:
        return StepResult(step.name, StepState.FAILED, None, str(error), {})


def _execute_in_workers(
    open_plant: PlantOpener, run: Run, steps: Sequence[Step], worker_count: int
) -> Iterator[StepResult]:
    """Execute `steps` by dependency and priority in up to `worker_count` processes, and yield each result.

    If a worker is killed, for example by the out-of-memory killer, only its current step fails. The cores of
    idle workers are divided among the running steps.
    """
    cpu_count = get_cpu_count()
    cpu_count_per_step = PROCESS_CONTEXT.RawValue(c_int, 1)
    pending_steps = sorted(steps, key=lambda step: -step.priority)
    idle_connections: list[Connection] = []
    running_steps: dict[Connection, Step] = {}
    with ExitStack() as exit_stack:
        while pending_steps or running_steps:
            unfinished_names = {step.name for step in (*pending_steps, *running_steps.values())}
            ready_steps = [step for step in pending_steps if unfinished_names.isdisjoint(step.upstream_names)]
            starting_steps = ready_steps[: worker_count - len(running_steps)]
            cpu_count_per_step.value = cpu_count // (len(running_steps) + len(starting_steps))
            for step in starting_steps:
                if not idle_connections:
                    idle_connections.append(
                        _start_worker(exit_stack, open_plant, run, worker_count, cpu_count_per_step)
                    )
                connection = idle_connections.pop()
                with suppress(BrokenPipeError):  # The `recv` below reports a worker that has died.
                    connection.send(step)
                pending_steps.remove(step)
                running_steps[connection] = step

            readable_connections = wait(list(running_steps))
            for connection in [connection for connection in running_steps if connection in readable_connections]:
                step = running_steps.pop(connection)
                try:
                    result = connection.recv()
                except EOFError, ConnectionResetError:
                    result = StepResult(step.name, StepState.FAILED, None, "stopped before it could finish", {})
                else:
                    idle_connections.append(connection)
                yield result


def _get_thread_limit_variables(worker_count: int) -> dict[str, str]:
    """Return the environment variables that divide the CPU cores among `worker_count` workers."""
    return {"OMP_NUM_THREADS": str(get_cpu_count() // worker_count)}


def _list_preload_modules(plant: PlantContext, steps: Sequence[Step]) -> list[str]:
    """Return the modules that `steps` import even without new data: their own, their estimators' and the registry's."""
    module_names = [step.module_name for step in steps]
    model_names = [step.resource_name for step in steps if step.section != TABLES_SECTION and step.resource_name]
    module_names += [get_model_kind(plant.config, name).estimator_class_path.partition(":")[0] for name in model_names]
    if model_names:
        module_names.append("mfg_ops.registry.client")
        if plant.find_stopped_mlflow():
            module_names.append("mfg_ops.registry.sql_stores")
    return list(dict.fromkeys(module_names))


def _start_fork_server(module_names: Sequence[str], worker_count: int) -> None:
    """Start the process that the workers are forked from, and make it import `module_names`.

    It must only import them, because a process that is forked after OpenMP has started its threads hangs.
    """
    PROCESS_CONTEXT.set_forkserver_preload([f"{__package__}.forkserver_init", *module_names])
    original_environment = dict(os.environ)
    # The libraries read the thread limit when they are imported.
    os.environ.update(_get_thread_limit_variables(worker_count))
    # The fork server must import from this process's `sys.path`, and not from the working directory.
    os.environ.update(PYTHONPATH=os.pathsep.join(sys.path), PYTHONSAFEPATH="1")
    try:
        forkserver.ensure_running()
    finally:
        os.environ.clear()
        os.environ.update(original_environment)


def _start_worker(
    exit_stack: ExitStack, open_plant: PlantOpener, run: Run, worker_count: int, cpu_count_per_step: c_int
) -> Connection:
    """Start a worker process that is killed when `exit_stack` closes, and return the connection to it."""
    parent_connection, worker_connection = PROCESS_CONTEXT.Pipe()
    environment = os.environ | _get_thread_limit_variables(worker_count)
    arguments = (worker_connection, open_plant, run, environment, cpu_count_per_step)
    worker = PROCESS_CONTEXT.Process(target=_run_worker, args=arguments)
    worker.start()
    worker_connection.close()
    exit_stack.callback(worker.join)
    exit_stack.callback(worker.kill)  # This is safe during a step, because every step is idempotent.
    return parent_connection


def _run_worker(
    connection: Connection, open_plant: PlantOpener, run: Run, environment: dict[str, str], cpu_count_per_step: c_int
) -> None:
    """Receive steps from `connection` and send back their results until the process is killed.

    `cpu_count_per_step` is in shared memory, and the parent process updates it.
    """
    os.environ.update(environment)
    # The fork server disables garbage collection. Enable it for the objects that are created after the fork.
    gc.freeze()
    gc.set_threshold(WORKER_GC_THRESHOLD)
    gc.enable()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with open_plant() as plant, override_cpu_count(lambda: cpu_count_per_step.value):
        while True:
            step = connection.recv()
            connection.send(_try_execute_step(plant, run, step))


def _exit_with_parent() -> None:
    """Wait until the parent process has exited, and then terminate this process."""
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
