"""Progress bars for long loops. The library is silent unless a caller asks for them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

T = TypeVar("T")

_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)
_stage: ContextVar[str] = ContextVar("stage", default="")


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show a bar on standard error for each long loop inside the block."""
    bars = Progress(
        *Progress.get_default_columns(), TimeElapsedColumn(), console=Console(stderr=True)
    )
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
