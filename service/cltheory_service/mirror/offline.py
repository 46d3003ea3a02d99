"""Without these settings, MLflow's client and server call outside addresses."""

OFFLINE_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
