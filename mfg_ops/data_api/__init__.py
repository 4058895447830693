"""The read-only JSON API and the Prometheus metrics. The web UI mounts them, but they do not depend on Airflow."""
