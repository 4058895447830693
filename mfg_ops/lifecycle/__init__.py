"""The kind-independent model lifecycle: training, registration, evaluation, promotion, scoring and retention.

This file imports nothing, so that parsing a DAG can import `protocols` and `table_kind` without a numerical library.
"""
