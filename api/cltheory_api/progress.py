"""A sweep's progress: a live bar on a terminal, and a line for each tenth in a log."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rich import progress as bars
from rich.console import Console

from cltheory_service.store.records import OPEN


class SweepProgress(bars.Progress):
    def __init__(self, console: Console | None = None, *, disable: bool = False) -> None:
        super().__init__(
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.description}"),
            bars.TimeElapsedColumn(),
            console=console or Console(stderr=True),
            refresh_per_second=2,
            redirect_stdout=False,
            disable=disable,
        )
        self._task = self.add_task("", total=1)
        self._tenths_logged = 0

    def show(self, share: float, trials: Mapping[Any, int], analyses: Mapping[Any, int]) -> None:
        """The counts are by state. Once a sweep has analyses, they are the work that is left."""
        what, counts = ("analyses", analyses) if any(analyses.values()) else ("trials", trials)
        total = counts.get("total", sum(counts.values()))
        ended = total - sum(counts[state] for state in OPEN)
        words = f"{ended}/{total} {what}, {counts['running']} running"
        self.update(self._task, completed=share, description=words)
        live = self.console.is_terminal or self.console.is_jupyter
        if not (live or self.disable) and self._tenths_logged < (tenths := int(10 * share)) < 10:
            self._tenths_logged = tenths
            self.console.print(self.get_renderable())
