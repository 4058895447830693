"""The backtest step. It logs a short backtest and charts to MLflow, and stores the report on forecast accuracy."""

from mfg_ops.errors import DataError
from mfg_ops.kinds.remaining_life.accuracy_report import update_stored_report
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.pipeline import StepContext, StepOutput, compute_fingerprint, get_provenance
from mfg_ops.registry.entities import RunReport
from mfg_ops.store.repositories.forecasts import list_latest_forecasts
from mfg_ops.store.repositories.readings import compute_checksum

MAX_CHARTED_UNITS = 6
# The nightly backtest is smaller than that of `mfg-ops backtest`, to keep the run short.
NIGHTLY_BACKTEST_OPTIONS = {"fit_count": 1, "max_cycles": 24, "max_forecasts_per_cycle": 12}
SUMMARY_TEMPLATE = (
    "{lives} service cycles: mean error {mae:.1f} days, interval coverage {coverage:.0%}, "
    "late warnings {late_warnings:.0%}"
)
CALENDAR_TEMPLATE = "; replacement every {calendar:.0f} days is possible, against {current_interval:.0f} now"


def run_backtest_step(context: StepContext) -> StepOutput:
    """Log the report, unless one exists for the same readings, replacements, model version and config."""
    forecasts = list_latest_forecasts(context.store, [context.name])
    forecasts = [forecast for forecast in forecasts if forecast.reading is not None]
    if not forecasts:
        return StepOutput("no readings yet")

    data = FilterGroupData.from_context(context)
    data_state = (compute_checksum(context.store, context.name, context.as_of), data.replacements.to_numpy().tolist())
    fingerprint = compute_fingerprint(data_state, forecasts[0].model_version, data.group.model_dump())
    experiment_name = f"filters/{context.name}"
    with context.plant.open_registry() as registry:
        if registry.has_finished_run(experiment_name, fingerprint):
            return StepOutput("nothing new")
        update_stored_report(data, context.config)
        urgent_units = [forecast.unit for forecast in forecasts[:MAX_CHARTED_UNITS]]
        report, message = _build_report(context, data, urgent_units)
        registry.log_report(experiment_name, fingerprint, report, context.retention_cutoff)
    return StepOutput(message)


def _build_report(context: StepContext, data: FilterGroupData, urgent_units: list[str]) -> tuple[RunReport, str]:
    """Return the report and the step's message. With too short a history, the report has no backtest."""
    # A run with nothing new must not import Matplotlib.
    from mfg_ops.kinds.remaining_life.charts import plot_backtest, plot_fan_charts, plot_lifetime_curves

    model, version = data.load_active_model()
    params = get_provenance(context) | {"version": version}
    fleet = sorted(data.load_fleet(urgent_units), key=lambda readings: urgent_units.index(str(readings.unit)))
    charts = {"fan_charts": plot_fan_charts(model, fleet)}
    lifetime_curves = model.method_.compute_lifetime_curves()
    if lifetime_curves:
        charts["life_by_environment"] = plot_lifetime_curves(model.environment, lifetime_curves)

    try:
        backtest = data.run_backtest(**NIGHTLY_BACKTEST_OPTIONS)
    except DataError as error:
        return RunReport(params, charts=charts), f"charts only: {error}"
    metrics = backtest.compute_metrics()
    charts["backtest"] = plot_backtest(backtest.forecasts)
    template = SUMMARY_TEMPLATE + (CALENDAR_TEMPLATE if backtest.calendar_estimate else "")
    return RunReport(params, metrics, charts=charts), template.format(**metrics)
