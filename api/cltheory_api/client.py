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
from cltheory_core.problems import InvalidInput, Problem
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
    """A cltheory service: by default the one at CLTHEORY_URL, or else at 127.0.0.1:8000.

    Every method raises `ApiError` if the service refuses, or does not answer. Keyword arguments
    beyond the named ones filter trials, as in `temperature=0.5` or `**{"mlp.width": [64, 128]}`.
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
        self._service.close()

    def submit(self, spec: Spec, *, idempotency_key: str | None = None) -> SweepOut:
        """`spec` is a mapping, a file's path, or a file's bytes."""
        headers = {"Idempotency-Key": idempotency_key.encode()} if idempotency_key else {}
        return self._service.ask(
            SweepOut, "POST", "/v1/sweeps", content=_request_body(spec), headers=headers
        )

    def plan(self, spec: Spec) -> PlanOut:
        """What the spec would run. Nothing is stored."""
        return self._service.ask(
            PlanOut, "POST", "/v1/sweeps", {"dry_run": True}, content=_request_body(spec)
        )

    def sweeps(self) -> list[SweepOut]:
        """Newest first."""
        return [SweepOut.model_validate(item) for item in self._service.items("/v1/sweeps")]

    def sweep(self, sweep: SweepRef) -> SweepOut:
        return self._service.ask(SweepOut, "GET", _route("sweeps", sweep))

    def wait(
        self, sweep: SweepRef, *, timeout: float | None = None, progress: bool = True
    ) -> SweepOut:
        """The sweep, once it has ended. Its counts say how. The progress bar goes to stderr.

        It sits out a pause, and a restart of the service.
        After `timeout` seconds it raises `TimeoutError`.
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
        """Its status now, and at each change, until it has ended."""
        with self._service.stream("GET", _route("sweeps", sweep, "events")) as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield (status := SweepStatus.model_validate_json(line.removeprefix("data:")))
                    if status.ended_at is not None:
                        return
        raise ApiError("the service closed the stream before the sweep had ended")

    def cancel(self, sweep: SweepRef) -> SweepOut:
        return self._change(sweep, "cancel")

    def cancel_trial(self, trial: TrialRef) -> TrialDetail:
        return self._service.ask(TrialDetail, "POST", _route("trials", trial, "cancel"))

    def pause(self, sweep: SweepRef) -> SweepOut:
        """Its running trials save checkpoints, and give up their slots."""
        return self._change(sweep, "pause")

    def resume(self, sweep: SweepRef) -> SweepOut:
        return self._change(sweep, "resume")

    def retry(self, sweep: SweepRef) -> SweepOut:
        """Queue its failed trials and analyses again."""
        return self._change(sweep, "retry")

    def extend(self, sweep: SweepRef, extension: Spec) -> SweepOut:
        """`extension` is part of a spec, as in `{"parameters": {"d": [128]}, "seeds": 5}`."""
        return self._change(sweep, "extend", _request_body(extension))

    def plan_extension(self, sweep: SweepRef, extension: Spec) -> PlanOut:
        """What `extend` would add. Nothing is stored."""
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
        """Run what would decide its open verdicts, or only those of `claim`. Then `wait`.

        The budget is for the added trials' seconds, summed. A dry run gives the first round.
        """
        claims = [claim] if isinstance(claim, str) else [*claim]
        body = {"budget_seconds": budget_seconds, "claims": claims, "dry_run": dry_run}
        return self._service.ask(Settling, "POST", _route("sweeps", sweep, "settle"), json=body)

    def delete(self, sweep: SweepRef) -> None:
        """An ended sweep, with its results, its artefacts and its MLflow experiment."""
        self._service.send("DELETE", _route("sweeps", sweep))

    def analyse(
        self,
        sweep: SweepRef,
        analysers: str | Sequence[Any] | Mapping[str, Any] | None = None,
        *,
        replace: bool = False,
    ) -> SweepOut:
        """Run analysers, written as in a spec, on an ended sweep's stored weights. Then `wait`."""
        body = _request_body({"analysers": analysers, "replace": replace})
        return self._change(sweep, "analyse", body)

    def trials(self, sweep: SweepRef) -> list[TrialOut]:
        found = self._service.items(_route("sweeps", sweep, "trials"))
        return [TrialOut.model_validate(item) for item in found]

    def trial(self, trial: TrialRef) -> TrialDetail:
        return self._service.ask(TrialDetail, "GET", _route("trials", trial))

    def metrics(
        self,
        trial: TrialRef,
        metric: str | None = None,
        *,
        step: int | None = None,
        layer: Layer | None = None,
    ) -> list[MeasurementOut]:
        """Its curves and analyses. Step 0 is the untrained control."""
        query = {"metric": metric, "step": step, "layer": layer}
        found = self._service.items(_route("trials", trial, "metrics"), query)
        return [MeasurementOut.model_validate(item) for item in found]

    def artifact(self, trial: TrialRef, name: str) -> bytes:
        """The file's content, checked against the hash that the trial stored with it."""
        content = self._service.send("GET", _route("trials", trial, "artifacts", name)).content
        digests = {artifact.name: artifact.sha256 for artifact in self.trial(trial).artifacts}
        if hashlib.sha256(content).hexdigest() != digests.get(name):
            raise ApiError(f"{name} has changed since the trial stored it")
        return content

    def load_network(self, trial: TrialRef) -> Network:
        """Its trained network, on the CPU in evaluation mode. Only this method imports torch."""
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
        """Save its analysers' figures, as .png or .svg."""
        return self._draw(_route("trials", trial, "figures"), {"step": step}, file)

    def results(self, sweep: Sweeps = None, **filters: Any) -> pd.DataFrame:
        """A row for each trial of these sweeps, or of all. `step` and `layer` choose the values.

        `metric` adds expressions as columns, as in `metric=["1 - knn_accuracy"]`.
        """
        import pandas as pd  # Slow to import.

        query = _selection_query(sweep, filters, format="parquet")
        return pd.read_parquet(io.BytesIO(self._service.send("GET", "/v1/results", query).content))

    def rows(self, sweep: Sweeps = None, **filters: Any) -> list[dict[str, Any]]:
        """The same as `results`, without pandas."""
        return list(self._service.items("/v1/results", _selection_query(sweep, filters)))

    def export(self, file: File, sweep: Sweeps = None, **filters: Any) -> Path:
        """Save the results, as .csv, .parquet or .json."""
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
        """How a metric, or an expression such as `1 - knn_accuracy`, scales.

        `plot` also saves the figure as .png, .svg or .pdf, or its numbers as .tex or .csv.
        `range` is as in `{"d": (16, None)}`; `predict` as in `[256]` or `[{"d": 256, "N": 64}]`.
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
        """Each value of the parameter `between` against `baseline`, paired by seed, along `by`.

        `between="sweep"` compares sweeps. The other options are those of `scaling`.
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
        """One metric against another, across configurations. `within` holds parameters fixed."""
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
        """One for each claim and series. `tolerances` is as in `{"thin_shell.exponent": 0.2}`."""
        query = {**(tolerances or {}), "claim": claim or None}
        found = self._service.items(_route("sweeps", sweep, "claims"), query)
        return Verdicts(map(Verdict.model_validate, found))

    def judge(self, sweep: SweepRef, claims: Sequence[Mapping[str, Any]] | Spec) -> list[Verdict]:
        """Verdicts on claims that are written as in a spec, and marked as stated after the data.

        Give their list, or a mapping or file that has it under `claims`.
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
        """Its configurations by their mean over seeds. `metric` is by default the spec's."""
        query = {"metric": metric, "goal": goal, "limit": limit}
        return self._service.ask(Ranking, "GET", _route("sweeps", sweep, "best"), query)

    def report(self, sweep: SweepRef, file: File) -> Path:
        """Save the report, as one self-contained HTML file."""
        return _save(file, self._service.send("GET", _route("sweeps", sweep, "report")).content)

    def bundle(self, sweep: SweepRef, file: File, *, weights: bool = False) -> Path:
        """Save an ended sweep as one file, from which `import_file` gives the same answers."""
        path = _route("sweeps", sweep, "bundle")
        with self._service.stream("GET", path, {"weights": weights}) as response:
            return _save(file, response.iter_bytes())

    def import_file(self, file: File, **options: Any) -> SweepOut:
        """A CSV or Parquet table with a row for each run, or a bundle, as a finished sweep.

        Options are as in `name="old runs"`, `parameter=["method", "N"]`, `metric="error"`,
        `seed="repeat"` or `ignore=["gpu"]`. The sweep's `warnings` say how a table was read.
        """
        path = Path(file).expanduser()
        with path.open("rb") as content:
            if not (options.get("name") or zipfile.is_zipfile(path)):
                options["name"] = path.stem[:120]
            return self._import(content, options)

    def import_mlflow(self, experiment: str, tracking_uri: str, **options: Any) -> SweepOut:
        """The finished runs of an experiment in your own MLflow, which this process reads.

        `experiment` is a name or an id, and the options are those of `import_file`.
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
        """An .npz, .npy, table or zip of images, which a spec can then use as `dataset: NAME`.

        Options are as in `target="rings"`, `drop=["id", "date"]` or `image_size=64`.
        """
        with Path(file).expanduser().open("rb") as content:
            return self._service.ask(
                DatasetOut, "PUT", _route("datasets", name), options, content=content
            )

    def register(self, name: str, folder: File, **options: Any) -> RegistrationOut:
        """Start checking a folder of images on the service's machine. Then `wait_for_folder`."""
        path, body = _route("datasets", name, "folder"), {"path": str(folder)}
        return self._service.ask(RegistrationOut, "PUT", path, options, json=body)

    def registration(self, name: str) -> RegistrationOut:
        return self._service.ask(RegistrationOut, "GET", _route("datasets", name, "folder"))

    def wait_for_folder(self, name: str, *, progress: bool = True) -> DatasetOut:
        """The data set, once its folder is checked. The progress bar goes to stderr."""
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
        return [DatasetOut.model_validate(item) for item in self._service.items("/v1/datasets")]

    def delete_dataset(self, name: str) -> None:
        """It is refused while a sweep needs the data. A registered folder's own files stay."""
        self._service.send("DELETE", _route("datasets", name))

    def nodes(self) -> list[NodeOut]:
        """The machines that offer to run trials, and why any is refused."""
        return [NodeOut.model_validate(item) for item in self._service.items("/v1/nodes")]

    def catalog(self) -> Catalog:
        return self._service.ask(Catalog, "GET", "/v1/catalog")

    def spec_schema(self) -> dict[str, Any]:
        return dict(self._service.json("GET", "/v1/spec-schema"))

    def readiness(self) -> Readiness:
        """Whether sweeps can run, and the state of SQL, Ray and MLflow."""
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
        raise InvalidInput(Problem(names[0], f"{odd[0]!r} is no id or name", "give a whole one"))
    return "/v1/" + "/".join(quote(name, safe="") for name in names)


def _selection_query(sweep: Sweeps, filters: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    if clash := sorted(filters.keys() & {"format", "cursor", "view"}):
        raise InvalidInput(Problem(clash[0], "is no filter", "remove it"))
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
        raise InvalidInput(Problem(str(file), "has no known format", f"end it in one of {endings}"))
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
