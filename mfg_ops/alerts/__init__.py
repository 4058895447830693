"""Alerting: the system checks, the alert state transitions, and the formatting and delivery of notifications."""
