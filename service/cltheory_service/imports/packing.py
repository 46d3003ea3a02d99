"""Writing a sweep's bundle. It names no user, machine or path of this home."""

import contextlib
import hashlib
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version

from cltheory_core.part import Part
from cltheory_core.plugins.stored_metrics import known_traces
from cltheory_core.registry import parts
from cltheory_service.claims.hypotheses import parts_used
from cltheory_service.errors import Conflict, NotFound
from cltheory_service.imports.format import (
    FORMAT,
    MANIFEST,
    REPORT,
    SWEEP,
    TRIALS,
    BundledSweep,
    BundledTrial,
    Manifest,
    Value,
    weights_name,
)
from cltheory_service.records import PartClaims, Sweep, Trial
from cltheory_service.reports.html import report_file
from cltheory_service.results.charts import charts_by_analyser
from cltheory_service.results.export import chunks
from cltheory_service.service import SweepService
from cltheory_service.store import trials
from cltheory_workers.messages import WEIGHTS

_PATH = re.compile(r"(?<![^\s'\"(=])~?/[^\s/'\"]+/[^\s'\"),;]*")


def bundle(service: SweepService, sweep_id: str, *, weights: bool) -> Iterator[bytes]:
    """Any fault is raised before the first byte."""
    progress = service.progress(sweep_id)
    if (sweep := progress.sweep).ended_at is None:
        raise Conflict(f"{sweep_id} is {sweep.state}; wait until it ends, or cancel it")
    stored, hashes = trials.of_sweep(service.db, sweep_id), dict[str, str]()
    with contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(tempfile.TemporaryFile(dir=service.state.home.cache))
        with zipfile.ZipFile(file, "w") as archive:

            def add(name: str, content: Iterable[bytes]) -> None:
                member, digest = zipfile.ZipInfo(name), hashlib.sha256()
                if not name.endswith(".safetensors"):
                    member.compress_type = zipfile.ZIP_DEFLATED
                with archive.open(member, "w", force_zip64=True) as target:
                    for chunk in content:
                        digest.update(chunk)
                        target.write(chunk)
                hashes[name] = digest.hexdigest()

            add(SWEEP, [_sweep(sweep, stored).model_dump_json(indent=1).encode()])
            add(TRIALS, (_line(service, sweep, trial) for trial in stored))
            add(REPORT, [report_file(service, sweep_id, portable=True)])
            for place, trial in enumerate(stored if weights else ()):
                if content := _weights(service, trial):
                    add(weights_name(place), [content])
            manifest = Manifest(format=FORMAT, cltheory=version("cltheory"), files=hashes)
            add(MANIFEST, [manifest.model_dump_json(indent=1).encode()])
        if service.progress(sweep_id).revision != progress.revision:
            raise Conflict(f"{sweep_id} changed meanwhile; send this request again")
        return chunks(file, cleanup.pop_all())


def _sweep(sweep: Sweep, stored: Sequence[Trial]) -> BundledSweep:
    used = parts_used(stored)
    installed: Mapping[str, type[Part]] = parts(Part)
    claims = [
        PartClaims(part=name, package=part.provider.name, claims=[*map(dict, part.claims)])
        for name, part in installed.items()
        if name in used and part.provider and part.claims
    ]
    return BundledSweep.model_validate(sweep).model_copy(
        update={
            "warnings": [*map(_without_paths, sweep.warnings)],
            "plugins": {name: trace for name, trace in known_traces().items() if name in used},
            "claims": sweep.origin.claims if sweep.origin else claims,
        }
    )


def _line(service: SweepService, sweep: Sweep, trial: Trial) -> bytes:
    fields = {name: value for name, value in trial if name in BundledTrial.model_fields}
    fields["measurements"] = [*map(Value.model_validate, service.points(trial))]
    fields["notes"] = [n.model_copy(update={"text": _without_paths(n.text)}) for n in trial.notes]
    fields["error"] = _told(trial)
    if not sweep.imported:
        with contextlib.suppress(NotFound):  # A lost figure changes no answer.
            fields["charts"] = charts_by_analyser(service.db, service.state.storage, trial.id)
    return BundledTrial(**fields).model_dump_json(exclude_defaults=True).encode() + b"\n"


def _told(trial: Trial) -> str | None:
    """A failure's message and traceback may name anything on the machine."""
    if trial.error and trial.state == "failed":
        return "It failed, and the sender has the error."
    return trial.error and _without_paths(trial.error)[:1000]


def _without_paths(text: str) -> str:
    return _PATH.sub("(a path)", text)


def _weights(service: SweepService, trial: Trial) -> bytes | None:
    for artifact in (one for one in service.artifacts(trial) if one.name == WEIGHTS):
        try:
            return service.state.storage.read(artifact.key, artifact.sha256)
        except OSError:
            cause = f"the weights of {trial.id} are missing from the storage, or damaged"
            raise NotFound(f"{cause}; ask for the bundle without weights") from None
    return None
