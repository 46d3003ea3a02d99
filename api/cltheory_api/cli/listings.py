"""Sweeps, trials and the rest of what is stored, for the terminal."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cltheory_api.cli.output import print_table, say
from cltheory_api.schemas import (
    DatasetOut,
    MeasurementOut,
    NodeOut,
    PlanOut,
    SweepOut,
    TrialDetail,
    TrialOut,
)
from cltheory_core.metrics import without_variant
from cltheory_core.problems import some
from cltheory_service.catalog.schemas import Catalog
from cltheory_service.results.labels import describe, distinguishing, duration, spelt

_BOOKKEEPING = {
    "samples_seen",
    "trial_id",
    "sweep_id",
    "sweep_name",
    "sweep_notes",
    "state",
    "seed",
    "fingerprint",
    "reused_from",
}


def counts(by_state: Iterable[tuple[str, int]]) -> str:
    numbers = dict(by_state)
    reused = f" ({n} reused)" if (n := numbers.pop("reused", 0)) else ""
    return (
        ", ".join(f"{n} {state}" for state, n in numbers.items() if n and state != "total") + reused
    )


def print_sweeps(sweeps: Sequence[SweepOut]) -> None:
    rows = (
        (
            s.id,
            s.name,
            s.owner,
            s.state + _shortfall(s),
            _percent(s),
            counts(s.trials),
            f"{s.created_at:%Y-%m-%d %H:%M}",
        )
        for s in sweeps
    )
    print_table(("id", "name", "owner", "state", "done", "trials", "submitted (UTC)"), rows)


def print_sweep(sweep: SweepOut) -> None:
    _print_fields(
        {
            "sweep": sweep.id,
            "name": sweep.name,
            "notes": sweep.notes,
            "owner": sweep.owner + (f", priority {sweep.priority}" if sweep.priority else ""),
            "state": f"{sweep.state} ({_percent(sweep)}){_shortfall(sweep)}",
            "next": f"`cltheory trials {sweep.id}` shows how each ended"
            if _shortfall(sweep)
            else "",
            "waiting": sweep.waiting or "",
            "time left": f"about {duration(sweep.seconds_left)}" if sweep.seconds_left else "",
            "trials": counts(sweep.trials),
            "analyses": counts(sweep.analyses),
            "settling": sweep.settlement.state.replace("_", " ") if sweep.settlement else "",
            "report": sweep.links.report,
            "imported": f"from a {sweep.imported}" if sweep.imported else "",
            "MLflow": "" if sweep.imported else sweep.links.mlflow,
            "Ray": "" if sweep.imported else sweep.links.ray,
        },
        sweep.warnings,
    )


def print_plan(plan: PlanOut) -> None:
    values = {name: ", ".join(map(spelt, v)) for name, v in plan.parameters.items()}
    reused = f", and {plan.trials.reused} reused" if plan.trials.reused else ""
    training = f"{plan.trials.total - plan.trials.reused} in {plan.packs} packs{reused}"
    memory = f"about {math.ceil(plan.memory_bytes / 1e6):,} MB for the largest pack"
    about = {"name": plan.name, "trials": training, "memory": memory if plan.packs else ""}
    chosen = {"seeds": ", ".join(map(str, plan.seeds)), "analysers": ", ".join(plan.analysers)}
    _print_fields(about | values | chosen, plan.warnings)


def print_trials(trials: Sequence[TrialOut]) -> None:
    rows = ((t.id, t.name, t.state, t.step, _last_line(t.error)) for t in trials)
    print_table(("id", "name", "state", "step", "error"), rows)


def print_trial(trial: TrialDetail) -> None:
    files = ", ".join(artifact.name for artifact in trial.artifacts)
    about = {"trial": trial.id, "state": f"{trial.state} at step {trial.step}", "seed": trial.seed}
    stored = {"analysers": ", ".join(trial.analysers), "artefacts": files}
    about["copy of"] = trial.reused_from or ""
    _print_fields(about | trial.config | stored | {"fingerprint": trial.fingerprint})
    for note in trial.notes:
        say(f"note: {note}")
    for error in filter(None, (trial.error, *(analysis.error for analysis in trial.analyses))):
        say(error, style="red")


def print_measurements(points: Sequence[MeasurementOut]) -> None:
    ordered = sorted(points, key=lambda point: (point.metric, point.step))
    print_table(("metric", "step", "value"), ((p.metric, p.step, p.value) for p in ordered))


def print_rows(
    rows: Sequence[Mapping[str, Any]],
    known: Collection[str],
    shown: Sequence[str],
    *,
    controls: bool,
) -> None:
    """What tells the trials apart, and the metrics to be shown. `known` names all metrics."""

    def is_setting(name: str) -> bool:
        bare = name.removeprefix("control.")
        return name not in _BOOKKEEPING and bare not in known and without_variant(bare) not in known

    names = distinguishing([{n: v for n, v in row.items() if is_setting(n)} for row in rows])
    wanted = [c for m in shown for c in ((m, f"control.{m}") if controls else (m,))]
    columns = [column for column in wanted if any(column in row for row in rows)]
    cells = (
        (row["trial_id"], row["state"], describe(row, [*names, "seed"]), *map(row.get, columns))
        for row in rows
    )
    print_table(("trial", "state", "name", *columns), cells)


def print_datasets(datasets: Sequence[DatasetOut]) -> None:
    rows = (
        (
            d.name,
            "+".join(map(str, d.widths)) or "x".join(map(str, d.shape)),
            "regression" if d.regression else d.classes,
            d.train_size,
            d.held_out_size,
            d.data_hash[:12],
        )
        for d in datasets
    )
    print_table(("name", "shape", "classes", "training", "held out", "hash"), rows)
    for warning in (warning for dataset in datasets for warning in dataset.warnings):
        say(f"warning: {warning}", style="yellow")


def print_dataset(dataset: DatasetOut) -> None:
    print_datasets([dataset])
    if classes := [f"{number} = {name}" for number, name in enumerate(dataset.class_names)]:
        say(f"Classes: {some(classes, 20)}.")
    for note in dataset.notes:
        say(note)


def print_nodes(nodes: Sequence[NodeOut]) -> None:
    rows = (
        (n.host, n.address, n.cpu, n.gpu, n.memory_bytes and n.memory_bytes >> 30, n.state, n.job)
        for n in nodes
    )
    job = "Slurm job" * any(node.job for node in nodes)
    print_table(("host", "address", "CPUs", "GPUs", "GiB", "state", job), rows)
    for node in (node for node in nodes if node.refusal):
        say(f"{node.host} is refused: {node.refusal}", style="red")


def print_catalog(catalog: Catalog) -> None:
    def first_sentence(text: str) -> str:
        return text.partition(". ")[0].rstrip(".")

    print_table(
        ("name", "default", "meaning"),
        ((o.name, o.default, first_sentence(o.meaning)) for o in catalog.parameters),
        "parameters",
    )
    for kind in ("objectives", "encoders", "datasets", "augmentations", "analysers", "claims"):
        rows = []
        for part in getattr(catalog, kind):
            rows.append((part.name, None, first_sentence(part.meaning)))
            rows += [(f"  {o.name}", o.default, first_sentence(o.meaning)) for o in part.options]
        print_table(("name", "default", "meaning"), rows, kind)
    metrics = ((m.name, m.analyser, first_sentence(m.meaning)) for m in catalog.metrics)
    print_table(("name", "analyser", "meaning"), metrics, "metrics")


def _print_fields(fields: Mapping[str, Any], warnings: Sequence[str] = ()) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        if value != "":
            say(f"{name:{width}}  " + spelt(value).strip().replace("\n", "\n" + " " * (width + 2)))
    for warning in warnings:
        say(f"warning: {warning}", style="yellow")


def _shortfall(sweep: SweepOut) -> str:
    """A sweep is finished when its trials have ended, even if none has a result."""
    lost = {state: n for state, n in sweep.trials if n and state in ("diverged", "failed")}
    all_lost = lost and sum(lost.values()) == sweep.trials.total
    return f", but every trial {' or '.join(lost)}" if all_lost else ""


def _percent(sweep: SweepOut) -> str:
    return f"{int(100 * sweep.progress)}%"


def _last_line(error: str | None) -> str:
    return (error or "").strip().rpartition("\n")[2]
