"""A pool of daemon threads. Python waits for a ThreadPoolExecutor's at exit, even after Ctrl-C."""

import threading
from collections import deque
from collections.abc import Callable


class DaemonPool:
    """Makes calls in order, on at most `size` threads, which end when nothing is left to do."""

    def __init__(self, size: int, name: str) -> None:
        self._spare, self._name = size, name
        self._calls: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()

    def submit(self, call: Callable[[], None]) -> None:
        """Queue a call, which must not raise."""
        with self._lock:
            self._calls.append(call)
            if not self._spare:
                return
            self._spare -= 1
        threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    self._spare += 1
                    return
                call = self._calls.popleft()
            call()
