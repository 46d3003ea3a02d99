"""A sweep's progress: a live bar on a terminal, and a line for each tenth in a log."""

from __future__ import annotations

from rich import progress as bars
from rich.console import Console

from cltheory_service.store.records import Progress


class SweepProgress(bars.Progress):
    def __init__(self, console: Console) -> None:
        super().__init__(
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.description}"),
            bars.TimeElapsedColumn(),
            console=console,
            refresh_per_second=2,
        )
        self._task = self.add_task("", total=1)
        self._tenths_logged = 0

    def show(self, progress: Progress) -> None:
        ended = progress.total - progress.left
        words = f"{ended}/{progress.total} trials, {progress.counts['running']} running"
        self.update(self._task, completed=progress.share_done, description=words)
        tenths = int(10 * progress.share_done)
        if not self.console.is_terminal and self._tenths_logged < tenths < 10:
            self._tenths_logged = tenths
            self.console.print(self.get_renderable())
