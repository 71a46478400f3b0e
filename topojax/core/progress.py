"""Progress bars for long loops. The library is silent unless a caller asks for them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from rich.console import Console, RenderableType
from rich.progress import Progress, TaskID, TimeElapsedColumn
from rich.spinner import Spinner

T = TypeVar("T")

MAX_FINISHED_BARS = 12
LOG_EVERY_S = 60.0

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)
_stage: ContextVar[str] = ContextVar("stage", default="")


class _Bars(Progress):
    """Also shows signs of life between loops, as during a compilation, and in a cluster's log."""

    _spinner: Spinner | None = None

    def start(self) -> None:
        self._spinner, self._logged_s = Spinner("line", "working"), self.get_time()
        super().start()

    def stop(self) -> None:
        self._spinner = None
        super().stop()

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        if self._spinner and self.finished:
            yield self._spinner

    def add_task(self, *arguments: Any, **options: Any) -> TaskID:
        # More than a screen holds would hide the one that is running.
        for task in [task for task in self.tasks if task.finished][:-MAX_FINISHED_BARS]:
            self.remove_task(task.id)
        return super().add_task(*arguments, **options)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        if not self.console.is_interactive and self.get_time() - self._logged_s >= LOG_EVERY_S:
            self._logged_s = self.get_time()
            for task in self.tasks:
                if task.id == task_id:
                    self.console.out(f"{task.description}: {task.percentage:.0f}%", highlight=False)


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show a bar on standard error for each long loop inside the block."""
    bars = _Bars(*Progress.get_default_columns(), TimeElapsedColumn(), console=Console(stderr=True))
    token = _bars.set(bars)
    try:
        with bars:
            yield
    finally:
        _bars.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Say what the loops inside the block are for."""
    token = _stage.set(f"{name}: ")
    try:
        yield
    finally:
        _stage.reset(token)


@contextmanager
def quiet() -> Iterator[None]:
    """No bars for the loops inside the block: an outer loop's bar stands for them."""
    token = _bars.set(None)
    try:
        yield
    finally:
        _bars.reset(token)


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Iterate, and advance a bar if bars are shown."""
    bars = _bars.get()
    if bars is None or total < 2:
        yield from items
    else:
        yield from bars.track(items, total, description=(_stage.get() + description))


@contextmanager
def counter(description: str, total: int) -> Iterator[Callable[[], None]]:
    """A function that advances a bar if bars are shown. Any thread may call it."""
    if (bars := _bars.get()) is None:
        yield lambda: None
    else:
        bar = bars.add_task(_stage.get() + description, total=total)
        yield lambda: bars.advance(bar)
