"""Thread-based parallelism. Independent tasks run concurrently, and each task is single-threaded."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

_thread_state = threading.local()
_cpu_count_providers: list[Callable[[], int]] = []


def get_cpu_count() -> int:
    """Return the number of CPUs that the calling thread may use.

    The count is 1 in a worker thread of `map_in_threads`, which prevents nested parallelism. Elsewhere it comes
    from the first of these that is set: `override_cpu_count`, OMP_NUM_THREADS, and the CPUs available to the process.
    """
    if getattr(_thread_state, "is_worker", False):
        return 1
    if _cpu_count_providers:
        return _cpu_count_providers[-1]()
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    if thread_limit.isdigit():
        return max(int(thread_limit), 1)
    return _count_available_cpus()


@contextmanager
def override_cpu_count(provider: Callable[[], int]) -> Iterator[None]:
    """Make `get_cpu_count` call `provider` in all threads, for a process whose share of the CPUs changes over time."""
    _cpu_count_providers.append(provider)
    try:
        yield
    finally:
        _cpu_count_providers.pop()


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply `function` to each item on up to `get_cpu_count()` threads, and return the results in input order."""
    items = list(items)
    thread_count = get_cpu_count()
    if thread_count == 1 or len(items) < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count, initializer=_mark_worker_thread) as executor:
        return list(executor.map(function, items))


def limit_blas_threads[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` so that BLAS uses one thread during each call.

    NumPy and SciPy each have a BLAS thread pool. On small matrices the two pools busy-wait against each other, which
    is several times slower than one thread.
    """

    @wraps(function)
    def call_with_limit(*args: P.args, **kwargs: P.kwargs) -> R:
        with _get_blas_controller().limit(limits=1):
            return function(*args, **kwargs)

    return call_with_limit


def _mark_worker_thread() -> None:
    _thread_state.is_worker = True


@cache
def _get_blas_controller() -> Any:
    """Return a threadpoolctl controller for the BLAS libraries of NumPy and SciPy."""
    import scipy.linalg  # noqa: F401  (threadpoolctl detects only libraries that are already loaded.)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _count_available_cpus() -> int:
    from joblib import cpu_count  # Unlike os.process_cpu_count, it respects a container's CPU quota.

    return cpu_count()
