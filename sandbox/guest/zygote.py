"""The warm worker: imports libraries once, then forks, confines and watches each run.

A request brings two sockets. The job and its results cross the first, which only a forked process
reads, so the worker never holds anyone's code. The second carries the worker's own reports;
closing it cancels the run.

A sealed run is two forks, the judge and the answer. They are confined apart, as two runs would be,
and have only a socket pair in common, and under `show_output` a pipe.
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
from typing import Any, Literal, NoReturn

from . import harness, kernel, landlock, namespaces, printing, warmup, watch
from .runs import Child, Run

_TICK = 0.03  # seconds between two looks at the runs
_CHANNEL, _LINK = 3, 4  # where a confined process finds the host, and its sealed peer
_PIPE = 5  # where a judge finds what its answer prints
_Role = Literal["shared", "judge", "answer"]


class _Zygote:
    """Serves the host's requests until the host hangs up."""

    def __init__(self, control: socket.socket, setup: dict[str, Any]) -> None:
        self._control, self._setup = control, setup
        self._jailed = setup["level"] == "namespaces"
        self._runs: list[Run] = []
        self.landlock_abi = 0
        self.threads = 0  # counted once the libraries are loaded
        if setup["level"] == "landlock":
            self.landlock_abi = min(landlock.abi(), setup["max_landlock_abi"])
            self._readable = list(landlock.read_rules(setup["visible"], setup["hidden"]))

    def serve(self) -> None:
        """Start runs as they are asked for, and watch them. None outlives this call."""
        wakeup, alarm = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
        inspected = time.monotonic()
        try:
            while True:
                statuses = [run.status for run in self._runs if not run.cause]
                watched = [self._control, wakeup, *statuses]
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
        """Start the run that the host asks for. False once the host has hung up."""
        message, descriptors, _, _ = socket.recv_fds(self._control, 1 << 16, 2)
        if not message:
            return False
        request = json.loads(message)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        channel, status = descriptors
        meter = watch.Meter(request["limits"], request["timeout"], request["scratch"])
        if request["sealed"]:
            judges_end, answers_end = (end.detach() for end in socket.socketpair())
            # Where the judge has its line to the host, the answer has at most a pipe to print to.
            for_judge = [channel, judges_end]
            if request["show_output"]:
                reader, outlet = printing.new_pipe()
                for_judge.append(reader)
            else:
                outlet = os.open(os.devnull, os.O_RDWR)
            answer = self._fork("answer", request, [outlet, answers_end])
            main = self._fork("judge", request, for_judge)
        else:
            main, answer = self._fork("shared", request, [channel]), None
        self._runs.append(Run(main, answer, socket.socket(fileno=status), meter))
        return True

    def _fork(self, role: _Role, request: dict[str, Any], descriptors: list[int]) -> Child:
        """Start a confined process, and give these descriptors away to it."""
        # Suites that stay shared use the libraries that may count on their after-fork hooks.
        fork = kernel.bare_fork if role != "shared" and self.threads == 1 else os.fork
        pid, init = namespaces.fork(fork, role == "judge") if self._jailed else (fork(), None)
        if pid == 0:
            self._become(role, request, descriptors)
        if not self._jailed:
            with contextlib.suppress(OSError):  # the child does it too; whoever is first
                os.setpgid(pid, pid)
        for descriptor in descriptors:
            os.close(descriptor)
        return Child(pid, init)

    def _become(self, role: _Role, request: dict[str, Any], descriptors: list[int]) -> NoReturn:
        """In the fork: drop all that is the worker's, confine, and run."""
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (self._control, *(run.status for run in self._runs)):
                inherited.detach()
            kernel.keep_descriptors(descriptors, first=_CHANNEL)
            os.setpgid(0, 0)
            self._confine(role, request["limits"], _scratch_of(role, request["scratch"]))
            os.dup2(0, 2)  # the worker's log is out of reach from here on
            if role == "answer":
                harness.run_answer(_LINK, pipe=_CHANNEL)
            harness.run(_CHANNEL, _LINK if role == "judge" else None, _PIPE)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _confine(self, role: _Role, limits: dict[str, int], scratch: str) -> None:
        setup = self._setup
        with contextlib.suppress(OSError):
            kernel.write("/proc/self/oom_score_adj", "1000")
        inherited = int(kernel.read("/proc/self/statm").split()[5]) * resource.getpagesize()
        if self._jailed:
            namespaces.confine(limits, setup["visible"], setup["as_root"], lean=role == "judge")
        elif self.landlock_abi:
            landlock.confine(limits, self._readable, scratch, setup["as_root"], self.landlock_abi)
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
        kernel.set_limit(resource.RLIMIT_DATA, inherited + (limits["memory_mb"] << 20))
        kernel.set_limit(resource.RLIMIT_FSIZE, limits["disk_mb"] << 20)
        kernel.set_limit(resource.RLIMIT_NOFILE, 1024)
        kernel.set_limit(resource.RLIMIT_CORE, 0)
        folder = f"{scratch}/run"
        os.mkdir(folder)
        os.chdir(folder)
        os.environ["HOME"] = os.environ["TMPDIR"] = scratch
        tempfile.tempdir = None

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                for run in self._runs:
                    run.note_exit(pid, os.waitstatus_to_exitcode(status))
        for run in list(self._runs):
            if run.ending and not run.kill():
                run.report(event="ended", cause=run.cause, **run.ending)
                run.status.close()
                self._runs.remove(run)

    def _inspect(self) -> None:
        groups = {child.pid for run in self._runs for child in run.children}
        processes = watch.census(None if self._jailed else groups)
        for run in self._runs:
            if not run.cause and not run.ending:
                run.enforce_limits(processes)


def _scratch_of(role: _Role, scratch: str | None) -> str:
    """The one folder that a process may write to. In namespaces, that is its own /tmp."""
    if scratch is None:
        return "/tmp"
    if role == "shared":
        return scratch
    os.chmod(scratch, 0o711)
    os.mkdir(folder := f"{scratch}/{role}", 0o700)
    return folder


def main() -> None:
    """The worker's entry. Its one argument is the descriptor of the host's control socket."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    setup = json.loads(control.recv(1 << 20))
    sys.argv[:] = ["solution.py"]
    os.umask(0o022)
    try:
        zygote = _Zygote(control, setup)
        # A library that needs a hidden package is left for the run, which has its own copy.
        sys.modules.update(dict.fromkeys(setup["withheld"]))  # pyright: ignore
        for name in setup["preload"]:
            # The run that needs a broken library meets the error, and reports it.
            with contextlib.suppress(Exception, SystemExit):
                importlib.import_module(name)
        warmup.warm_up()
        gc.collect()
        gc.freeze()  # or the first collection in each fork would copy every page
        # Plotting makes objects so fast that collecting them takes a tenth of its time.
        gc.set_threshold(20_000)
        zygote.threads = threads = len(os.listdir("/proc/self/task"))
        control.send(json.dumps({"threads": threads, "landlock_abi": zygote.landlock_abi}).encode())
        zygote.serve()
    finally:
        if setup["home"]:
            shutil.rmtree(setup["home"], ignore_errors=True)
        sys.stderr.flush()
    os._exit(0)
