"""Progress bars, for a sweep and for the checking of a folder."""

import html
import sys
from typing import Any

from rich import progress as bars
from rich.console import Console

from cltheory_api.schemas import SweepStatus
from cltheory_service.results.labels import duration


def summary(status: SweepStatus) -> str:
    """Once all trials have ended, any analyses are the work that is left."""
    analysing = status.analyses.total and not (status.trials.queued or status.trials.running)
    counts, what = (status.analyses, "analyses") if analysing else (status.trials, "trials")
    words = f"{counts.total - counts.queued - counts.running}/{counts.total} {what}"
    if status.state == "paused" or status.ended_at:
        return f"{words}, {status.state}"
    if status.waiting:
        return f"{words}, waiting: {status.waiting}"
    left = f", about {duration(status.seconds_left)} left" if status.seconds_left else ""
    return f"{words}, {counts.running} running{left}"


class SweepProgress(bars.Progress):
    """A live bar on a terminal and in Jupyter, and a line for each tenth in a log."""

    def __init__(self, console: Console | None = None, *, disable: bool = False) -> None:
        console = console or Console(stderr=True)
        # There, rich's own bar would need ipywidgets.
        self._in_jupyter = console.is_jupyter and not disable
        self._output: Any = None
        super().__init__(
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.TimeElapsedColumn(),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=disable or console.is_jupyter,
        )
        self._task = self.add_task("", total=1)
        self._tenths_logged = 0

    def show(self, status: SweepStatus) -> None:
        share, words = status.progress, summary(status)
        self.update(self._task, completed=share, description=words)
        if self._in_jupyter:
            self._display(share, words)
        logged = not (self.console.is_terminal or self.disable)
        if logged and self._tenths_logged < (tenths := int(10 * share)) < 10:
            self._tenths_logged = tenths
            self.console.print(self.get_renderable())

    def _display(self, share: float, words: str) -> None:
        bar = f'<progress value="{share:.3f}"></progress> {html.escape(words)}'
        shown = {"text/html": bar, "text/plain": words}
        if self._output:
            self._output.update(shown, raw=True)
        else:
            self._output = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)


class FileProgress(bars.Progress):
    """How far the checking of a folder has come, as a bar that leaves nothing behind."""

    def __init__(self, *, disable: bool = False) -> None:
        console = Console(stderr=True)
        super().__init__(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            refresh_per_second=2,
            transient=True,
            disable=disable or not (console.is_terminal or console.is_jupyter),
        )
        self._stages: dict[str, bars.TaskID] = {}

    def show(self, stage: str, done: int, total: int) -> None:
        if stage not in self._stages:
            for earlier in self._stages.values():
                self.update(earlier, visible=False)
            self._stages[stage] = self.add_task(stage, total=total or None)
        self.update(self._stages[stage], completed=done)
