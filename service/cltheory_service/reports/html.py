"""A sweep's report, and the service's other pages, as HTML."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cltheory_service.records import Sweep
from cltheory_service.reports.rendering import embedded, render
from cltheory_service.service import SweepService

if TYPE_CHECKING:
    from cltheory_service.reports.content import Report
    from cltheory_service.reports.pictures import Picture

REPORT_NAME = "report.html"


def report_file(service: SweepService, sweep_id: str, *, portable: bool = False) -> bytes:
    """One file, which loads nothing and runs no script."""

    def source(picture: Picture) -> str:
        return embedded(picture.draw("svg"))

    report = service.state.reports.of(sweep_id)
    if portable:
        return portable_report(report, source).encode()
    return render("report.html", service=service, report=report, live=False, source=source).encode()


def portable_report(report: Report, source: Callable[[Picture], str]) -> str:
    """For another home: without its owner, the service's addresses and the trials' errors."""
    return render("report.html", service=None, report=report, live=False, source=source)


def report_page(service: SweepService, sweep_id: str) -> str:
    """For the service to serve, with progress that moves and figures that load as they are seen."""
    report = service.state.reports.of(sweep_id)

    def address(picture: Picture, file_format: str = "svg") -> str:
        place = f"/sweeps/{report.sweep.id}/figures/{report.progress.revision}"
        return f"{place}/{picture.key}.{file_format}"

    return render("report.html", service=service, report=report, live=True, source=address)


def progress_fragment(service: SweepService, sweep_id: str) -> str:
    progress = service.progress(sweep_id)
    return render("progress.html", sweep=progress.sweep, progress=progress, live=True)


def sweeps_page(
    service: SweepService,
    listed: Sequence[Sweep],
    *,
    here: str,
    older: str | None,
    user: str | None,
) -> str:
    rows = [(sweep, service.progress(sweep.id)) for sweep in listed]
    return render(
        "sweeps.html", service=service, rows=rows, here=here, older=older, user=user, live=True
    )


def error_page(status: int, detail: str) -> str:
    return render("error.html", status=status, detail=detail, live=True)


def sign_in_page(destination: str, refusal: str = "") -> str:
    return render("sign-in.html", destination=destination, refusal=refusal, live=True)


def script() -> str:
    return render("live.js")
