"""The Python client. Loading it imports neither torch nor Ray."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import math
import os
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeAlias
from urllib.parse import quote

from cltheory_api.connection import ApiError, Connection
from cltheory_api.queries import Places, Ranges, written_axes, written_places, written_ranges
from cltheory_api.schemas import (
    DatasetOut,
    MeasurementOut,
    NodeOut,
    Page,
    PlanOut,
    Readiness,
    RegistrationOut,
    SweepOut,
    SweepStatus,
    TrialDetail,
    TrialOut,
)
from cltheory_core.metrics import Goal, Layer
from cltheory_core.problems import InvalidInput, refusal
from cltheory_service.catalog.schemas import Catalog
from cltheory_service.claims.schemas import Verdict, Verdicts
from cltheory_service.records import Settling
from cltheory_service.scaling.schemas import Comparison, Ranking, Relation, Scaling
from cltheory_workers.messages import WEIGHTS

if TYPE_CHECKING:
    import pandas as pd

    from cltheory_core.encoders.base import Network

File: TypeAlias = str | os.PathLike[str]
Spec: TypeAlias = Mapping[str, Any] | File | bytes
SweepRef: TypeAlias = SweepOut | str
Sweeps: TypeAlias = SweepRef | Sequence[SweepRef] | None
TrialRef: TypeAlias = TrialOut | str

_SECONDS_BETWEEN_POLLS, _SECONDS_OF_SILENCE = 1.0, 60.0
_FOR_PAPERS = ("pdf", "tex", "csv")


class Client:
    """A connection to a running cltheory service, for submitting sweeps and querying results.

    Wherever a method takes a sweep or a trial, pass its id or the object that the client returned.
    Only a sweep's owner or an admin can change it. The client is also a context manager.

    Every method that makes a request raises `ApiError` if the service rejects it or does not
    answer. The methods describe only the further cases. A mistake that the client can see for
    itself, such as an unknown file extension or an empty filter, raises `InvalidInput`.

    Args:
        url: The service's address. By default `CLTHEORY_URL`, or else `http://127.0.0.1:8000`.
        token: The bearer token, if the service needs one. By default `CLTHEORY_TOKEN`.
        timeout: How many seconds to wait for the service to respond to a request.

    Raises:
        ApiError: If the address or the token is malformed.

    Example:
        With `cltheory serve` running:

        >>> from cltheory import Client
        >>> spec = {"parameters": {"encoder": "linear", "d": [4, 8, 16], "steps": 20}, "seeds": 3}
        >>> with Client() as client:  # doctest: +SKIP
        ...     sweep = client.wait(client.submit(spec))
        ...     frame = client.results(sweep, d=[8, 16])
        >>> len(frame)  # doctest: +SKIP
        6
    """

    def __init__(
        self, url: str | None = None, *, token: str | None = None, timeout: float = 300
    ) -> None:
        self._service = Connection(url, token, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the client's connections. Its sweeps keep running on the service."""
        self._service.close()

    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> SweepOut:
        """Submit a sweep, and return without waiting for it to run.

        Args:
            spec: The spec, as a mapping, or as the path or the bytes of a YAML or JSON file.
            idempotency_key: A string that makes the call safe to repeat. Submitting the same spec
                with the same key again returns the first sweep.

        Returns:
            The new sweep, which you can pass to `wait`.

        Raises:
            ApiError: With status 422 if the spec is invalid, or 409 if the key was already used
                for a different spec.
        """
        headers = {"Idempotency-Key": idempotency_key.encode()} if idempotency_key else {}
        return self._service.ask(
            SweepOut, "POST", "/v1/sweeps", content=_request_body(spec), headers=headers
        )

    def plan(self, spec: Spec) -> PlanOut:
        """Validate a spec and return what it would run, without storing or training anything.

        `spec` is as for `submit`. The plan has the number of trials, how many would be reused,
        the memory needed, each parameter's values, and any warnings.
        """
        return self._service.ask(
            PlanOut, "POST", "/v1/sweeps", {"dry_run": True}, content=_request_body(spec)
        )

    def sweeps(self) -> list[SweepOut]:
        """Return all sweeps on the service, newest first."""
        return [SweepOut.model_validate(item) for item in self._service.items("/v1/sweeps")]

    def sweep(self, sweep: SweepRef) -> SweepOut:
        """Return a sweep with its current state, trial counts and warnings."""
        return self._service.ask(SweepOut, "GET", _route("sweeps", sweep))

    def wait(
        self, sweep: SweepRef, *, timeout: float | None = None, progress: bool = True
    ) -> SweepOut:
        """Block until a sweep has ended.

        It keeps waiting while the sweep is paused, and while the service restarts.

        Args:
            sweep: The sweep to wait for.
            timeout: The most seconds to wait. By default there is no limit.
            progress: Whether to show a progress bar on stderr.

        Returns:
            The ended sweep, even if it was cancelled or its trials failed. Check the counts in
            its `trials`.

        Raises:
            TimeoutError: If the sweep has not ended after `timeout` seconds. It keeps running.
            ApiError: If the service stops answering for over a minute.
        """
        from cltheory_api.progress import SweepProgress  # rich is slow to import.

        current, heard = self.sweep(sweep), time.monotonic()
        deadline = math.inf if timeout is None else heard + timeout
        with SweepProgress(disable=not progress) as bar:
            while True:
                bar.show(current)
                if current.ended_at is not None:
                    return current
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"{current.id} is still {current.state} after {timeout:g} s")
                time.sleep(max(0, min(_SECONDS_BETWEEN_POLLS, deadline - time.monotonic())))
                try:
                    current, heard = self.sweep(sweep), time.monotonic()
                except ApiError as error:
                    refused = error.status is not None and error.status < 500
                    if refused or time.monotonic() > heard + _SECONDS_OF_SILENCE:
                        raise

    def events(self, sweep: SweepRef) -> Iterator[SweepStatus]:
        """Yield a sweep's status now and after each change, until the sweep has ended.

        Changes arrive at most once a second. Raises `ApiError` if the stream closes early.
        """
        with self._service.stream("GET", _route("sweeps", sweep, "events")) as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield (status := SweepStatus.model_validate_json(line.removeprefix("data:")))
                    if status.ended_at is not None:
                        return
        raise ApiError("the service closed the stream before the sweep had ended")

    def cancel(self, sweep: SweepRef) -> SweepOut:
        """Permanently stop a sweep's unfinished work, and return the sweep.

        Finished trials keep their results. A sweep that has already ended is not changed.
        """
        return self._change(sweep, "cancel")

    def cancel_trial(self, trial: TrialRef) -> TrialDetail:
        """Stop one trial unless it has ended, and return it. The rest of its sweep continues."""
        return self._service.ask(TrialDetail, "POST", _route("trials", trial, "cancel"))

    def pause(self, sweep: SweepRef) -> SweepOut:
        """Pause a sweep and return it. Its running trials save checkpoints and are queued again.

        Raises `ApiError` with status 409 if the sweep has ended.
        """
        return self._change(sweep, "pause")

    def resume(self, sweep: SweepRef) -> SweepOut:
        """Continue a paused sweep from its checkpoints, and return it.

        Raises `ApiError` with status 409 if the sweep has ended.
        """
        return self._change(sweep, "resume")

    def retry(self, sweep: SweepRef) -> SweepOut:
        """Queue a sweep's failed trials and failed analyses again, and return the sweep.

        The trials continue from their checkpoints. Nothing else is rerun.
        """
        return self._change(sweep, "retry")

    def extend(self, sweep: SweepRef, extension: Spec) -> SweepOut:
        """Add parameter values or seeds to a sweep. Only the trials that it lacks will run.

        Args:
            sweep: The sweep to extend, which may have ended.
            extension: Part of a spec, as in `{"parameters": {"d": [128]}, "seeds": 5}`, or a file
                that holds it. It may also set `run_cap`, `priority` or `time_limit`.

        Returns:
            The extended sweep, which you can pass to `wait`.

        Raises:
            ApiError: With status 422 if the extension is invalid, as new parameter values for a
                random or Bayesian search are, or 409 if the sweep was imported.
        """
        return self._change(sweep, "extend", _request_body(extension))

    def plan_extension(self, sweep: SweepRef, extension: Spec) -> PlanOut:
        """Return the plan of what `extend` would add with these arguments, and change nothing."""
        path, body = _route("sweeps", sweep, "extend"), _request_body(extension)
        return self._service.ask(PlanOut, "POST", path, {"dry_run": True}, content=body)

    def settle(
        self,
        sweep: SweepRef,
        budget_seconds: float,
        claim: str | Sequence[str] = (),
        *,
        dry_run: bool = False,
    ) -> Settling:
        """Start running the extra trials that would decide a sweep's inconclusive verdicts.

        The trials are added to the sweep in rounds. Call `wait` to block until settling ends.

        Args:
            sweep: A grid sweep without early termination.
            budget_seconds: The budget for the added trials' running time, summed over trials.
            claim: The name of one claim to settle, or several. By default it settles all claims,
                and also scaling slopes that are still bending.
            dry_run: Whether only to plan the first round, without running it.

        Returns:
            The state of the settling. In a dry run, its `steps` are the first round and its cost.

        Raises:
            ApiError: If the sweep cannot be settled, or if a dry run is requested before its
                trials have ended.
        """
        claims = [claim] if isinstance(claim, str) else [*claim]
        body = {"budget_seconds": budget_seconds, "claims": claims, "dry_run": dry_run}
        return self._service.ask(Settling, "POST", _route("sweeps", sweep, "settle"), json=body)

    def delete(self, sweep: SweepRef) -> None:
        """Permanently delete a sweep with its results, its artefacts and its MLflow experiment.

        Raises `ApiError` with status 409 if the sweep has not ended.
        """
        self._service.send("DELETE", _route("sweeps", sweep))

    def analyse(
        self,
        sweep: SweepRef,
        analysers: str | Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        replace: bool = False,
    ) -> SweepOut:
        """Start running analysers on the stored weights of an ended sweep, without retraining.

        To analyse embeddings of your own, use `cltheory.analyze`.

        Args:
            sweep: An ended sweep with at least one finished trial.
            analysers: The analysers as a spec writes them, such as `["eta2"]` or
                `{"gaussianity": {"validation": True}}`. By default, those that suit each trial.
            replace: Whether to overwrite values that were measured with different options.

        Returns:
            The sweep, which is open again until the analyses end. You can pass it to `wait`.

        Raises:
            ApiError: With status 409 if the sweep has not ended, has no finished trial or was
                imported, or if stored values would change and `replace` is false.
        """
        body = _request_body({"analysers": analysers, "replace": replace})
        return self._change(sweep, "analyse", body)

    def trials(self, sweep: SweepRef) -> list[TrialOut]:
        """Return all trials of a sweep, each with its configuration and state."""
        found = self._service.items(_route("sweeps", sweep, "trials"))
        return [TrialOut.model_validate(item) for item in found]

    def trial(self, trial: TrialRef) -> TrialDetail:
        """Return one trial, including its artefacts, later analyses and withdrawn values."""
        return self._service.ask(TrialDetail, "GET", _route("trials", trial))

    def metrics(
        self,
        trial: TrialRef,
        metric: str | None = None,
        *,
        step: int | None = None,
        layer: Layer | None = None,
    ) -> list[MeasurementOut]:
        """Return a trial's training curves and its analysers' measurements.

        Args:
            trial: The trial.
            metric: Return only this metric, or this expression of metrics.
            step: Return only the values at this step. Step 0 is the untrained network.
            layer: Return only the values at `embedding`, or at `features` (before the projector).

        Returns:
            Records with `metric`, `step`, `layer` and `value`, in order of step.
        """
        query = {"metric": metric, "step": step, "layer": layer}
        found = self._service.items(_route("trials", trial, "metrics"), query)
        return [MeasurementOut.model_validate(item) for item in found]

    def artifact(self, trial: TrialRef, name: str) -> bytes:
        """Download one of a trial's files, and verify its hash.

        Args:
            trial: The trial.
            name: The file's name, such as `weights.safetensors` or `trial.json`. The result of
                `trial` lists the names under `artifacts`.

        Returns:
            The file's content.

        Raises:
            ApiError: If the trial has no such file, or the file has changed since it was stored.
        """
        content = self._service.send("GET", _route("trials", trial, "artifacts", name)).content
        digests = {artifact.name: artifact.sha256 for artifact in self.trial(trial).artifacts}
        if hashlib.sha256(content).hexdigest() != digests.get(name):
            raise ApiError(f"{name} has changed since the trial stored it")
        return content

    def load_network(self, trial: TrialRef) -> Network:
        """Return a finished trial's trained network, on the CPU and in evaluation mode.

        The network maps raw inputs to embeddings, and its `features` method stops before the
        projector. This is the only method that imports torch. It raises `ApiError` if the trial
        has no stored weights, and `InvalidInput` if the network cannot be rebuilt here.
        """
        from cltheory_core.configuration.resolve import configure
        from cltheory_core.training.weights import load_network

        content = self.artifact(trial, WEIGHTS)
        with contextlib.suppress(InvalidInput):
            return load_network(content)
        # A file from before version 0.5 does not describe itself.
        config, uploads = self.trial(trial).config, {d.name: d.shape for d in self.datasets()}
        shape = uploads.get(config["dataset"]) or configure(config).dataset.info.shape
        return load_network(content, parameters=config, shape=shape)

    def figures(self, trial: TrialRef, file: File, *, step: int | None = None) -> Path:
        """Save the figures of a trial's analysers, such as the QQ plot and the norm histogram.

        Args:
            trial: The trial.
            file: Where to save them, ending in .png or .svg.
            step: The training step to show. By default, the last.

        Returns:
            The path of the saved file.

        Raises:
            ApiError: With status 404 if the trial has no figures at that step.
        """
        return self._draw(_route("trials", trial, "figures"), {"step": step}, file)

    def results(self, sweep: Sweeps = None, **filters: Any) -> pd.DataFrame:
        """Return the results as a pandas DataFrame, with a row for each trial.

        Args:
            sweep: One sweep, a list of sweeps, or None for all sweeps.
            **filters: Parameter values that select trials, as in `temperature=0.5` or
                `**{"mlp.width": [64, 128]}`. A list matches any of its values. `seed` and `state`
                filter in the same way. `step` chooses a step other than the last, and `layer`
                keeps one layer's metrics. `metric` adds expressions as columns, as in
                `metric=["1 - knn_accuracy"]`.

        Returns:
            Each trial's id, state, seed, parameters and final metrics. The columns `control.NAME`
            hold the same metrics before training.
        """
        import pandas as pd  # Slow to import.

        query = _selection_query(sweep, filters, format="parquet")
        return pd.read_parquet(io.BytesIO(self._service.send("GET", "/v1/results", query).content))

    def rows(self, sweep: Sweeps = None, **filters: Any) -> list[dict[str, Any]]:
        """Return the same rows as `results` does for these arguments, as dicts, without pandas."""
        return list(self._service.items("/v1/results", _selection_query(sweep, filters)))

    def export(self, file: File, sweep: Sweeps = None, **filters: Any) -> Path:
        """Save the rows of `results` to a file.

        Args:
            file: Where to save them, ending in .csv, .parquet or .json.
            sweep: One sweep, a list of sweeps, or None for all sweeps.
            **filters: As for `results`.

        Returns:
            The path of the saved file.
        """
        if (file_format := _format_of(file, "csv", "parquet", "json")) == "json":
            return _save(file, json.dumps(self.rows(sweep, **filters), indent=1).encode() + b"\n")
        query = _selection_query(sweep, filters, format=file_format)
        with self._service.stream("GET", "/v1/results", query) as response:
            return _save(file, response.iter_bytes())

    def scaling(
        self,
        metric: str,
        by: str | Sequence[str],
        sweep: Sweeps = None,
        *,
        range: Ranges = None,
        predict: Places = None,
        floor: bool = False,
        best_over: str | None = None,
        best_by: str | None = None,
        goal: Goal | None = None,
        plot: File | None = None,
        heatmap: bool = False,
        title: str | None = None,
        **filters: Any,
    ) -> Scaling:
        """Fit a power law to a metric as a function of d, N or other numeric parameters.

        Args:
            metric: A metric, or an expression such as `1 - knn_accuracy`.
            by: The axes: one to three numeric parameters, as in `"d"` or `["d", "N"]`.
            sweep: One sweep, a list of sweeps, or None for all sweeps.
            range: The values of each axis to fit over, as in `{"d": (16, None)}`. The ends are
                included, and None leaves an end open.
            predict: Points at which to predict the metric, as in `[256]` for one axis or
                `[{"d": 256, "N": 64}]` for several.
            floor: Whether also to fit a + b x^c. This needs one axis and four points.
            best_over: A parameter, such as `learning_rate`, to tune at each point on validation
                data.
            best_by: The metric to tune it by. By default this is `metric` if the catalog says
                which direction is better for it, and otherwise `population_loss`.
            goal: Whether to `minimize` or `maximize` that metric. By default the catalog decides.
            plot: A file in which also to save the figure (.png, .svg or .pdf), its tables (.tex)
                or the plotted numbers (.csv).
            heatmap: Whether to draw `plot` as a heat map. This needs two axes.
            title: The title of `plot`.
            **filters: Values that select trials, as for `results`.

        Returns:
            A fit for each series, which is a group of trials that differ only in the seed and the
            axes. If a series cannot be fitted, its `fit` is None and `why_no_fit` says why.
        """
        query = _selection_query(
            sweep,
            filters,
            metric=metric,
            by=written_axes(by),
            range=written_ranges(range) or None,
            predict=written_places(predict) or None,
            floor=floor,
            best_over=best_over,
            best_by=best_by,
            goal=goal,
        )
        if plot is not None:
            look = {"view": "heatmap" if heatmap else "lines", "title": title}
            self._draw("/v1/scaling", query | look, plot, *_FOR_PAPERS)
        return self._service.ask(Scaling, "GET", "/v1/scaling", query)

    def compare(
        self,
        metric: str,
        between: str,
        baseline: Any,
        by: str = "N",
        sweep: Sweeps = None,
        *,
        range: Ranges = None,
        best_over: str | None = None,
        best_by: str | None = None,
        goal: Goal | None = None,
        plot: File | None = None,
        title: str | None = None,
        **filters: Any,
    ) -> Comparison:
        """Compare each value of a parameter with a baseline value, pairing trials by seed.

        Args:
            metric: A metric, or an expression such as `1 - knn_accuracy`.
            between: The parameter whose values to compare, such as `objective`. Pass `"sweep"` to
                compare whole sweeps.
            baseline: The value of `between` to compare the others with, such as `"infonce"`.
            by: The numeric parameter along which to compare.
            sweep: One sweep, a list of sweeps, or None for all sweeps.
            range: The values of `by` to fit over, as for `scaling`.
            best_over: A parameter to tune separately for each side, as for `scaling`.
            best_by: The metric to tune it by, as for `scaling`.
            goal: Whether to `minimize` or `maximize` that metric.
            plot: A file in which also to save the result: .png, .svg, .pdf, .tex or .csv.
            title: The title of `plot`.
            **filters: Values that select trials, as for `results`.

        Returns:
            The differences from the baseline at each value of `by`, with 95% confidence intervals.
        """
        query = _selection_query(
            sweep,
            filters,
            metric=metric,
            between=between,
            baseline=_id(baseline) if isinstance(baseline, SweepOut) else baseline,
            by=by,
            range=written_ranges(range) or None,
            best_over=best_over,
            best_by=best_by,
            goal=goal,
        )
        if plot is not None:
            self._draw("/v1/compare", query | {"title": title}, plot, *_FOR_PAPERS)
        return self._service.ask(Comparison, "GET", "/v1/compare", query)

    def relation(
        self,
        metric: str,
        against: str,
        sweep: Sweeps = None,
        *,
        within: str | Sequence[str] | None = None,
        plot: File | None = None,
        title: str | None = None,
        **filters: Any,
    ) -> Relation:
        """Correlate one metric with another across configurations.

        Args:
            metric: The metric or expression on the y axis.
            against: The metric or expression on the x axis.
            sweep: One sweep, a list of sweeps, or None for all sweeps.
            within: Parameters to hold fixed. Each of their values gets a separate correlation.
            plot: A file in which also to save the scatter plot, ending in .png or .svg.
            title: The title of `plot`.
            **filters: Values that select trials, as for `results`.

        Returns:
            Each configuration's means over seeds, and their Pearson and Spearman correlations.
        """
        query = _selection_query(
            sweep, filters, metric=metric, against=against, within=within or None
        )
        if plot is not None:
            self._draw("/v1/relation", query | {"title": title}, plot)
        return self._service.ask(Relation, "GET", "/v1/relation", query)

    def claims(
        self,
        sweep: SweepRef,
        claim: str | Sequence[str] | None = None,
        *,
        tolerances: Mapping[str, float | str] | None = None,
    ) -> list[Verdict]:
        """Test the theories' claims, and any that the spec or a plug-in states, on a sweep.

        Args:
            sweep: The sweep.
            claim: The name of one claim, or several. By default, all claims.
            tolerances: Tolerances to override, as in `{"thin_shell.exponent": 0.2}`.

        Returns:
            A verdict for each claim and each series of the sweep.
        """
        query = {**(tolerances or {}), "claim": claim or None}
        found = self._service.items(_route("sweeps", sweep, "claims"), query)
        return Verdicts(map(Verdict.model_validate, found))

    def judge(self, sweep: SweepRef, claims: Sequence[Mapping[str, Any]] | Spec) -> list[Verdict]:
        """Test claims of your own on a sweep that has already run. Nothing is stored.

        Args:
            sweep: The sweep.
            claims: A list of claims, written as in a spec, or a mapping or file that has such a
                list under `claims`. An example of a claim is
                `{"name": "falls", "metric": "norm_cv", "by": "d", "exponent": {"at_most": 0}}`.

        Returns:
            A verdict for each claim and series, marked as `post_hoc`.

        Raises:
            ApiError: With status 422 if a claim is malformed, or applies to none of the trials.
        """
        listed = isinstance(claims, Sequence) and not isinstance(claims, str | bytes)
        document: Any = {"claims": claims} if listed else claims
        path, body = _route("sweeps", sweep, "claims"), _request_body(document)
        return Verdicts(self._service.ask(Page[Verdict], "POST", path, content=body).items)

    def best(
        self,
        sweep: SweepRef,
        metric: str | None = None,
        *,
        goal: Goal | None = None,
        limit: int = 10,
    ) -> Ranking:
        """Rank a sweep's configurations by their mean over seeds.

        Args:
            sweep: The sweep.
            metric: The metric or expression to rank by. By default, the spec's `metric`.
            goal: Whether to `minimize` or `maximize` it. By default the spec or the catalog
                decides.
            limit: The most configurations to return.

        Returns:
            A ranking whose `configurations` are in order, best first.

        Raises:
            ApiError: With status 422 if there is no metric or goal to use, or if a swept parameter
                changes the metric's scale, as temperature does for a loss.
        """
        query = {"metric": metric, "goal": goal, "limit": limit}
        return self._service.ask(Ranking, "GET", _route("sweeps", sweep, "best"), query)

    def report(self, sweep: SweepRef, file: File) -> Path:
        """Save a sweep's report to `file` as self-contained HTML, and return the path."""
        return _save(file, self._service.send("GET", _route("sweeps", sweep, "report")).content)

    def bundle(self, sweep: SweepRef, file: File, *, weights: bool = False) -> Path:
        """Save an ended sweep as one file, which `import_file` can load into another service.

        Args:
            sweep: The sweep.
            file: Where to save the bundle, which is a zip archive.
            weights: Whether to include the trained weights.

        Returns:
            The path of the saved file.

        Raises:
            ApiError: With status 409 if the sweep has not ended.
        """
        path = _route("sweeps", sweep, "bundle")
        with self._service.stream("GET", path, {"weights": weights}) as response:
            return _save(file, response.iter_bytes())

    def import_file(self, file: File, **options: Any) -> SweepOut:
        """Store results from elsewhere as a finished sweep.

        Args:
            file: A CSV or Parquet table with a row for each run, or a file that `bundle` saved.
            **options: `name` and `notes` describe the sweep. For a table, `parameter`, `metric`,
                `seed` and `ignore` give the columns' roles, as in `parameter=["method", "N"]`,
                and the roles that you leave out are inferred. `label` names parameters that mix
                words with numbers. `delimiter` and `decimal` give a CSV file's format.

        Returns:
            The sweep, whose `warnings` say how a table was read. Importing the same results again
            returns the existing sweep.
        """
        path = Path(file).expanduser()
        with path.open("rb") as content:
            if not (options.get("name") or zipfile.is_zipfile(path)):
                options["name"] = path.stem[:120]
            return self._import(content, options)

    def import_mlflow(self, experiment: str, tracking_uri: str, **options: Any) -> SweepOut:
        """Store the finished runs of an experiment in your own MLflow as a finished sweep.

        This process reads MLflow, so the service needs no access to it. Each metric is imported
        at its last value.

        Args:
            experiment: The experiment's name or id.
            tracking_uri: The tracking URI of your MLflow, such as `http://HOST:5000`.
            **options: As for `import_file`.

        Returns:
            The sweep, whose `notes` say which runs were left out.

        Raises:
            InvalidInput: If the experiment is unknown, or has no finished run with a metric.
            ApiError: If MLflow cannot be read.
        """
        from cltheory_api.mlflow_runs import read_experiment  # MLflow is slow to import.

        found = read_experiment(experiment, tracking_uri)
        taken = [options.get(role) or () for role in ("parameter", "label", "ignore", "seed")]
        taken = [name for names in taken for name in ([names] if isinstance(names, str) else names)]
        options |= {
            "name": options.get("name") or found.name[:120],
            "notes": "\n".join(filter(None, [options.get("notes"), found.account])),
            "metric": options.get("metric") or [n for n in found.metrics if n not in taken],
        }
        wanted = [options["metric"]] if isinstance(options["metric"], str) else options["metric"]
        others = [name for name in found.metrics if name not in (*wanted, *taken)]
        return self._import(found.frame.drop(columns=others).to_parquet(), options)

    def _import(self, content: bytes | BinaryIO, options: Mapping[str, Any]) -> SweepOut:
        return self._service.ask(SweepOut, "POST", "/v1/imports", options, content=content)

    def upload(self, name: str, file: File, **options: Any) -> DatasetOut:
        """Upload a data set, which a spec can then use as `dataset: NAME`.

        Args:
            name: The data set's name. Uploading to a name of yours again replaces the data for
                new sweeps.
            file: An .npz or .npy file, a CSV or Parquet table, or a zip of images.
            **options: How to read the file, as in `target="rings"`, `drop=["id", "date"]` or
                `image_size=64`. docs/data.md lists the options.

        Returns:
            The stored data set, whose `notes` say how the file was read.

        Raises:
            ApiError: With status 422 if the file is invalid or ambiguous, or 413 if it is too
                large.
        """
        with Path(file).expanduser().open("rb") as content:
            return self._service.ask(
                DatasetOut, "PUT", _route("datasets", name), options, content=content
            )

    def register(self, name: str, folder: File, **options: Any) -> RegistrationOut:
        """Start registering a folder of images, which workers will stream. For admins only.

        Args:
            name: The name by which specs will use the data set.
            folder: The folder's absolute path, which must be the same for the service and for
                every worker.
            **options: How to read the images, as in `image_size=64`.

        Returns:
            The progress of the service's check of the folder. `wait_for_folder` waits for its end.
        """
        path, body = _route("datasets", name, "folder"), {"path": str(folder)}
        return self._service.ask(RegistrationOut, "PUT", path, options, json=body)

    def registration(self, name: str) -> RegistrationOut:
        """Return how far the service has come in checking the folder registered as `name`."""
        return self._service.ask(RegistrationOut, "GET", _route("datasets", name, "folder"))

    def wait_for_folder(self, name: str, *, progress: bool = True) -> DatasetOut:
        """Block until the service has checked a folder that was passed to `register`.

        Args:
            name: The name under which the folder was registered.
            progress: Whether to show a progress bar on stderr.

        Returns:
            The registered data set.

        Raises:
            ApiError: If the check failed. The message names the files at fault.
        """
        from cltheory_api.progress import FileProgress  # rich is slow to import.

        pause = _SECONDS_BETWEEN_POLLS / 16
        with FileProgress(disable=not progress) as bar:
            while not (news := self.registration(name)).dataset:
                if news.state == "failed":
                    raise ApiError(f"{news.path} was not registered:\n{news.error}")
                bar.show(news.state, news.done, news.total)
                time.sleep(pause := min(2 * pause, _SECONDS_BETWEEN_POLLS))
        return news.dataset

    def datasets(self) -> list[DatasetOut]:
        """Return the uploaded and registered data sets. The built-in ones are in `catalog`."""
        return [DatasetOut.model_validate(item) for item in self._service.items("/v1/datasets")]

    def delete_dataset(self, name: str) -> None:
        """Delete the data set `name`. For a registered folder, the folder's own files stay.

        Raises `ApiError` with status 409 while a sweep needs the data.
        """
        self._service.send("DELETE", _route("datasets", name))

    def nodes(self) -> list[NodeOut]:
        """Return the cluster's nodes, each with its resources and any reason for its rejection."""
        return [NodeOut.model_validate(item) for item in self._service.items("/v1/nodes")]

    def catalog(self) -> Catalog:
        """Return every part, option, metric and claim that the service knows, plug-ins included."""
        return self._service.ask(Catalog, "GET", "/v1/catalog")

    def spec_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of a spec, for use in an editor or a validator."""
        return dict(self._service.json("GET", "/v1/spec-schema"))

    def readiness(self) -> Readiness:
        """Return whether sweeps can run, with the state of the disk, SQL, storage, Ray and MLflow.

        A service that answers but is not ready gives `ready=False`, and raises no error.
        """
        return self._service.ask(Readiness, "GET", "/readyz", tolerate=503)

    def _change(self, sweep: SweepRef, action: str, body: bytes | None = None) -> SweepOut:
        return self._service.ask(SweepOut, "POST", _route("sweeps", sweep, action), content=body)

    def _draw(self, path: str, query: Mapping[str, Any], file: File, *formats: str) -> Path:
        chosen = {**query, "format": _format_of(file, "png", "svg", *formats)}
        return _save(file, self._service.send("GET", path, chosen).content)


def _id(thing: SweepRef | TrialRef) -> str:
    return thing if isinstance(thing, str) else thing.id


def _route(*steps: SweepRef | TrialRef) -> str:
    """Each step stays one step of the path, whatever it holds."""
    names = [_id(step) for step in steps]
    if odd := [name for name in names if not name.strip(".") or "/" in name]:
        raise refusal(names[0], f"{odd[0]!r} is no id or name", "give a whole one")
    return "/v1/" + "/".join(quote(name, safe="") for name in names)


def _selection_query(sweep: Sweeps, filters: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    if clash := sorted(filters.keys() & {"format", "cursor", "view"}):
        raise refusal(clash[0], "is no filter", "remove it")
    sweeps = [sweep] if isinstance(sweep, str | SweepOut) else sweep
    return {**filters, **options, "sweep": None if sweeps is None else [*map(_id, sweeps)]}


def _request_body(spec: Spec) -> bytes:
    def plain(value: Any) -> Any:
        """NumPy's arrays and numbers, and ranges, as lists and numbers."""
        if isinstance(value, Mapping):
            return dict(value)
        return value.tolist() if hasattr(value, "tolist") else list(value)

    if isinstance(spec, Mapping):
        return json.dumps(spec, default=plain).encode()
    return spec if isinstance(spec, bytes) else Path(spec).expanduser().read_bytes()


def _format_of(file: File, *formats: str) -> str:
    if (suffix := Path(file).suffix.lower().lstrip(".")) not in formats:
        endings = ", ".join(f".{one}" for one in formats)
        raise refusal(str(file), "has no known format", f"end it in one of {endings}")
    return suffix


def _save(file: File, content: bytes | Iterable[bytes]) -> Path:
    """A download that breaks off leaves the file as it was."""
    path = Path(file).expanduser()
    with tempfile.TemporaryFile() as whole:
        whole.writelines([content] if isinstance(content, bytes) else content)
        whole.seek(0)
        with path.open("wb") as target:
            shutil.copyfileobj(whole, target)
    return path
