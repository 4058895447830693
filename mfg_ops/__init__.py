"""A nightly pipeline for factories: imputation, defect classification and filter remaining useful life."""

__version__ = "0.2.0"
