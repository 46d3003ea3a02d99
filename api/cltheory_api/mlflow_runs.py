"""An experiment of the user's own MLflow as a table. The client reads it, never the service."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cltheory_api.connection import ApiError
from cltheory_core.problems import refusal
from cltheory_service.mirror.offline import OFFLINE_MLFLOW
from cltheory_service.results.table import MOST_ROWS

_PAGE = 1000
_PATIENCE = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "60"}


class Experiment(NamedTuple):
    name: str
    frame: pd.DataFrame
    """A row for each finished run, with its parameters as text and each metric's last value."""
    metrics: list[str]
    account: str
    """Which runs it holds, and which it lacks."""


def read_experiment(experiment: str, tracking_uri: str) -> Experiment:
    """By name or id. Raises `InvalidInput`, or `ApiError` if MLflow fails."""
    os.environ.update({**_PATIENCE, **os.environ, **OFFLINE_MLFLOW})  # It reads some on import.
    from mlflow.exceptions import MlflowException

    local = tracking_uri.removeprefix("sqlite:///").removeprefix("file://").partition("?")[0]
    if "://" not in local and not Path(local).exists():  # MLflow would make an empty one there.
        raise refusal("mlflow", f"{local} does not exist", "give a URI such as http://HOST:5000")
    try:
        name, runs, left_out = _finished_runs(experiment, tracking_uri)
    except MlflowException as error:
        fix = "check its URI, and the MLFLOW_TRACKING_ variables if it needs a password"
        raise ApiError(f"MLflow cannot be read ({error.message}); {fix}") from error
    lacks = ", ".join(f"{count:,} {state}" for state, count in left_out.items())
    account = f"From the MLflow experiment {name}: the last values of {len(runs):,} finished runs."
    account += f" Runs that are left out: {lacks}." if lacks else ""
    settings = pd.DataFrame([run.params for run in runs], dtype="string")
    values = pd.DataFrame([run.metrics for run in runs], dtype="float64")
    if values.empty:
        cause = f"{name} has no finished run with a metric" + (f" ({lacks})" if lacks else "")
        raise refusal("experiment", cause, "choose another")
    values = values.rename(columns=lambda key: f"metrics.{key}" if key in settings else key)
    return Experiment(name, pd.concat([settings, values], axis=1), [*values.columns], account)


def _finished_runs(experiment: str, uri: str) -> tuple[str, list[Any], Counter[str]]:
    """The experiment's name, the data of its finished runs, and a count of the others."""
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

    client = MlflowClient(tracking_uri=uri, registry_uri=uri)
    found = client.get_experiment_by_name(experiment)
    if found is None and experiment.isdecimal():
        found = client.get_experiment(experiment)
    if found is None or found.lifecycle_stage != "active":
        cause = f"{experiment!r} is {'deleted' if found else 'unknown'} in that MLflow"
        raise refusal("experiment", cause, "give the name or the id of one that it lists")
    runs, left_out, token = [], Counter[str](), None
    while True:
        page = client.search_runs([found.experiment_id], "", ViewType.ALL, _PAGE, page_token=token)
        for run in page:
            state = run.info.status.lower() if run.info.lifecycle_stage == "active" else "deleted"
            if state == "finished":
                runs.append(run.data)
            else:
                left_out[state] += 1
        if len(runs) > MOST_ROWS:
            raise refusal("experiment", f"has over {MOST_ROWS:,} runs", "export some as a table")
        if not (token := page.token):
            return found.name, runs[::-1], left_out  # MLflow lists the newest first.
