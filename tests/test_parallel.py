import threading

import pytest
import scipy.linalg  # noqa: F401  (Loads SciPy's BLAS, so that threadpoolctl detects it.)
from joblib import cpu_count
from threadpoolctl import threadpool_info, threadpool_limits

from mfg_ops.parallel import get_cpu_count, limit_blas_threads, map_in_threads, override_cpu_count


@pytest.fixture
def three_cpus(monkeypatch):
    """Override the OMP_NUM_THREADS=1 of `make test`, with which no worker thread would start."""
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


@pytest.fixture
def two_blas_threads():
    """Raise the BLAS thread count above 1, so that a limit of 1 is observable."""
    with threadpool_limits(2, user_api="blas"):
        assert get_blas_thread_counts() == {2}
        yield


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(("value", "expected"), [("3", 3), ("0", 1), ("", cpu_count()), ("4,2", cpu_count())])
def test_get_cpu_count_reads_omp_num_threads(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert get_cpu_count() == expected


def test_override_cpu_count_applies_current_value_only_inside_block(three_cpus):
    cpu_counts = iter([1, 4])
    with override_cpu_count(lambda: next(cpu_counts)):
        assert [get_cpu_count(), get_cpu_count()] == [1, 4]
    assert get_cpu_count() == 3


def test_map_in_threads_runs_items_concurrently(three_cpus):
    barrier = threading.Barrier(3, timeout=10)
    assert sorted(map_in_threads(lambda _: barrier.wait(), range(3))) == [0, 1, 2]


def test_map_in_threads_returns_results_in_input_order(three_cpus):
    last_item_started = threading.Event()

    def finish_first_item_late(item):
        if item == 0:
            assert last_item_started.wait(timeout=10)
        if item == 4:
            last_item_started.set()
        return item

    assert map_in_threads(finish_first_item_late, range(5)) == [0, 1, 2, 3, 4]


def test_map_in_threads_limits_only_workers_to_one_cpu(three_cpus):
    assert map_in_threads(lambda _: get_cpu_count(), range(5)) == [1] * 5
    assert get_cpu_count() == 3


def test_map_in_threads_propagates_worker_exception(three_cpus):
    with pytest.raises(ZeroDivisionError):
        map_in_threads(lambda item: 1 / item, [1, 0, 2])


def test_map_in_threads_uses_calling_thread_with_one_cpu(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert set(map_in_threads(lambda _: threading.get_ident(), range(3))) == {threading.get_ident()}


def test_limit_blas_threads_limits_every_pool_during_call(two_blas_threads):
    assert limit_blas_threads(get_blas_thread_counts)() == {1}


def test_limit_blas_threads_restores_thread_count(two_blas_threads):
    limit_blas_threads(get_blas_thread_counts)()
    assert get_blas_thread_counts() == {2}
