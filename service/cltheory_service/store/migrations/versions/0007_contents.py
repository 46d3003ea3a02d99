"""Each version of a user's data set has a row, with what earlier releases misread in it.

Browsers' sign-ins have rows too, and trials that never began no longer wait for a run in MLflow.
The rules are those of their time, and must not follow the code.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import sqlalchemy as sa
from alembic import op

from cltheory_service.store.migrations.rows import Store

revision = "0007"
down_revision = "0006"

_NO_LABEL = re.compile(
    r"\s*|-\d+|\?|nan|null|#?n/a|<na>|(.*[\W_])?(unlabell?ed|unsup|unannotated|no.?label).*",
    re.IGNORECASE,
)
_AGAIN = "upload it again, and submit a new sweep"
_ROUNDING_NOTE = {
    "kind": "doubtful",
    "text": "before 0.11.0, standardising magnified the rounding error of a constant input of this "
    "data set; submit the spec again",
}


class _Faults(NamedTuple):
    warnings: list[str]
    rounding: bool


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer, "sqlite")
    op.create_table(
        "contents",
        sa.Column("number", number, nullable=False),
        sa.Column("data_hash", sa.Text, nullable=False),
        sa.Column("warnings", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_contents"),
        sa.UniqueConstraint("data_hash", name="uq_contents_data_hash"),
    )
    op.create_table(
        "passes",
        sa.Column("number", number, nullable=False),
        sa.Column("token", number, nullable=False),
        sa.Column("sha256", sa.Text, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_passes"),
        sa.ForeignKeyConstraint(["token"], ["tokens.number"], name="fk_passes_token"),
        sa.UniqueConstraint("sha256", name="uq_passes_sha256"),
    )
    op.execute(
        "UPDATE trials SET mirror_due = false "
        "WHERE mirror_due AND started_at IS NULL AND mlflow_run_id IS NULL"
    )
    _record_contents()


def _record_contents() -> None:
    store, known = Store(), dict[str, _Faults]()

    def faults(digest: str, name: str, classes: list[str] | None = None) -> _Faults:
        if digest not in known:
            known[digest] = found = _examine(store, digest, name, classes or [])
            row = {"data_hash": digest, "warnings": found.warnings}
            store.execute(sa.insert(store.tables["contents"]), row)
        return known[digest]

    for upload in store.rows("uploads"):
        faults(upload["data_hash"], upload["name"], upload["class_names"])
    for analysis in store.rows("analyses"):
        for _, name, digest in _second_data(analysis):
            faults(digest, name)
    for sweep in store.rows("sweeps"):
        said, doubted = dict[str, None](), False
        for trial in store.rows("trials", sweep_id=sweep["id"]):
            p, own = trial["parameters"], _Faults([], rounding=False)
            if trial["uses_upload"]:
                own = faults(trial["data_hash"], p.get("dataset.like", p["dataset"]))
            warnings = [*own.warnings] if p["dataset"] != "matched_noise" else []
            for option, name, digest in _second_data(trial):
                warnings += faults(digest, name).warnings * (option == "dataset")
            if warnings:
                said |= dict.fromkeys(warnings)
                store.change(
                    "trials", trial, cautions=[*dict.fromkeys(trial["cautions"] + warnings)]
                )
            if own.rounding and p.get("dataset.standardise", True) and trial["started_at"]:
                doubted |= _doubt(store, trial)
        if said or doubted:  # MLflow's copy of the report lacks them.
            due = sweep["ended_at"] is not None
            store.change("sweeps", sweep, warnings=[*sweep["warnings"], *said], report_due=due)


def _second_data(row: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Each option of an analyser that names an upload, with that name and its hash."""
    for options in row["analysers"].values():
        for option, value in options.items():
            if found := re.fullmatch(r"([\w-]+)@([0-9a-f]{64})", str(value)):
                yield option, found[1], found[2]


def _doubt(store: Store, trial: Mapping[str, Any]) -> bool:
    """A trial that may yet go on starts again, or it would pass as sound."""
    if trial["state"] in ("queued", "running", "failed"):
        store.change("trials", trial, checkpoints=[], step=0, seconds=0)
        return False
    store.change("trials", trial, notes=[*trial["notes"], _ROUNDING_NOTE])
    return True


def _examine(store: Store, digest: str, name: str, classes: list[str]) -> _Faults:
    """Nothing is known of a file that is lost or damaged."""
    try:
        with store.storage.as_file(f"datasets/{digest}.npz") as path, np.load(path) as file:
            arrays = dict(file)
    except (OSError, EOFError, ValueError, BadZipFile):
        return _Faults([], rounding=False)
    if "checksums" in arrays:  # A registered folder.
        for split, rows in (("train", ~arrays["held_out"]), ("test", arrays["held_out"])):
            arrays[f"x_{split}"], arrays[f"y_{split}"] = (
                arrays["checksums"][rows],
                arrays["labels"][rows],
            )
    train, test, warnings = arrays["x_train"], arrays["x_test"], []
    seen = set(map(_digest, train))
    if copies := sum(_digest(sample) in seen for sample in test):
        warnings.append(
            f"the data set {name} leaks: {copies:,} of its {len(test):,} held-out samples are "
            f"copies of training samples, which flatters every held-out score; {_AGAIN}"
        )
    if "y_train" in arrays and arrays["y_train"].dtype.kind == "i":
        others = int((~np.isin(arrays["y_test"], arrays["y_train"])).sum())
        if others > 0.05 * len(test):
            warnings.append(
                f"{others:,} of the {len(test):,} held-out samples of {name} are of classes that "
                "training lacks, so no accuracy on it tells how good the features are"
            )
    marks = [one for one in classes if _NO_LABEL.fullmatch(one)]
    if len(classes) == 2 or sum(one.startswith("-") for one in classes) > 1:  # Signs, or a scale.
        marks = [one for one in marks if not one.startswith("-")]
    if marks:
        warnings.append(
            f"the data set {name} has a class {marks[0]!r}; if that marks samples without a label, "
            f"its accuracies are wrong, so {_AGAIN}"
        )
    return _Faults(warnings, train.dtype.kind == "f" and _has_rounding(train))


def _digest(sample: Any) -> bytes:
    return hashlib.sha256((sample + 0).tobytes()).digest()


def _has_rounding(x: Any) -> bool:
    columns = x.reshape(-1, x.shape[-1])
    mean = columns.mean(axis=0, dtype=np.float64)
    blocks = np.array_split(columns, 1 + columns.size // (1 << 22))
    sd = np.sqrt(sum(np.square(block - mean).sum(axis=0) for block in blocks) / len(columns))
    residue = min(1, sd.max()) * np.where(np.abs(mean) < sd / 2, 1e-6, 1e-13)
    return bool(((sd > 0) & (sd <= np.maximum(1e-6 * np.abs(mean), residue))).any())
