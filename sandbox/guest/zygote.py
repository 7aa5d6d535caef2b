"""The warm worker: imports libraries once, then forks a confined process for each run and watches it.

A request brings two sockets. The job and its results cross the first, which only the forked process reads, so the
worker never holds anyone's code. The second carries the worker's own reports; closing it cancels the run.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from typing import Any, NoReturn

from . import harness, kernel, landlock, namespaces, warmup, watch

_TICK = 0.03
_CHANNEL = 3


@dataclass
class _Run:
    pid: int
    init: int | None
    status: socket.socket
    meter: watch.Meter
    asleep: bool = False
    cause: str | None = None
    ending: dict[str, Any] | None = None  # set once the main process is gone

    def report(self, **message: Any) -> None:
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
        if self.init == 0:
            return False
        try:
            os.kill(self.init or -self.pid, signal.SIGKILL)
        except ProcessLookupError:
            return False
        return True


class _Zygote:
    def __init__(self, control: socket.socket, setup: dict[str, Any]) -> None:
        self._control, self._setup = control, setup
        self._jailed = setup["level"] == "namespaces"
        self._runs: list[_Run] = []
        self.landlock_abi = 0
        if setup["level"] == "landlock":
            self.landlock_abi = min(landlock.abi(), setup["max_landlock_abi"])
            self._readable = list(landlock.read_rules(setup["visible"], setup["hidden"]))

    def serve(self) -> None:
        wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        inspected = time.monotonic()
        try:
            while True:
                watched = [
                    self._control,
                    wakeup,
                    *(run.status for run in self._runs if not run.cause),
                ]
                ready = select.select(watched, [], [], _TICK if self._runs else None)[0]
                if wakeup in ready:
                    os.read(wakeup, 4096)
                for run in self._runs:
                    if run.status in ready:
                        run.obey_host()
                self._reap()
                if self._runs and time.monotonic() > inspected + _TICK:
                    self._inspect()
                    inspected = time.monotonic()
                if self._control in ready and not self._accept():
                    return
        finally:
            for run in self._runs:
                run.kill()
            with contextlib.suppress(ChildProcessError):
                while self._runs:
                    os.wait()

    def _accept(self) -> bool:
        message, descriptors, _, _ = socket.recv_fds(self._control, 1 << 16, 2)
        if not message:
            return False
        request = json.loads(message)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        channel, status = descriptors
        meter = watch.Meter(request["limits"], request["timeout"], request["scratch"])
        pid, init = namespaces.fork() if self._jailed else (os.fork(), None)
        if pid == 0:
            self._become_run(channel, request)
        if not self._jailed:
            with contextlib.suppress(OSError):  # the child does it too; whoever is first
                os.setpgid(pid, pid)
        os.close(channel)
        self._runs.append(_Run(pid, init, socket.socket(fileno=status), meter))
        return True

    def _become_run(self, channel: int, request: dict[str, Any]) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._control, *(run.status for run in self._runs)):
                inherited.detach()
            os.dup2(channel, _CHANNEL, inheritable=False)
            os.closerange(_CHANNEL + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            os.setpgid(0, 0)
            self._confine(request["limits"], request["scratch"] or "/tmp")
            os.dup2(0, 2)  # the worker's log is out of reach from here on
            harness.run(_CHANNEL)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _confine(self, limits: dict[str, int], scratch: str) -> None:
        setup = self._setup
        with contextlib.suppress(OSError):
            kernel.write("/proc/self/oom_score_adj", "1000")
        inherited = int(kernel.read("/proc/self/statm").split()[5]) * resource.getpagesize()
        if self._jailed:
            namespaces.confine(limits, setup["visible"], setup["as_root"])
        elif self.landlock_abi:
            landlock.confine(limits, self._readable, scratch, setup["as_root"], self.landlock_abi)
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        kernel.set_limit(resource.RLIMIT_DATA, inherited + (limits["memory_mb"] << 20))
        kernel.set_limit(resource.RLIMIT_FSIZE, limits["disk_mb"] << 20)
        kernel.set_limit(resource.RLIMIT_NOFILE, 1024)
        kernel.set_limit(resource.RLIMIT_CORE, 0)
        folder = os.path.join(scratch, "run")
        os.mkdir(folder)
        os.chdir(folder)
        os.environ.update(HOME=scratch, TMPDIR=scratch)
        tempfile.tempdir = None

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                for run in self._runs:
                    if child[0] == run.pid:
                        code, meter = os.waitstatus_to_exitcode(child[1]), run.meter
                        run.ending = {
                            "exit_code": code,
                            "seconds": meter.seconds,
                            "charged": meter.charged_seconds,
                        }
                    elif child[0] == run.init:
                        run.init = 0
        for run in list(self._runs):
            if run.ending and not run.kill():
                run.report(event="ended", cause=run.cause, **run.ending)
                run.status.close()
                self._runs.remove(run)

    def _inspect(self) -> None:
        processes = watch.census(None if self._jailed else {run.pid for run in self._runs})
        for run in self._runs:
            if run.cause or run.ending:
                continue
            if run.init:
                tree = [
                    process
                    for process in watch.descendants(processes, {run.pid, run.init})
                    if process.pid != run.init
                ]
            else:
                tree = [process for process in processes if process.group == run.pid]
            run.cause = run.meter.exceeded(tree)
            if run.cause:
                run.kill()
            elif run.meter.asleep != run.asleep:
                run.asleep = run.meter.asleep
                run.report(event="asleep" if run.asleep else "awake")


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    setup = json.loads(control.recv(1 << 20))
    sys.argv[:] = ["solution.py"]
    os.umask(0o022)
    try:
        zygote = _Zygote(control, setup)
        for name in setup["preload"]:
            with contextlib.suppress(
                Exception, SystemExit
            ):  # the run that needs it meets the error, and reports it
                importlib.import_module(name)
        warmup.warm_up()
        gc.collect()
        gc.freeze()  # or the first collection in each fork would copy every page
        gc.set_threshold(
            20_000
        )  # plotting makes objects so fast that collecting them takes a tenth of its time
        threads = len(os.listdir("/proc/self/task"))
        control.send(json.dumps({"threads": threads, "landlock_abi": zygote.landlock_abi}).encode())
        zygote.serve()
    finally:
        if setup["home"]:
            shutil.rmtree(setup["home"], ignore_errors=True)
        sys.stderr.flush()
    os._exit(0)
