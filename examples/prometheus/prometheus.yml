# An example configuration that scrapes mfg-ops. docs/integrations.md explains it.
rule_files:
  - rules.yml

scrape_configs:
  - job_name: mfg-ops
    scrape_interval: 1m
    metrics_path: /plant/api/metrics
    authorization:
      credentials_file: mfg-ops.token  # It contains the value of MFG_OPS_API_TOKEN.
    static_configs:
      - targets: ["127.0.0.1:8080"]  # The host and the port of MFG_OPS_API_URL.
