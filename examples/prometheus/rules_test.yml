# Unit tests of rules.yml: promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 5m

tests:
  - name: A healthy plant raises no alert.
    interval: 5m
    input_series:
      - {series: 'up{job="mfg-ops", instance="a"}', values: 1+0x600}
      - {series: 'mfg_ops_run_last_success_timestamp_seconds{job="mfg-ops", instance="a", pipeline="night"}', values: 0+300x600}
      - {series: 'mfg_ops_run_last_success_timestamp_seconds{pipeline="watch"}', values: 0+300x600}
      - {series: 'mfg_ops_step_duration_seconds{step="train"}', values: 700+0x600}
      - {series: 'mfg_ops_filter_remaining_life_lower_seconds{unit="F1"}', values: 700000+0x600}
      - {series: 'mfg_ops_unhandled_alerts{severity="critical"}', values: 0+0x600}
      - {series: 'mfg_ops_unhandled_alerts{severity="warning"}', values: 1+0x600}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 48h, exp_samples: []}

  - name: Each rule fires on its fault.
    interval: 5m
    input_series:
      - {series: 'up{job="mfg-ops", instance="down"}', values: 0+0x600}
      - {series: 'up{job="mfg-ops", instance="never run"}', values: 1+0x600}
      - {series: 'mfg_ops_run_last_success_timestamp_seconds{pipeline="night"}', values: 0+0x600}
      - {series: 'mfg_ops_run_last_success_timestamp_seconds{pipeline="watch"}', values: 0+0x600}
      - {series: 'mfg_ops_step_duration_seconds{step="train"}', values: 200+0x500 700+0x100}
      - {series: 'mfg_ops_filter_remaining_life_lower_seconds{unit="F1"}', values: 500000+0x600}
      - {series: 'mfg_ops_unhandled_alerts{severity="critical"}', values: 1+0x600}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 48h
        exp_samples:
          - {labels: '{alertname="MfgOpsDown"}', value: 1}
          - {labels: '{alertname="MfgOpsNightlyRunOverdue"}', value: 2}
          - {labels: '{alertname="MfgOpsFrequentRunOverdue"}', value: 1}
          - {labels: '{alertname="MfgOpsStepSlow"}', value: 1}
          - {labels: '{alertname="MfgOpsFilterDue"}', value: 1}
          - {labels: '{alertname="MfgOpsCriticalAlertUnhandled"}', value: 1}
