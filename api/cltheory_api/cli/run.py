"""`cltheory run`: one sweep from start to answer."""

import itertools
import os
import re
import shlex
import shutil
import signal
import sys
import textwrap
import time
from collections.abc import Sequence
from pathlib import Path

from cltheory_api.cli.exits import Interrupted
from cltheory_api.cli.listings import counts, print_dataset
from cltheory_api.cli.options import assignments
from cltheory_api.cli.output import console, say
from cltheory_api.cli.service import running
from cltheory_api.cli.tables import (
    print_collapses,
    print_ranking,
    print_settling,
    print_summary,
    print_verdicts,
)
from cltheory_api.progress import FileProgress, SweepProgress
from cltheory_api.routes.views import show_status
from cltheory_api.schemas import DatasetOut
from cltheory_core.data.readers.load import load_folder
from cltheory_core.data.readers.options import ReadingOptions
from cltheory_core.plugins.files import offer_files
from cltheory_core.problems import InvalidInput, Problem, refusal
from cltheory_core.registry import plugin_faults
from cltheory_service.errors import Unavailable
from cltheory_service.records import LOCAL, Sweep
from cltheory_service.reports.conclusion import cautions
from cltheory_service.reports.content import Report
from cltheory_service.reports.html import report_file
from cltheory_service.runtime.stack import Stack
from cltheory_service.settings import Settings, read_settings
from cltheory_service.settling.rounds import check_can_settle
from cltheory_service.spec.model import SettleRequest
from cltheory_service.stored_state import StoredState, open_state
from cltheory_workers.allocation import allocation

_MIRROR_PATIENCE_SECONDS = 30


def run_sweep(
    spec: Path,
    datasets: Sequence[str],
    parts: Sequence[Path] = (),
    *,
    full: bool = False,
    budget: float | None = None,
) -> bool:
    """True unless a trial or an analysis failed, or the sweep was cancelled.

    With a `budget` of seconds, the sweep is settled too.
    """
    settings = read_settings()
    if parts:
        _load_parts(parts, settings)
    with open_state(settings) as state:
        for assignment in datasets:
            upload_assigned(state, assignment)
        state.check_room()
        checked = state.check(spec.read_bytes())
        if budget:
            check_can_settle(checked.spec)
        with running(state, settings) as stack:
            _wait_for_nodes(stack)
            if sweep := stack.service.unfinished(checked):
                say(f"Going on with the unfinished sweep {sweep.id}, which has this spec.")
                if budget:
                    stack.service.settle(sweep.id, SettleRequest(budget_seconds=budget))
            else:
                sweep = stack.service.start(checked, budget=budget)
            try:
                _follow(stack, sweep)
            except Interrupted as interruption:
                if interruption.number == signal.SIGTERM and allocation():
                    say(f"Slurm has ended the job. The same command goes on with {sweep.id}.")
                    raise
                stack.service.cancel(sweep.id)
                say(f"Cancelled sweep {sweep.id}. Its finished trials are kept.")
                raise
            say("Drawing the report")
            page = report_file(stack.service, sweep.id)
            _wait_for_mirror(stack, sweep)
        return _conclude(state, sweep.id, page, full=full)


def _load_parts(files: Sequence[Path], settings: Settings) -> None:
    if settings.ray_address:
        cause = f"the nodes of the cluster at {settings.ray_address} cannot be sent code"
        fix = "install the parts on each as a plug-in, or unset CLTHEORY_RAY_ADDRESS"
        raise refusal("--parts", cause, fix)
    offer_files(files)
    names = {file.resolve().name for file in files}
    if problems := [
        Problem(
            "--parts", f"{f.part} cannot be used, because {f.cause}", f"correct {f.package.name}"
        )
        for f in plugin_faults()
        if f.package.name in names
    ]:
        raise InvalidInput(*problems)


def upload_assigned(state: StoredState, assignment: str) -> None:
    """`NAME=FILE` or `NAME=FOLDER`, and then any options, as in `,target=rings`."""
    name, _, rest = assignment.partition("=")
    file, *written = [rest] if Path(rest).expanduser().exists() else re.split(r",(?=[\w-]+=)", rest)
    if not (file and (path := Path(file).expanduser()).exists()):
        fix = "use NAME=FILE, or NAME=FILE,OPTION=VALUE"
        raise refusal("--dataset", f"{assignment!r} names no file", fix)
    given = {n.replace("-", "_"): values for n, values in assignments("--dataset", written).items()}
    options = ReadingOptions.parse({n: v[0] if len(v) == 1 else v for n, v in given.items()})
    if path.is_dir():
        state.datasets.check_name(name, LOCAL)
        with FileProgress() as bar:
            upload, _ = state.datasets.store(
                name, load_folder(path, options, bar.show), LOCAL, options
            )
    else:
        upload, _ = state.datasets.add(name, path, options=options)
    print_dataset(DatasetOut.model_validate(upload))


def _wait_for_nodes(stack: Stack) -> None:
    """Packs are sized for the nodes that have been admitted. Each check has a time limit."""
    for turn in itertools.count():
        if all(node.state != "checking" for node in stack.service.cluster.listed()):
            return
        if not turn:
            say("Checking the cluster's nodes")
        time.sleep(0.5)


def _follow(stack: Stack, sweep: Sweep) -> None:
    say(f"Sweep {sweep.id} ({sweep.name}): {stack.service.progress(sweep.id).total} trials")
    for warning in sweep.warnings:
        say(f"warning: {warning}", style="yellow")
    for other in stack.service.open_sweeps():
        if other.id != sweep.id:
            say(
                f"The unfinished sweep {other.id} ({other.name}) goes on beside it. "
                f"To stop that: cltheory cancel {other.id}"
            )
    outage = False
    with SweepProgress(console) as bar:
        while True:
            try:
                bar.show(status := show_status(stack.service, sweep.id))
                if status.ended_at is not None:
                    return
                outage = False
            except Unavailable as error:
                if not outage:
                    say(f"warning: {error}. Waiting for it.", style="yellow")
                outage = True
            stack.check()
            time.sleep(0.5)


def _wait_for_mirror(stack: Stack, sweep: Sweep) -> None:
    """For as long as it makes headway."""
    last, deadline = 0, 0.0
    while pending := stack.service.progress(sweep.id).mlflow_pending:
        if pending != last:
            last, deadline = pending, time.monotonic() + _MIRROR_PATIENCE_SECONDS
        if time.monotonic() > deadline:
            reason = stack.mirror.last_error or "it is slow"
            warning = f"MLflow lacks {pending} trials ({reason}). It catches up at the next start."
            say(f"warning: {warning}", style="yellow")
            return
        time.sleep(0.2)


def _conclude(state: StoredState, sweep_id: str, page: bytes, *, full: bool) -> bool:
    from cltheory_service.figures.scaling import draw  # matplotlib is slow to import.

    report, home = state.reports.of(sweep_id), state.home
    by_state = report.progress.counts
    say(counts([*by_state.items(), ("reused", report.progress.reused)]))
    for fault in report.faults[:5]:
        say(f"  {len(fault.trials)} {fault.state}: {fault.summary}", style="red")
    if report.limitation:
        say(f"warning: {report.limitation}", style="yellow")
    print_collapses(report.collapses)
    if report.sweep.settlement:
        print_settling(report.sweep.settlement)
    if full:
        _print_tables(report)
    if report.ranking and (full or report.is_search):
        print_ranking(report.ranking)
    for paragraph in report.conclusion:
        say("\n" + textwrap.fill(paragraph, min(console.width, 100), break_on_hyphens=False))
    say()
    if report.why_no_ranking:
        say(f"note: the configurations are not ranked: {report.why_no_ranking}")
    if report.lead and by_state["finished"]:
        for note in cautions(report.lead):
            say(f"note: {note}")
        (plot := home.plots / f"{sweep_id}.png").write_bytes(draw(report.lead, "png"))
        say(f"Plot: {plot}")
    (file := home.reports / f"{sweep_id}.html").write_bytes(page)
    say(f"Report: {file}")
    setting = (
        f"CLTHEORY_HOME={shlex.quote(str(home.root))} " if "CLTHEORY_HOME" in os.environ else ""
    )
    say(f"To browse and query the results: {setting}{_program()} serve")
    failed = by_state["failed"] or report.progress.analyses.get("failed")
    return report.sweep.state == "finished" and not failed


def _print_tables(report: Report) -> None:
    if report.metrics:
        print_summary([section.answer for section in report.metrics])
    if report.inapplicable:
        say(f"Not applicable to any series: {', '.join(report.inapplicable)}. The report says why.")
    if report.verdicts:
        print_verdicts(report.verdicts)


def _program() -> str:
    """This command, as the user would type it: the environment need not be active."""
    return "cltheory" if shutil.which("cltheory") == sys.argv[0] else shlex.quote(sys.argv[0])
