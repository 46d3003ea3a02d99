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
    """Train a sweep in this process, and give the study that answers questions about it.

    `spec` is a mapping, a file's path or a file's bytes. `parts` are your own classes, which the
    spec names in snake case; a mapping may hold the classes themselves instead. `datasets` gives
    your data by name, each as a path, as arrays named as in an .npz, or from `load_dataset`.
    Results are kept in the folder `home`, or else until this process ends. A later run reuses
    the trials whose settings, data and code are unchanged.

    Raises `InvalidInput` for a bad spec or class, and whatever a part raises as it trains.

    >>> study = run({"parameters": {"encoder": "linear", "N": [16, 32, 64], "steps": 50}})
    >>> answer = study.scaling("uniformity_gap", by="N")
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
    """A sweep that `run` has trained. Its methods are those of `Client`, less the sweep."""

    def __init__(self, id: str, local: LocalService, classes: list[type], progress: bool) -> None:
        self.id, self._local, self._classes, self._progress = id, local, classes, progress
        self._client = local.client

    def __repr__(self) -> str:
        counts = self.sweep.trials.model_dump(exclude={"total"})
        return f"<Study {self.id}: {', '.join(f'{n} {s}' for s, n in counts.items() if n)}>"

    @property
    def sweep(self) -> SweepOut:
        """Its state, its counts and its warnings."""
        return self._ask(self._client.sweep, self.id)

    def results(self, **filters: Any) -> pd.DataFrame:
        return self._ask(self._client.results, **self._own(filters))

    def rows(self, **filters: Any) -> list[dict[str, Any]]:
        return self._ask(self._client.rows, **self._own(filters))

    def export(self, file: File, **filters: Any) -> Path:
        return self._ask(self._client.export, file, **self._own(filters))

    def scaling(self, metric: str, by: str | Sequence[str], **options: Any) -> Scaling:
        return self._ask(self._client.scaling, metric, by, **self._own(options))

    def compare(
        self, metric: str, between: str, baseline: Any, by: str = "N", **options: Any
    ) -> Comparison:
        return self._ask(self._client.compare, metric, between, baseline, by, **self._own(options))

    def relation(self, metric: str, against: str, **options: Any) -> Relation:
        return self._ask(self._client.relation, metric, against, **self._own(options))

    def claims(self, claim: str | Sequence[str] | None = None, **options: Any) -> list[Verdict]:
        return self._ask(self._client.claims, self.id, claim, **options)

    def judge(self, claims: Sequence[Mapping[str, Any]] | Spec) -> list[Verdict]:
        return self._ask(self._client.judge, self.id, claims)

    def best(self, metric: str | None = None, **options: Any) -> Ranking:
        return self._ask(self._client.best, self.id, metric, **options)

    def report(self, file: File) -> Path:
        return self._ask(self._client.report, self.id, file)

    def bundle(self, file: File, *, weights: bool = False) -> Path:
        return self._ask(self._client.bundle, self.id, file, weights=weights)

    def trials(self) -> list[TrialOut]:
        return self._ask(self._client.trials, self.id)

    def trial(self, trial: TrialRef) -> TrialDetail:
        return self._ask(self._client.trial, trial)

    def metrics(
        self, trial: TrialRef, metric: str | None = None, **options: Any
    ) -> list[MeasurementOut]:
        return self._ask(self._client.metrics, trial, metric, **options)

    def figures(self, trial: TrialRef, file: File, **options: Any) -> Path:
        return self._ask(self._client.figures, trial, file, **options)

    def load_network(self, trial: TrialRef) -> Network:
        return self._ask(self._client.load_network, trial)

    def settle(self, budget_seconds: float, claim: str | Sequence[str] = ()) -> SweepOut:
        """Train what would decide its open verdicts. The sweep's `settlement` says how it went."""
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
