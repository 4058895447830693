"""The MLflow client: runs, registered models and their aliases, and the pyfunc loader."""
