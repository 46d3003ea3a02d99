"""A table or a bundle becomes a finished sweep."""

import contextlib
import hashlib
import json
from pathlib import Path

from cltheory_core.data.readers.zips import ZIP_MAGIC
from cltheory_core.problems import refusal
from cltheory_service.catalog.plugin_history import adopting
from cltheory_service.cluster.resources import Resources
from cltheory_service.imports import vetting
from cltheory_service.imports.columns import read_columns
from cltheory_service.imports.format import BundledSweep, BundledTrial, Value
from cltheory_service.imports.options import TableOptions
from cltheory_service.imports.sheets import read_results
from cltheory_service.imports.unpacking import open_bundle
from cltheory_service.records import Origin, Sweep
from cltheory_service.results.table import Run
from cltheory_service.scheduling.cleanup import tidy
from cltheory_service.service import SweepService
from cltheory_service.store import imports, sweeps
from cltheory_service.store.database import Database
from cltheory_workers.messages import WEIGHTS, Artifact, record_name
from cltheory_workers.storage import Storage, StorageError


def import_file(
    service: SweepService, path: Path, options: TableOptions, owner: str
) -> tuple[Sweep, bool]:
    """The sweep, and whether it is new. Raises `InvalidInput`, and then nothing has changed."""
    with path.open("rb") as file:
        read = _import_bundle if file.read(4) in ZIP_MAGIC else _import_table
    sweep_id = sweeps.new_id()
    sweep = read(service, path, options, sweep_id, owner)
    return sweep, sweep.id == sweep_id


def _import_table(
    service: SweepService, path: Path, options: TableOptions, sweep_id: str, owner: str
) -> Sweep:
    reading = read_columns(read_results(path, options.delimiter, options.decimal), options)
    table, name = reading.table, options.name or "imported"
    definition = table.definition
    sweep = BundledSweep(
        name=name,
        state="finished",
        spec={"name": name, "notes": options.notes, "columns": definition["columns"]},
        extensions=[],
        definition=definition,
        resources=Resources(cpu=0, gpu=0),
        warnings=[*reading.notes, *(f"{text[0].upper()}{text[1:]}." for text in table.cautions)],
        varying=[n for n, values in definition["parameters"].items() if isinstance(values, list)],
        settlement=None,
    )
    trials = [
        BundledTrial(**fields, measurements=_values(run))
        for run, fields in zip(table.runs, table.trial_fields(), strict=True)
    ]
    digest = hashlib.sha256(repr((trials[0].data_hash, definition)).encode()).hexdigest()
    key, origin = imports.key_of(sweep, digest), Origin(kind="table")
    return imports.earlier(service.db, key) or imports.create(
        service.db,
        sweep_id,
        sweep,
        trials,
        origin=origin,
        key=key,
        owner=owner,
        files=lambda *_: [],
    )


def _values(run: Run) -> list[Value]:
    """A control is at step 0, as ours is."""
    return [
        Value(metric=metric, step=step, layer="embedding", value=value)
        for step, values in enumerate((run.control, run.values))
        for metric, value in values.items()
    ]


def _import_bundle(
    service: SweepService, path: Path, options: TableOptions, sweep_id: str, owner: str
) -> Sweep:
    for option in sorted(options.model_dump(exclude_defaults=True).keys() - {"name"}):
        raise refusal(option, "does not apply to a bundle", "remove it")
    state = service.state
    with open_bundle(path, state.datasets.max_bytes) as bundle:
        sweep = bundle.sweep.model_copy(update={"name": options.name or bundle.sweep.name})
        key, origin = (
            imports.key_of(sweep, bundle.digest),
            Origin(kind="bundle", claims=sweep.claims),
        )
        if earlier := imports.earlier(service.db, key):
            return earlier

        def store(db: Database, storage: Storage, *, weights: bool = False) -> Sweep:
            def files(place: int, trial_id: str) -> list[Artifact]:
                found = {
                    record_name(0): not sweep.is_table and _record(bundle.trials[place], trial_id),
                    WEIGHTS: weights and bundle.weights(place),
                }
                return [storage.save_artifact(trial_id, 1, n, c) for n, c in found.items() if c]

            return imports.create(
                db, sweep_id, sweep, bundle.trials, origin=origin, key=key, owner=owner, files=files
            )

        with adopting(state.home.root, sweep.plugins):
            vetting.check_trials(sweep, bundle.trials)
            vetting.rehearse(store, state.home.cache)
            try:
                return store(service.db, state.storage, weights=True)
            finally:
                with contextlib.suppress(StorageError):  # It removes the files of a lost attempt.
                    tidy(service.db, state.storage, sweep_id)


def _record(trial: BundledTrial, trial_id: str) -> bytes:
    """The artefact from which its figures are drawn."""
    return json.dumps({"id": trial_id} | trial.model_dump(mode="json"), indent=1).encode()
