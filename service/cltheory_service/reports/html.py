"""A sweep's report as one HTML file, which loads nothing and runs no script."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from cltheory_service.reports.rendering import embedded, render
from cltheory_service.service import SweepService

if TYPE_CHECKING:
    from cltheory_service.reports.content import Report
    from cltheory_service.reports.pictures import Picture

REPORT_NAME = "report.html"


def report_file(service: SweepService, sweep_id: str, *, portable: bool = False) -> bytes:
    """A `portable` one is for another home: it lacks the owner, our addresses and the errors."""
    report, own = service.state.reports.of(sweep_id), None if portable else service
    return written(report, own, lambda picture: embedded(picture.svg())).encode()


def written(report: Report, service: SweepService | None, source: Callable[[Picture], str]) -> str:
    return render("report.html", service=service, report=report, source=source)
