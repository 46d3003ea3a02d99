"""Specs, the SQL store, scheduling, the MLflow mirror and scaling. It has no public names."""

__all__: list[str] = []
