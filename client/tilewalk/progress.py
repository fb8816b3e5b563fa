"""A progress bar, for terminals and notebooks. Logs and pipes get none."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tilewalk.errors import Json, printable

REFRESH_SECONDS = 0.25  # of the bar; a job's end is heard at once


def calls_text(calls: int, expected: int) -> str:
    return f"{calls:,} of about {expected:,} calls"


class Bar:
    is_visible = False

    def show(self, phase: str, fraction: float | None, detail: str) -> None:
        pass

    def show_job(self, job: Json) -> None:
        progress = job["progress"]
        detail = f"{progress['steps']:,} steps" if progress["steps"] else ""
        if expected := progress.get("expected_calls"):
            detail = calls_text(job["stats"]["evaluations"], expected)
        if progress["eta_seconds"]:
            detail += f", about {progress['eta_seconds']:,.0f} s left"
        self.show(printable(progress["phase"]), progress["fraction"], detail)


class _TerminalBar(Bar):
    is_visible = True

    def __init__(self, console: Console) -> None:
        self.display = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self.display.add_task("starting", total=None, detail="")

    def show(self, phase: str, fraction: float | None, detail: str) -> None:
        self.display.update(self._task, description=phase, detail=detail)
        if fraction:
            self.display.update(self._task, total=1, completed=fraction)


class _NotebookBar(Bar):
    """Plain display updates work in every front end, with no widget extension."""

    is_visible = True

    def __init__(self) -> None:
        ipython: Any = sys.modules["IPython.display"]
        self._handle = ipython.display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, phase: str, fraction: float | None, detail: str) -> None:
        filled = "\u2588" * round(20 * (fraction or 0))
        self.write(f"{phase} |{filled:20}| {detail}")

    def write(self, text: str) -> None:
        self._handle.update({"text/plain": text}, raw=True)


@contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Bar]:
    console = Console(stderr=True)
    if wanted and console.is_jupyter:
        notebook = _NotebookBar()
        try:
            yield notebook
        finally:
            notebook.write("")
    elif wanted and console.is_terminal:
        terminal = _TerminalBar(console)
        with terminal.display:
            yield terminal
    else:
        yield Bar()
