"""Functions that fill a store with simulated forecasts, alerts, predictions and runs, without running a pipeline."""

from datetime import UTC, datetime, timedelta

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.enums import AlertKind, FilterState, StepState
from mfg_ops.store.repositories import runs
from mfg_ops.store.repositories.forecasts import Forecast

AS_OF = datetime(2026, 12, 1, 6, tzinfo=UTC)


def make_forecast(unit, rul_days, group="air", as_of=AS_OF):
    """Return a forecast whose interval is from half of `rul_days` to twice it. None gives the state `unknown`."""
    is_known = rul_days is not None
    return Forecast(
        group=group,
        as_of=as_of,
        unit=unit,
        state=FilterState.OK if is_known else FilterState.UNKNOWN,
        rul_days=rul_days,
        lower_days=rul_days / 2 if is_known else None,
        upper_days=rul_days * 2 if is_known else None,
        at_least=False,
        replace_by=(as_of + timedelta(days=rul_days / 2)).date() if is_known else None,
        chance_due=0.0,
        unseen=0.0,
        age_days=30.0,
        replacements=2,
        reading=250.0,
        read_at=as_of,
        at_limit=False,
        stuck_days=0.0,
        note="",
        model_version=None,
    )


def set_filter_alert(store, unit, severity, group="air"):
    """Raise the `filter_life` alert of `unit`, or resolve it if `severity` is None."""
    subject = AlertSubject.for_unit(group, unit)
    update_alerts(store, [CheckResult(subject, AlertKind.FILTER_LIFE, severity, "Replace the filter.")], AS_OF)


def add_predictions(store, row_count):
    """Add hourly predictions by a champion of `scrap`, with keys from 1. Even keys are flagged. It has no archive."""
    store.execute(
        """INSERT INTO snapshots (table_name, as_of, columns, key, row_count, layout_id)
           VALUES ('parts', {as_of}, '{{}}', ARRAY['id'], {row_count}, 1);
           INSERT INTO champions (model, version, fingerprint, archive) VALUES ('scrap', 1, '', '');
           INSERT INTO predictions (model, key, snapshot_id, version, prediction, probability, flagged, time)
           SELECT 'scrap', key, 1, 1, CASE WHEN key % 2 = 0 THEN 'bad' ELSE 'good' END, 0.9, key % 2 = 0,
                  {as_of} + key * interval '1 hour'
           FROM generate_series(1, {row_count}) AS key""",
        as_of=AS_OF,
        row_count=row_count,
    )


def add_run(store, dag_name, step_state, is_full_run=True):
    """Add a run whose only step takes 1.5 seconds and has `step_state`. A running step leaves it unfinished."""
    run_key = str(store.fetch_value("SELECT count(*) FROM runs"))
    run = runs.create_run(store, dag_name, run_key, datetime.now(UTC), ["filters.air.pull"], is_full_run)
    runs.save_step_result(store, run, runs.StepResult("filters.air.pull", step_state, 1.5, "done", {"rows": 3}))
    return run if step_state == StepState.RUNNING else runs.finish_run(store, run)
