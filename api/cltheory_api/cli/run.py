"""`cltheory run`: one sweep from start to answer."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cltheory_api.cli.progress import SweepProgress
from cltheory_api.cli.service import console, read_settings, running
from cltheory_api.cli.tables import print_scaling
from cltheory_core.problems import InvalidInput, Problem
from cltheory_service.embedded.stack import Stack
from cltheory_service.lab import Archive, open_archive
from cltheory_service.scaling.summary import summarise
from cltheory_service.store import lifecycle, sweeps, trials
from cltheory_service.store.records import OPEN, Sweep

_MIRROR_PATIENCE_SECONDS = 30


def run_sweep(spec: Path, datasets: Sequence[str]) -> bool:
    """True unless a trial failed or the sweep was cancelled."""
    settings = read_settings()
    with open_archive(settings) as archive:
        for assignment in datasets:
            _upload(archive, assignment)
        checked = archive.check(spec.read_bytes())
        with running(archive, settings) as stack:
            sweep = sweeps.create(archive.db, checked.plan(stack.lab.cluster.nodes()))
            try:
                _follow(stack, sweep)
            except KeyboardInterrupt:
                lifecycle.cancel(archive.db, sweep.id)
                console.print(f"Cancelled sweep {sweep.id}. Its finished trials are kept.")
                raise
            _wait_for_mirror(stack, sweep)
        return _conclude(archive, sweeps.get(archive.db, sweep.id))


def _upload(archive: Archive, assignment: str) -> None:
    name, _, file = assignment.partition("=")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InvalidInput(Problem("--dataset", f"{assignment!r} names no file", "use NAME=FILE"))
    archive.datasets.add(name, path)


def _follow(stack: Stack, sweep: Sweep) -> None:
    db = stack.lab.db
    console.print(f"Sweep {sweep.id} ({sweep.name}): {sweeps.progress(db, sweep.id).total} trials")
    for warning in sweep.warnings:
        console.print(f"warning: {warning}", style="yellow")
    for other in sweeps.open_sweeps(db):
        if other.id != sweep.id:
            console.print(
                f"The unfinished sweep {other.id} ({other.name}) goes on beside it. "
                f"To stop that: POST /v1/sweeps/{other.id}/cancel"
            )
    with SweepProgress(console) as bar:
        while sweeps.get(db, sweep.id).state in OPEN:
            stack.check()
            bar.show(sweeps.progress(db, sweep.id))
            time.sleep(0.5)
        bar.show(sweeps.progress(db, sweep.id))


def _wait_for_mirror(stack: Stack, sweep: Sweep) -> None:
    """For as long as it makes headway."""
    last, deadline = 0, 0.0
    while pending := sweeps.progress(stack.lab.db, sweep.id).mlflow_pending:
        if pending != last:
            last, deadline = pending, time.monotonic() + _MIRROR_PATIENCE_SECONDS
        if time.monotonic() > deadline:
            reason = stack.mirror.last_error or "it is slow"
            warning = f"MLflow lacks {pending} trials ({reason}). It catches up at the next start."
            console.print(f"warning: {warning}", style="yellow")
            return
        time.sleep(0.2)


def _conclude(archive: Archive, sweep: Sweep) -> bool:
    from cltheory_service.scaling.plot import draw  # matplotlib is slow to import.

    progress = sweeps.progress(archive.db, sweep.id)
    console.print(
        ", ".join(f"{count} {state}" for state, count in progress.counts.items() if count)
    )
    errors = Counter(
        (trial.state, trial.error.strip().splitlines()[-1])
        for trial in trials.of_sweep(archive.db, sweep.id, limit=progress.total)
        if trial.error
    )
    for (state, error), count in errors.most_common(5):
        console.print(f"  {count} {state}: {error}", style="red")
    if progress.counts["finished"]:
        answers = summarise(archive.db, sweep)
        print_scaling(console, answers)
        plot = archive.home.plots / f"{sweep.id}.png"
        plot.write_bytes(draw(answers, "png"))
        console.print(f"\nPlot: {plot}")
    home = f"CLTHEORY_HOME={shlex.quote(str(archive.home.root))} "
    command = (home if "CLTHEORY_HOME" in os.environ else "") + f"{_program()} serve"
    console.print(f"To browse the results: {command}")
    console.print(f"  then open MLflow, or the API's /v1/results?sweep={sweep.id}")
    return sweep.state == "finished" and not progress.counts["failed"]


def _program() -> str:
    """This command, as the user would type it: the environment need not be active."""
    return "cltheory" if shutil.which("cltheory") == sys.argv[0] else shlex.quote(sys.argv[0])
