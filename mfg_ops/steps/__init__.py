"""The plan of a run, its runner and local executor, and the steps that belong to no model kind.

A `Step` names its function as a string, which is imported only when the step is executed. Building the plan therefore
imports no data science library.
"""
