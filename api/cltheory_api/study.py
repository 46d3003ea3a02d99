"""`cltheory.run`: a sweep that trains in the calling process. Only calling it imports torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from cltheory_api.client import File, Spec, TrialRef, _request_body
from cltheory_api.schemas import MeasurementOut, SweepOut, TrialDetail, TrialOut
from cltheory_service.claims.schemas import Verdict
from cltheory_service.errors import check_platform
from cltheory_service.scaling.schemas import Comparison, Ranking, Relation, Scaling

if TYPE_CHECKING:
    import pandas as pd

    from cltheory_api.local_service import LocalService
    from cltheory_core.encoders.base import Network

Answer = TypeVar("Answer")


def run(
    spec: Spec,
    parts: Sequence[type] | type = (),
    *,
    datasets: Mapping[str, Any] | None = None,
    home: File | None = None,
    progress: bool = True,
) -> Study:
    """Train a sweep in this process, with no service, Ray or MLflow.

    A later run with the same `home` reuses the trials whose settings, data and code are unchanged.
    Ctrl-C cancels the sweep, and keeps the trials that had finished.

    Args:
        spec: The spec, as a mapping, or as the path or the bytes of a YAML or JSON file. A mapping
            may hold a class of your own in place of a part's name.
        parts: Your own objectives, encoders, data sets, augmentations or analysers that the spec
            refers to by name. A class is named by its `name`, or else by its class name in snake
            case.
        datasets: Your data sets by name. Each is a path, the result of `load_dataset`, or arrays
            such as `{"x_train": x, "y_train": y}`.
        home: A folder in which to keep the results. By default they last until this process ends.
        progress: Whether to show a progress bar.

    Returns:
        The trained sweep, with methods to query its results.

    Raises:
        InvalidInput: If the spec, a class or a data set is invalid.
        Exception: Whatever one of your parts raises during the run.

    Example:
        >>> import cltheory
        >>> grid = {"encoder": "linear", "d": [4, 8, 16], "steps": 20}
        >>> spec = {"parameters": grid, "seeds": 3, "analysers": {"spectrum": {"samples": 512}}}
        >>> study = cltheory.run(spec, progress=False)
        >>> study.sweep.trials.finished
        9
    """
    check_platform()
    from cltheory_api.local_service import local_service
    from cltheory_core.plugins.given import with_names

    classes: list[type] = [parts] if isinstance(parts, type) else [*parts]
    content = _request_body(with_names(spec, classes))
    local = local_service(Path(home).expanduser().resolve() if home else None)
    with local.using(classes):
        for name, data in (datasets or {}).items():
            local.store(name, data)
        sweep_id = local.start(content)
        local.train(sweep_id, progress=progress)
    return Study(sweep_id, local, classes, progress)


class Study:
    """A sweep that `run` has trained, with methods to query its results.

    Get a study from `run`, and do not construct one. Its methods are those of `Client` without the
    sweep argument, and they too raise `ApiError` for an invalid query. You can pass a part's class
    wherever its name is expected, as in `objective=MyLoss`.

    `results`, `rows`, `export`, `scaling`, `compare` and `relation` also accept
    `sweep=[one.id, other.id]`, to query several studies that have the same `home`.

    Attributes:
        id: The sweep's id.

    Example:
        >>> import cltheory
        >>> grid = {"encoder": "linear", "d": [4, 8, 16], "steps": 20}
        >>> spec = {"parameters": grid, "seeds": 3, "analysers": {"spectrum": {"samples": 512}}}
        >>> study = cltheory.run(spec, progress=False)
        >>> len(study.results(d=[8, 16]))
        6
        >>> [point.d for point in study.scaling("rankme", by="d").series[0].points]
        [4, 8, 16]
    """

    def __init__(self, id: str, local: LocalService, classes: list[type], progress: bool) -> None:
        self.id, self._local, self._classes, self._progress = id, local, classes, progress
        self._client = local.client

    def __repr__(self) -> str:
        counts = self.sweep.trials.model_dump(exclude={"total"})
        return f"<Study {self.id}: {', '.join(f'{n} {s}' for s, n in counts.items() if n)}>"

    @property
    def sweep(self) -> SweepOut:
        """The sweep's current state, trial counts and warnings."""
        return self._ask(self._client.sweep, self.id)

    def results(self, **filters: Any) -> pd.DataFrame:
        """Return a DataFrame with a row for each trial: its parameters, seed and metrics.

        `filters` select trials, as in `d=[8, 16]`. See `Client.results`.
        """
        return self._ask(self._client.results, **self._own(filters))

    def rows(self, **filters: Any) -> list[dict[str, Any]]:
        """Return the same rows as `results` does for these filters, as dicts, without pandas."""
        return self._ask(self._client.rows, **self._own(filters))

    def export(self, file: File, **filters: Any) -> Path:
        """Save the rows of `results` to `file` (.csv, .parquet or .json), and return the path."""
        return self._ask(self._client.export, file, **self._own(filters))

    def scaling(self, metric: str, by: str | Sequence[str], **options: Any) -> Scaling:
        """Fit a power law to a metric as a function of d, N or other numeric parameters.

        Args:
            metric: A metric, or an expression such as `1 - knn_accuracy`.
            by: The axes: one to three numeric parameters, as in `"d"` or `["d", "N"]`.
            **options: The options and filters of `Client.scaling`, such as `predict` or `plot`.

        Returns:
            A fit for each group of trials that differ only in the seed and the axes.
        """
        return self._ask(self._client.scaling, metric, by, **self._own(options))

    def compare(
        self, metric: str, between: str, baseline: Any, by: str = "N", **options: Any
    ) -> Comparison:
        """Compare each value of a parameter with a baseline value, pairing trials by seed.

        Args:
            metric: A metric, or an expression such as `1 - knn_accuracy`.
            between: The parameter whose values to compare, or `"sweep"` to compare studies.
            baseline: The value of `between` to compare the others with, or a study's `id`.
            by: The numeric parameter along which to compare.
            **options: The options and filters of `Client.compare`, such as `best_over` or `plot`.

        Returns:
            The differences from the baseline at each value of `by`, with 95% confidence intervals.
        """
        return self._ask(self._client.compare, metric, between, baseline, by, **self._own(options))

    def relation(self, metric: str, against: str, **options: Any) -> Relation:
        """Correlate one metric with another across configurations.

        Args:
            metric: The metric or expression on the y axis.
            against: The metric or expression on the x axis.
            **options: The options and filters of `Client.relation`, such as `within` or `plot`.

        Returns:
            Each configuration's means over seeds, and their Pearson and Spearman correlations.
        """
        return self._ask(self._client.relation, metric, against, **self._own(options))

    def claims(self, claim: str | Sequence[str] | None = None, **options: Any) -> list[Verdict]:
        """Test the theories' claims, and any that the spec or one of its parts states.

        Args:
            claim: The name of one claim, or several. By default, all claims.
            **options: `tolerances`, as for `Client.claims`.

        Returns:
            A verdict for each claim and each series of the sweep.
        """
        return self._ask(self._client.claims, self.id, claim, **options)

    def judge(self, claims: Sequence[Mapping[str, Any]] | Spec) -> list[Verdict]:
        """Test claims of your own, and return a verdict for each claim and series.

        `claims` is written as for `Client.judge`. The verdicts are marked as `post_hoc`.
        """
        return self._ask(self._client.judge, self.id, claims)

    def best(self, metric: str | None = None, **options: Any) -> Ranking:
        """Rank the configurations by their mean over seeds.

        Args:
            metric: The metric or expression to rank by. By default, the spec's `metric`.
            **options: `goal` and `limit`, as for `Client.best`.

        Returns:
            A ranking whose `configurations` are in order, best first.
        """
        return self._ask(self._client.best, self.id, metric, **options)

    def report(self, file: File) -> Path:
        """Save the sweep's report to `file` as self-contained HTML, and return the path."""
        return self._ask(self._client.report, self.id, file)

    def bundle(self, file: File, *, weights: bool = False) -> Path:
        """Save the sweep to `file` in a form that a service can import, and return the path.

        With `weights`, the bundle includes the trained weights.
        """
        return self._ask(self._client.bundle, self.id, file, weights=weights)

    def trials(self) -> list[TrialOut]:
        """Return all trials of the sweep, each with its configuration and state."""
        return self._ask(self._client.trials, self.id)

    def trial(self, trial: TrialRef) -> TrialDetail:
        """Return one trial in full, including its artefacts, given its id or its `Trial`."""
        return self._ask(self._client.trial, trial)

    def metrics(
        self, trial: TrialRef, metric: str | None = None, **options: Any
    ) -> list[MeasurementOut]:
        """Return a trial's training curves and its analysers' measurements.

        Args:
            trial: The trial, or its id.
            metric: Return only this metric, or this expression of metrics.
            **options: `step` and `layer`, as for `Client.metrics`.

        Returns:
            Records with `metric`, `step`, `layer` and `value`, in order of step.
        """
        return self._ask(self._client.metrics, trial, metric, **options)

    def figures(self, trial: TrialRef, file: File, **options: Any) -> Path:
        """Save the figures of a trial's analysers to `file` (.png or .svg), and return the path.

        The option `step` chooses a training step other than the last.
        """
        return self._ask(self._client.figures, trial, file, **options)

    def load_network(self, trial: TrialRef) -> Network:
        """Return a finished trial's trained network, on the CPU and in evaluation mode.

        Raises `InvalidInput` if the encoder is your own and its code has changed since training.
        """
        return self._ask(self._client.load_network, trial)

    def settle(self, budget_seconds: float, claim: str | Sequence[str] = ()) -> SweepOut:
        """Train the extra trials that would decide the inconclusive verdicts, and wait for them.

        Args:
            budget_seconds: The budget for the added trials' running time, summed over trials.
            claim: The name of one claim to settle, or several. By default it settles all claims,
                and also scaling slopes that are still bending.

        Returns:
            The sweep, whose `settlement` says what was run and what is still undecided.

        Raises:
            ApiError: If the sweep is not a grid, or uses early termination.
        """
        with self._local.using(self._classes):
            self._client.settle(self.id, budget_seconds, claim)
            self._local.train(self.id, progress=self._progress)
        return self.sweep

    def _own(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """`sweep=[one.id, other.id]` asks about several studies of one home."""
        return {"sweep": self.id, **options}

    def _ask(self, method: Callable[..., Answer], *arguments: Any, **options: Any) -> Answer:
        from cltheory_core.plugins.given import with_names

        with self._local.using(self._classes):
            return method(*with_names(arguments, []), **with_names(options, []))
