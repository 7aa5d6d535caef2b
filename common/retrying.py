"""When to give up on a server. tenacity does the retrying."""

import time

from tenacity import RetryCallState
from tenacity.stop import stop_base


class Patience(stop_base):
    """Stops the retries of one request once it has kept failing for so many seconds.

    An error with a true `is_busy` comes from a server that is alive, and only pushing back. That
    starts the count anew.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._failing_since: float | None = None

    def __call__(self, retry_state: RetryCallState) -> bool:
        """Whether the try that has just failed was the last."""
        if getattr(error_of(retry_state), "is_busy", False):
            self._failing_since = None
            return False
        self._failing_since = self._failing_since or time.monotonic()
        return time.monotonic() - self._failing_since >= self._seconds


def error_of(retry_state: RetryCallState) -> BaseException | None:
    """What the last try raised."""
    return retry_state.outcome.exception() if retry_state.outcome else None
