"""Remaining useful life (RUL) estimation for filters.

`FilterLifeModel` is the public estimator. The modules use these terms:

unit
    A position that holds one filter at a time, such as an air handling unit. A fleet is a group of similar units.
service cycle
    One filter's time in a unit. A cycle is complete if it was observed from a new filter to the signal limit.
wear
    The normalized signal: 0 for a new filter and 1 at the limit.
failure
    The event that wear reaches 1.
covariate
    An environment column, such as dust concentration or humidity.
load
    Operating time weighted by airflow and covariates. A filter's capacity is the load at which it fails.

Times are days since the Unix epoch if the time column holds datetimes, and otherwise in the unit of that column.
"""

from mfg_ops.rul.model import FilterLifeModel

__all__ = ["FilterLifeModel"]
