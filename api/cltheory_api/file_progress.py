"""How far the checking of a folder has come, as a bar that leaves nothing behind."""

from rich import progress as bars
from rich.console import Console


class FileProgress(bars.Progress):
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
