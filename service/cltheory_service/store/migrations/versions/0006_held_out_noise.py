"""A value records the noise of stored held-out data, and sweeps keep the defaults that changed.

The sizes of the data sets are those of their time, and must not follow the code.
"""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from cltheory_service.store.migrations.rows import Store

revision = "0006"
down_revision = "0005"

_HELD_OUT = {
    "digits": 359,
    "cifar10": 10000,
    "cifar100": 10000,
    "fashion_mnist": 10000,
    "stl10": 8000,
}
_LAWS = (
    *("gaussian", "gaussian_mixture", "laplace", "mixed_laplace", "sparse_binary", "orthonormal"),
    *("fractal_noise", "dead_leaves"),
)
_TRANSFERABLE = {"probe": ("knn_",), "linear_probe": ("linear_", "null_linear_")}
_OF_THE_NETWORK_ALONE = (
    *("train.", "null_norm_cv", "null_excess_kurtosis", "linear_penalty", "normality_samples"),
    *("sinusoid_r2", "null_sinusoid_r2", "filter_frequency", "colour_purity", "exact_s2"),
)
_SHARES = {
    "knn_accuracy": "probe",
    "linear_accuracy": "linear_probe",
    "null_linear_accuracy": "linear_probe",
    "matched_accuracy": "clustering",
    "nc4": "neural_collapse",
    "classifier_error": "neural_collapse",
}
_NEW_COLUMNS = ("samples", "samples_seen", "whole_batches", "decay_biases")


def upgrade() -> None:
    op.add_column("measurements", sa.Column("held_out", sa.JSON(none_as_null=True)))
    store = Store()
    sizes = {row["data_hash"]: row["held_out_size"] for row in store.rows("uploads")}
    for sweep in store.rows("sweeps"):
        former, ran = {"whole_batches": False, "decay_biases": False}, dict[str, Any]()
        for trial in store.rows("trials", sweep_id=sweep["id"]):
            p, ran = trial["parameters"], ran | trial["analysers"]
            former["whole_batches"] |= bool(p["epochs"])
            former["decay_biases"] |= bool(p["weight_decay"]) and p["optimiser"] != "lars"
        definition = sweep["definition"] | _with_its_band(sweep["definition"].get("analysers"), ran)
        definition["parameters"] |= {name: True for name, used in former.items() if used}
        store.change("sweeps", sweep, definition=definition)
        for trial in store.rows("trials", sweep_id=sweep["id"]):
            lacking = _mark_held_out(store, trial, sizes)
            store.change(
                "trials",
                trial,
                parameters=trial["parameters"] | {"samples": None} | former,
                incomplete=[*dict.fromkeys([*trial["incomplete"], *lacking])],
            )
        # MLflow's copy of the report has the former intervals and verdicts.
        store.change("sweeps", sweep, report_due=sweep["report_due"] or bool(sweep["ended_at"]))
    _rename_metrics(store)


def _with_its_band(written: Any, ran: dict[str, Any]) -> dict[str, Any]:
    """A spec's analysers, with the band that `sensitivity` had by default, if it is among them."""
    chosen: dict[str, Any] = {}
    for entry in [written] if isinstance(written, dict) else ran if written is None else written:
        chosen |= {entry: {}} if isinstance(entry, str) else entry
    if "sensitivity" not in chosen or "package" in ran.get("sensitivity", ()):
        return {}
    band = {"lowest": 0.1, "highest": 0.3} | (chosen["sensitivity"] or {})
    return {"analysers": chosen | {"sensitivity": band}}


def _mark_held_out(store: Store, trial: dict[str, Any], sizes: dict[str, int]) -> list[str]:
    """Each value on stored held-out data gets its sample size alone. Gives their analysers."""
    p, analysers = trial["parameters"], trial["analysers"]
    own = _size(sizes, p["dataset"], trial["data_hash"] if trial["uses_upload"] else "")
    if own and p["unseen_classes"]:
        own = 0
    others = {
        name: _size(sizes, *analysers[name]["dataset"].partition("@")[::2])
        for name in _TRANSFERABLE
        if analysers.get(name, {}).get("dataset")
    }
    if own is None and all(size is None for size in others.values()):
        return []
    marks = []
    for point in store.rows("measurements", trial_id=trial["id"]):
        name, *variants = point["metric"].split(":")
        size = next((n for a, n in others.items() if name.startswith(_TRANSFERABLE[a])), own)
        if size is None or "train" in variants or name.startswith(_OF_THE_NETWORK_ALONE):
            continue
        size //= 2 if {"validation", "test"} & {*variants} else 1
        size = min(size, analysers.get(_SHARES.get(name), {}).get("samples", size))
        marks.append({"which": point["number"], "held_out": {"samples": size, "shifts": []}})
    if marks:
        m = store.tables["measurements"]
        store.execute(sa.update(m).where(m.c.number == sa.bindparam("which")), marks)
    return [name for name in analysers if marks and others.get(name, own) is not None]


def _size(uploads: dict[str, int], name: str, digest: str) -> int | None:
    """Of its held-out split. None for a law, and 0 if it is not known."""
    if name == "matched_noise" or (not digest and name in _LAWS):
        return None
    if digest:
        return uploads.get(digest, 0)
    return _HELD_OUT.get(name, 0)


def _rename_metrics(store: Store) -> None:
    """A plug-in's metric would hide the new column of its name. MLflow needs a new run for that."""
    m, t = store.tables["measurements"], store.tables["trials"]
    hiding = m.c.metric.in_(_NEW_COLUMNS)
    anew = sa.update(t).where(t.c.id.in_(sa.select(m.c.trial_id).where(hiding)))
    store.execute(
        anew.values(
            revision=t.c.revision + 1,
            mirror_due=True,
            due_since=datetime.now(UTC),
            run_generation=t.c.run_generation + 1,
            mlflow_run_id=None,
            mirrored_until=0,
        )
    )
    store.execute(sa.update(m).where(hiding).values(metric=m.c.metric + ":plugin"))
