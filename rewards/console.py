"""Messages and progress bars. Both go to stderr, and neither treats text from tasks or models as markup."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping

from tqdm import tqdm

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text).encode(errors="backslashreplace").decode()


def say(text: str) -> None:
    tqdm.write(printable(text), file=sys.stderr)


def say_each(heading: str, reasons: Mapping[str, str], most: int = 20) -> None:
    """Name tasks with their reasons under a heading; nothing if there are none."""
    if reasons:
        lines = [f"  {name}: {reason}" for name, reason in reasons.items()]
        say("\n".join([heading, *lines[:most], *([f"  and {len(lines) - most} more"] if lines[most:] else [])]))


@contextlib.contextmanager
def progress(label: str, total: int | None, *, show: bool = True) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each item. In a log file, the bar is redrawn rarely."""
    interval = 0.2 if sys.stderr.isatty() else 30
    with tqdm(desc=label, total=total, disable=not show, leave=False, mininterval=interval, maxinterval=60) as bar:

        def advance() -> None:
            bar.update()

        yield advance
