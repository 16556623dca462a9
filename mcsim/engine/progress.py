"""Progress and notices go to standard error: as a bar in a terminal or a notebook, and as plain lines elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_LINE_EVERY = 10  # Seconds


class Reporter:
    """A reporter shows a run's progress and its notices."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None

    def notice(self, text: str) -> None:
        self._console.print(text)

    def idle(self) -> None:
        """Hear, several times a second, that the run is only waiting for a check of users' code."""

    @contextmanager
    def running(self, trials: int) -> Iterator[None]:
        """Show the progress of that many trials."""
        self._trials, self._share = trials, 0.0
        self._began = self._last_line = time.perf_counter()
        live = self._console.is_terminal or self._console.is_jupyter
        columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
        bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        with bar if live else nullcontext():
            self._bar, self._task = bar if live else None, bar.add_task("", total=1)
            if not live:
                self.notice(f"Running {trials:,} trials")
            yield
        seconds, done = time.perf_counter() - self._began, round(self._share * trials)
        self.notice(f"Ran {done:,} trials in {seconds:.2f} s ({_rate(done / seconds)} a second)")

    def update(self, share: float) -> None:
        self._share, now = share, time.perf_counter()
        if self._bar is None and now < self._last_line + _LINE_EVERY:
            return
        seconds, done = now - self._began, round(share * self._trials)
        left = timedelta(seconds=round(seconds * (1 - share) / share)) if share else "?"
        text = f"{done:,}/{self._trials:,} trials, {_rate(done / seconds)}/s, {left} left"
        if self._bar:
            self._bar.update(self._task, completed=share, description=text)
        else:
            self._last_line = now
            self.notice(f"{share:4.0%} {text}")


def _rate(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
