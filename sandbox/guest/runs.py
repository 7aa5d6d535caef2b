"""The worker's record of a run: its confined processes, and how they ended."""

import contextlib
import json
import os
import signal
import socket
from dataclasses import dataclass
from typing import Any

from . import watch
from .sealed.link import LOST_PEER


@dataclass
class Child:
    """A confined process, with all that it starts."""

    pid: int
    # The first process of its PID namespace, whose end ends the rest. 0 once that is gone, and
    # None outside namespaces, where the process group stands in.
    init: int | None
    exit_code: int | None = None

    def kill(self) -> bool:
        """Returns whether anything was left to kill."""
        if self.init == 0:
            return False
        try:
            os.kill(self.init or -self.pid, signal.SIGKILL)
        except ProcessLookupError:
            return False
        return True

    def note_exit(self, pid: int, exit_code: int) -> None:
        """Take note of a process that was reaped, if it is this one or its init."""
        if pid == self.pid:
            self.exit_code = exit_code
        if pid == self.init:
            self.init = 0

    def members(self, processes: list[watch.Process]) -> list[watch.Process]:
        """Those of `processes` that count against the run's limits."""
        if self.init is None:
            return [process for process in processes if process.group == self.pid]
        tree = watch.descendants(processes, {self.pid, self.init})
        return [process for process in tree if process.pid == self.pid or process.pid != self.init]


@dataclass
class Run:
    """One job in progress. Its processes share one set of limits."""

    main: Child  # holds the tests, and reports to the host
    answer: Child | None  # in a sealed run, holds the solution
    status: socket.socket
    meter: watch.Meter
    asleep: bool = False
    cause: str | None = None  # why the worker killed it
    ending: dict[str, Any] | None = None  # set once the run is over, but for what it left behind

    @property
    def children(self) -> list[Child]:
        """Its one or two confined processes."""
        return [self.main, self.answer] if self.answer else [self.main]

    def report(self, **message: Any) -> None:
        """Tell the host, unless it has hung up."""
        with contextlib.suppress(OSError):
            self.status.send(json.dumps(message).encode())

    def obey_host(self) -> None:
        """The host gives a program a new time limit for each case, and hangs up to cancel."""
        try:
            message = self.status.recv(4096)
        except OSError:
            message = b""
        if message:
            self.meter.allow(**json.loads(message))
            self.report(event="allowed")
        else:
            self.cause = "cancelled"
            self.kill()

    def kill(self) -> bool:
        """Returns whether anything was left to kill."""
        killed = [child.kill() for child in self.children]
        return any(killed)

    def note_exit(self, pid: int, exit_code: int) -> None:
        """Take note of a process that was reaped, which may end the run."""
        for child in self.children:
            child.note_exit(pid, exit_code)
        run_exit_code = self.main.exit_code
        if self.answer and pid == self.answer.pid:
            self.answer.kill()  # a child of its own could hold the link open, and the judge waiting
        if self.answer and run_exit_code == LOST_PEER:
            run_exit_code = self.answer.exit_code
        if run_exit_code is not None and not self.ending:
            self.ending = {
                "exit_code": run_exit_code,
                "seconds": self.meter.seconds,
                "charged": self.meter.charged_seconds,
            }

    def enforce_limits(self, processes: list[watch.Process]) -> None:
        """Kill the run if it has passed a limit, and tell the host when it sleeps or wakes."""
        tree = [process for child in self.children for process in child.members(processes)]
        self.cause = self.meter.exceeded(tree)
        if self.cause:
            self.kill()
        elif self.meter.asleep != self.asleep:
            self.asleep = self.meter.asleep
            self.report(event="asleep" if self.asleep else "awake")
