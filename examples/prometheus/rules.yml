# Example alert rules for mfg-ops. The thresholds assume the default schedules.
groups:
  - name: mfg-ops
    rules:
      - alert: MfgOpsDown
        expr: up{job="mfg-ops"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The scrape of {{ $labels.instance }} fails. Check Airflow, the store, the config and the token.

      - alert: MfgOpsNightlyRunOverdue
        expr: |
          time() - mfg_ops_run_last_success_timestamp_seconds{pipeline="night"} > 30 * 3600
          or up{job="mfg-ops"} == 1 unless on (job, instance) mfg_ops_run_last_success_timestamp_seconds{pipeline="night"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No nightly run has succeeded in 30 hours.

      - alert: MfgOpsFrequentRunOverdue
        expr: time() - mfg_ops_run_last_success_timestamp_seconds{pipeline=~"watch|score"} > 3 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No run of the pipeline {{ $labels.pipeline }} has succeeded in 3 hours.

      - alert: MfgOpsStepSlow
        expr: |
          mfg_ops_step_duration_seconds > 600
          and mfg_ops_step_duration_seconds > 3 * quantile_over_time(0.9, mfg_ops_step_duration_seconds[14d] offset 1d)
        labels: {severity: info}
        annotations:
          summary: The step {{ $labels.step }} took {{ $value | humanizeDuration }}, over three times its 90th percentile.

      - alert: MfgOpsFilterDue
        expr: mfg_ops_filter_remaining_life_lower_seconds < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The filter of {{ $labels.unit }} ({{ $labels.group }}) can reach its limit within 7 days.

      - alert: MfgOpsCriticalAlertUnhandled
        expr: mfg_ops_unhandled_alerts{severity="critical"} > 0
        for: 4h
        labels: {severity: critical}
        annotations:
          summary: A critical {{ $labels.kind }} alert has not been acknowledged in 4 hours.
