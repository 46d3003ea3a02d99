"""MLflow as a mirror of SQL: an experiment for each sweep, and a run for each trial."""
