"""Memoization of functions of a fitted model and a service cycle."""

from collections.abc import Callable
from functools import wraps
from weakref import WeakKeyDictionary

from mfg_ops.rul.cycles import ServiceCycle


def cache_by_model_and_cycle[M, R](function: Callable[[M, ServiceCycle], R]) -> Callable[[M, ServiceCycle], R]:
    """Memoize `function`. Both keys are weak references, so an entry is evicted with its model or its cycle."""
    results_by_model: WeakKeyDictionary[M, WeakKeyDictionary[ServiceCycle, R]] = WeakKeyDictionary()

    @wraps(function)
    def get_result(model: M, cycle: ServiceCycle) -> R:
        results = results_by_model.get(model)
        if results is None:
            results = results_by_model[model] = WeakKeyDictionary()
        if cycle not in results:
            results[cycle] = function(model, cycle)
        return results[cycle]

    return get_result
