import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from cltheory_api.routes.inputs import Cursor, Limit, OptionalLimit, Step, TheService, only
from cltheory_api.routes.media import shown
from cltheory_api.routes.turns import ANSWER
from cltheory_api.schemas import MeasurementOut, Page, TrialDetail, TrialOut, page, page_of
from cltheory_core.metrics import Layer, split_layer
from cltheory_core.problems import suggest
from cltheory_service.collecting import grouped
from cltheory_service.errors import NotFound
from cltheory_service.records import Point, Sweep, Trial
from cltheory_service.results.labels import trial_name
from cltheory_service.results.outcome import Outcome
from cltheory_service.results.quantity import Quantity, quantity

router = APIRouter(tags=["trials"])


@router.get("/sweeps/{sweep_id}/trials", dependencies=[*only("limit", "cursor"), ANSWER])
def list_trials(
    service: TheService, sweep_id: str, limit: Limit = 1000, cursor: Cursor = None
) -> Page[TrialOut]:
    sweep = service.sweep(sweep_id)
    found = service.trials(sweep, after=int(cursor or 0), limit=limit + 1)
    return page(found, limit, lambda t: TrialOut(**_fields(t, sweep)), lambda t: t.number)


@router.get("/trials/{trial_id}", dependencies=only())
def get_trial(service: TheService, trial_id: str) -> TrialDetail:
    """Its configuration, provenance, error and artefacts."""
    trial = service.trial(trial_id)
    fields = _fields(trial, service.sweep(trial.sweep_id))
    fields["artifacts"] = service.artifacts(trial)
    return TrialDetail.model_validate(fields | {"analyses": service.analyses(trial)})


@router.get(
    "/trials/{trial_id}/metrics", dependencies=only("metric", "step", "layer", "limit", "cursor")
)
def get_metrics(
    service: TheService,
    trial_id: str,
    metric: str | None = None,
    step: Step = None,
    layer: Layer | None = None,
    limit: OptionalLimit = None,
    cursor: Cursor = None,
) -> Page[MeasurementOut]:
    """Its curves and analyses, in order of step. Step 0 is the untrained control."""
    trial = service.trial(trial_id)
    names = service.vocabulary([trial.sweep_id])
    asked = None if metric is None else quantity(metric, "metric", names)
    points = service.points(trial)
    if asked and asked.expression:
        points = [*_curve(asked, trial, service.sweep(trial.sweep_id), points)]
    wanted = [
        point
        for point in points
        if (not asked or _is_named(point.metric, asked, layer))
        and step in (None, point.step)
        and layer in (None, point.layer)
    ]
    return page_of([MeasurementOut.model_validate(point) for point in wanted], limit, cursor)


@router.get("/trials/{trial_id}/artifacts/{name}", response_class=FileResponse, dependencies=only())
def get_artifact(service: TheService, trial_id: str, name: str) -> FileResponse:
    stored = {a.name: a for a in service.artifacts(service.trial(trial_id))}
    if name not in stored:
        fix = suggest(name, stored, f"`cltheory trial {trial_id}`") if stored else "it has none"
        raise NotFound(f"{trial_id} has no artefact {name!r}; {fix}")
    cleanup = contextlib.ExitStack()
    try:
        path = cleanup.enter_context(service.state.storage.checked_copy(stored[name]))
    except FileNotFoundError:
        raise NotFound(
            f"{stored[name].key} is missing from the storage, or has changed since it was stored"
        ) from None
    return FileResponse(path, filename=name, background=BackgroundTask(cleanup.close))


@router.get(
    "/trials/{trial_id}/figures",
    response_class=Response,
    dependencies=[*only("format", "step"), ANSWER],
)
def get_figures(
    service: TheService, trial_id: str, format: Literal["png", "svg"] = "png", step: Step = None
) -> Response:
    """Its analysers' figures, such as the QQ plot and the norm histogram, over their controls."""
    from cltheory_service.figures.charts import draw  # matplotlib is slow to import.

    trial = service.trial(trial_id)
    if service.sweep(trial.sweep_id).imported:
        raise NotFound(f"{trial_id} is a row of an imported table, and so has no figures")
    step = trial.step if step is None else step
    charts = service.charts(trial)
    if step not in (steps := sorted({chart.step for chart in charts})):
        others = f"it has them at steps {steps}" if steps else "it gets them when its analysers end"
        raise NotFound(f"{trial_id} has no figures at step {step}; {others}")
    return shown(draw(charts, step, format, alone=not trial.steps), format)


def _curve(asked: Quantity, trial: Trial, sweep: Sweep, points: Sequence[Point]) -> Iterator[Point]:
    """An expression, at each step that has all its metrics."""
    control = {point.metric: point.value for point in points if point.step == 0}
    for _, some in sorted(grouped(points, lambda point: point.step).items()):
        values = {point.metric: point.value for point in some}
        if (value := asked.of(Outcome(trial, sweep, values, control))) is not None:
            own = {"metric": str(asked), "layer": asked.definition.layer, "value": value}
            yield some[0].model_copy(update=own)


def _is_named(stored: str, asked: str, layer: Layer | None) -> bool:
    """With a layer chosen, `norm_cv` also finds `norm_cv:features`."""
    return asked in (stored, split_layer(stored)[0] if layer else stored)


def _fields(trial: Trial, sweep: Sweep) -> dict[str, Any]:
    name = trial_name(trial.parameters, trial.seed, sweep.varying)
    saved = trial.checkpoints[-1].step if trial.checkpoints else None
    shown = {"name": name, "config": trial.parameters, "notes": [*map(str, trial.notes)]}
    return dict(trial) | shown | {"checkpoint_step": saved}
