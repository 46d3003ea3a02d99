"""Records hold all that a reader needs: every option, typed notes, and no value known to be wrong.

The tables of defaults are those of their time, and must not follow the code.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from zipfile import BadZipFile

import numpy as np
import sqlalchemy as sa
from alembic import op

from cltheory_service.store.migrations.rows import Store

revision = "0005"
down_revision = "0004"

_LATER_TRAINING = {
    "epochs": None,
    "optimiser": "adam",
    "momentum": 0.9,
    "nesterov": False,
    "weight_decay": 0.0,
    "warmup": 0.0,
    "schedule": "constant",
    "projector": "own",
    "projector_width": 2048,
    "projector_depth": 1,
    "unseen_classes": "",
    "greyscale": False,
    "anchor": "augmented",
    "precision": "float32",
}
_EXTENT = {"steps": [], "validation": False, "both_layers": False}
_LATER_OPTIONS: dict[str, dict[str, Any]] = {
    "supervised": {"supervised.collapse_weight": 0.0},
    "gaussian_channel": {"gaussian_channel.scales": "1"},
    "alignment": {"fallback_temperature": 0.5},
    "gaussianity": {"projection_dim": 4},
    "probe": {"dataset": ""},
    "linear_probe": {"dataset": ""},
}
_DEFAULTS_OF_0_2 = {
    "d": 32,
    "N": 128,
    "augmentation_strength": 0.5,
    "steps": 400,
    "learning_rate": 0.001,
    "temperature": 0.5,
    "regularised.beta": None,
    "regularised.norm_weight": 0.5,
    "regularised.entropy": "logdet",
    "mlp.width": 256,
    "mlp.depth": 2,
    "cnn.width": 32,
    "dataset.dim": 256,
    "dataset.components": 25,
    "dataset.separation": 0.5,
    "dataset.density": 0.05,
    "dataset.standardise": True,
    "crop.min_area": 0.08,
    "grey.probability": 0.4,
    "colour_jitter.probability": 0.8,
    "colour_jitter.brightness": 0.8,
    "colour_jitter.contrast": 0.8,
    "colour_jitter.saturation": 0.8,
    "colour_jitter.hue": 0.2,
}


def upgrade() -> None:
    op.add_column("sweeps", sa.Column("search_ended", sa.Text))
    for name in ("withdrawn", "incomplete"):
        op.add_column("trials", sa.Column(name, sa.JSON, nullable=False, server_default="[]"))
    store = Store()
    _rename_metrics(store)
    for sweep in store.rows("sweeps"):
        if ended := [w for w in sweep["warnings"] if w.startswith("the search ended early")]:
            store.change("sweeps", sweep, search_ended=ended[-1])
    for upload in store.rows("uploads"):
        if upload["classes"] and not upload["class_sizes"]:
            store.change("uploads", upload, class_sizes=_class_sizes(store, upload["data_hash"]))
    for analysis in store.rows("analyses"):
        store.change("analyses", analysis, analysers=_whole_analysers(analysis["analysers"]))
    for trial in store.rows("trials"):
        changes = {
            "parameters": _whole_parameters(trial["parameters"]),
            "analysers": _whole_analysers(trial["analysers"]),
            "configuration": trial["configuration"] or _configuration(trial),
            "notes": [*map(_typed, trial["notes"]), *_doubts(trial)],
            # Version 0.1 had no such option, and fewer metrics.
            "incomplete": [name for name, one in trial["analysers"].items() if "steps" not in one],
        }
        faults = [*_faults_of_0_7(trial)]
        if trial["checkpoints"] and (faults or any(_doubts(trial))):  # They would pass as sound.
            changes |= {"checkpoints": [], "step": 0, "seconds": 0}
        store.change("trials", trial, **changes)
        for fault in faults:
            _withdraw(store, trial | changes, *fault)


def _class_sizes(store: Store, digest: str) -> list[list[int]]:
    """Empty if the file is lost or damaged."""
    try:
        with store.storage.as_file(f"datasets/{digest}.npz") as path, np.load(path) as arrays:
            labels = arrays["y_train"], arrays["y_test"]
    except (OSError, EOFError, KeyError, ValueError, BadZipFile):
        return []
    classes = 1 + max(int(some.max()) for some in labels)
    return [np.bincount(some, minlength=classes).tolist() for some in labels]


def _whole_parameters(stored: dict[str, Any]) -> dict[str, Any]:
    later: dict[str, Any] = {**_LATER_TRAINING}
    for part in (stored["objective"], *stored["augmentation"].split("+")):
        later |= _LATER_OPTIONS.get(part, {})
    return stored | {name: value for name, value in later.items() if name not in stored}


def _whole_analysers(stored: dict[str, Any]) -> dict[str, Any]:
    return {name: o | _EXTENT | _LATER_OPTIONS.get(name, {}) | o for name, o in stored.items()}


def _configuration(trial: dict[str, Any]) -> str:
    """As later versions work it out, from the fingerprint of seed 0."""
    p = trial["parameters"]
    settings = {name: v for name, v in p.items() if _DEFAULTS_OF_0_2.get(name, ...) != v}
    del settings["log_points"]
    settings["dataset"] = trial["data_hash"]
    fingerprint = _sha256(json.dumps([trial["numerics_version"], 0, settings], sort_keys=True))
    return _sha256(f"{(fingerprint, p['dataset'])} {p['log_points']}")[:20]


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _typed(text: str) -> dict[str, Any]:
    if not re.match(r"step \d+[:,]", text):
        return {"text": text}
    if "standardising centres each feature" in text:
        return {"text": text, "kind": "outside_theory", "analyser": "depth_laws"}
    if ": collapsed to " in text:
        return {"text": text, "kind": "collapsed", "analyser": "spectrum"}
    kind = "withheld" if "withheld" in text else "remark"
    return {"text": text, "kind": kind, "analyser": "unknown"}


def _doubts(trial: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The fault depends on the processor and the shapes, so no value is known to be wrong."""
    p, device = trial["parameters"], (trial["provenance"] or {}).get("device")
    dense = p["encoder"] in ("linear", "mlp", "residual_mlp", "deep_linear", "fourier_power")
    if (p.get("precision"), device) == ("bfloat16", "cpu") and p["steps"] and not dense:
        fault = "before 0.9.0, some CPUs got a few shapes of convolution wrong in bfloat16"
        yield {"text": f"{fault}; submit the spec again to be sure", "kind": "doubtful"}


def _faults_of_0_7(trial: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Each with its analyser, a pattern for its metrics, and what 0.7.0 did."""
    p, analysers = trial["parameters"], trial["analysers"]
    if (trial["provenance"] or {}).get("versions", {}).get("cltheory") != "0.7.0":
        return
    if (q := p.get("icon.q")) == "preset":
        q = "cosine" if p["icon.preset"] in ("infonce", "supcon") else "another"
    fallback = analysers.get("alignment", {}).get("fallback_temperature", 0.5)
    if q not in (None, "cosine") and fallback != 0.5:
        did = "measured I-Con at a temperature of 0.5, and not at fallback_temperature"
        yield "alignment", "uniformity_gap|population_loss", did
    if p.get("nce.energy") == "ica" and p["nce.starts"] > 1:
        did = "counted ICA's rival starts in the nulls of the Hessian's and the Fisher's cosines"
        yield "spectral_cosines", "null_cosine_.*(hessian|fisher)", did


def _measured_by(store: Store, trial: dict[str, Any], analyser: str) -> str:
    """The version. Stored weights may have been analysed by a later one than trained them."""
    rounds = store.rows("analyses", trial_id=trial["id"], state="finished")
    keys = {one["name"]: one["key"] for one in store.rows("artifacts", trial_id=trial["id"])}
    version, deciding = None, None
    for name in ("trial.json", *(f"analysis-{one['round']}.json" for one in rounds)):
        try:
            record = json.loads(store.storage.content(keys[name]))
        except (KeyError, OSError, ValueError):
            return "0.7.0"
        options = record["analysers"].get(analyser)
        # A value stood until the analyser ran with other options, which replaced it.
        if options and (now := options | _EXTENT) != deciding:
            version, deciding = record["provenance"]["versions"]["cltheory"], now
    return version or "0.7.0"


def _withdraw(store: Store, trial: dict[str, Any], analyser: str, pattern: str, did: str) -> None:
    """The values move to the trial's own row, where no answer reads them."""
    points = store.rows("measurements", trial_id=trial["id"])
    wrong = [point for point in points if re.match(pattern, point["metric"])]
    if not wrong or _measured_by(store, trial, analyser) != "0.7.0":
        return
    reason = f"version 0.7.0 {did}"
    metrics = sorted({point["metric"].partition(":")[0] for point in wrong})
    fix = f"to measure them again, run: cltheory analyse {trial['sweep_id']} {analyser}"
    text = f"values of {', '.join(metrics)} are withdrawn, because {reason}; {fix}"
    note = {"text": text, "kind": "withdrawn", "analyser": analyser, "metrics": metrics}
    kept = ("metric", "step", "layer", "value")
    for point in wrong:
        store.execute(sa.delete(store.tables["measurements"]).filter_by(number=point["number"]))
    store.change(
        "trials",
        trial,
        withdrawn=[{key: point[key] for key in kept} | {"reason": reason} for point in wrong],
        notes=[*trial["notes"], note],
        incomplete=[analyser],
    )
    _mirror_anew(store, trial["id"])
    (sweep,) = store.rows("sweeps", id=trial["sweep_id"])
    warning = f"the upgrade to 0.9.0 withdrew some values, because {reason}; {fix}"
    store.change("sweeps", sweep, warnings=[*dict.fromkeys([*sweep["warnings"], warning])])


def _rename_metrics(store: Store) -> None:
    """A plug-in's metric would hide the column of the training option of its name."""
    m = store.tables["measurements"]
    hiding = m.c.metric.in_(["anchor", "greyscale"])
    for trial_id in store.execute(sa.select(m.c.trial_id).where(hiding).distinct()).scalars().all():
        _mirror_anew(store, trial_id)
    store.execute(sa.update(m).where(hiding).values(metric=m.c.metric + ":plugin"))


def _mirror_anew(store: Store, trial_id: str) -> None:
    """MLflow can drop no value, so the trial gets a new run, and its sweep a new report."""
    (trial,) = store.rows("trials", id=trial_id)
    store.change(
        "trials",
        trial,
        revision=trial["revision"] + 1,
        mirror_due=True,
        due_since=datetime.now(UTC),
        run_generation=trial["run_generation"] + 1,
        mlflow_run_id=None,
        mirrored_until=0,
    )
    (sweep,) = store.rows("sweeps", id=trial["sweep_id"])
    store.change("sweeps", sweep, report_due=sweep["ended_at"] is not None)
