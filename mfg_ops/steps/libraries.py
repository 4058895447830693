"""Importing this module preloads the libraries that the steps use.

A process that forks Airflow's tasks imports it once, so that the tasks do not each import the libraries. The module's
path is a documented Celery setting.
"""

from importlib import import_module

from mfg_ops.kinds import list_kinds

COMMON_MODULES = (
    "imblearn.over_sampling",
    "lightgbm",
    "mfg_ops.lifecycle.scoring",
    "mfg_ops.lifecycle.training",
    "mfg_ops.registry.pyfunc",
    "mfg_ops.steps.imputation_job",
    "mfg_ops.steps.notify",
    "scipy.fft",
    "sklearn.tree",
)


def _import_step_modules() -> None:
    """Import `COMMON_MODULES` and the `preload_modules` of every model kind."""
    kind_modules = [module_name for kind in list_kinds() for module_name in kind.preload_modules]
    for module_name in (*COMMON_MODULES, *kind_modules):
        import_module(module_name)


_import_step_modules()
