"""Messages and progress bars. Both go to stderr, and neither treats any text as markup.

Library code logs through `logging`. Commands call `use_console`, which shows that log and turns
the bars on.
"""

import contextlib
import io
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping

from tqdm import tqdm

_LOGGER = logging.getLogger("murphy")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_LOG_SECONDS = 30  # before a bar first shows in a log file, and between its lines


class _WholeLines(io.StringIO):
    """Stands for stderr where that is a file. Each state of a bar is a line, and none is erased."""

    def write(self, text: str) -> int:
        if text.strip():
            say(text.strip())
        return len(text)


class _ConsoleHandler(logging.Handler):
    """Writes each record above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record))


@contextlib.contextmanager
def use_console() -> Iterator[None]:
    """Show murphy's log and its progress bars on stderr, as the commands do."""
    handler, level, propagates = _ConsoleHandler(), _LOGGER.level, _LOGGER.propagate
    if not _console_in_use():
        _LOGGER.addHandler(handler)
    _LOGGER.setLevel(logging.INFO)
    # A library may have given the root logger a handler, which would repeat each line.
    _LOGGER.propagate = False
    try:
        yield
    finally:
        _LOGGER.removeHandler(handler)
        _LOGGER.setLevel(level)
        _LOGGER.propagate = propagates


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that they show instead of acting."""
    escaped = _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)
    return escaped.encode(errors="backslashreplace").decode()


def listing(heading: str, reasons: Mapping[str, str], most: int = 20) -> str:
    """A heading, and under it up to `most` names with their reasons."""
    lines = [f"  {name}: {reason}" for name, reason in reasons.items()]
    if len(lines) > most:
        lines[most:] = [f"  and {len(lines) - most} more"]
    return printable("\n".join([heading, *lines]))


def say(text: str) -> None:
    """Print a message to stderr. It is for commands; library code logs."""
    tqdm.write(printable(text), file=sys.stderr)


def say_each(heading: str, reasons: Mapping[str, str], most: int = 20) -> None:
    """Print a `listing`, unless it would be empty."""
    if reasons:
        say(listing(heading, reasons, most))


@contextlib.contextmanager
def progress(label: str, total: int | None, *, show: bool = True) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each item. The bar shows only within `use_console`."""
    is_terminal = sys.stderr.isatty()
    with tqdm(
        desc=label,
        total=total,
        disable=not (show and _console_in_use()),
        leave=False,
        file=sys.stderr if is_terminal else _WholeLines(),
        delay=0 if is_terminal else _LOG_SECONDS,
        mininterval=0.2 if is_terminal else _LOG_SECONDS,
        maxinterval=60,
    ) as bar:

        def advance() -> None:
            bar.update()

        yield advance


def _console_in_use() -> bool:
    return any(isinstance(handler, _ConsoleHandler) for handler in _LOGGER.handlers)
