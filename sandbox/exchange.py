"""One run as the host sees it: sends the job, and builds the report from what comes back.

Results cross one socket, which the run holds. The worker's own reports cross another, which the
run never sees. All that the run sends is untrusted, and only a bounded amount of it is kept.
"""

import base64
import contextlib
import json
import secrets
import select
import signal
import socket
import struct
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

from ..common.errors import SandboxError
from .job import MAX_OUTPUT, Failure, Job, Limits, Output, RunReport

MAX_FETCHED = 32 << 20  # bytes of all the files that a program's run brings back
_MAX_REPORTED = 16 << 20  # bytes of results from one suite, before their messages are cut short
_MAX_LIBERTIES = 1000
_SILENCE_SECONDS = 60  # past the longest that the worker lets a run last
_LOOK_MILLISECONDS = 100  # between two looks at whether the run was cancelled
_BETWEEN_CASES = 30.0  # seconds for the host to judge one case and send the next
_HEADER = struct.Struct("!QQ")  # see guest/programs.py
_GUEST_REASONS = {
    "wrong_answer", "error", "syntax_error", "missing_library", "memory", "disk", "processes",
    "output", "exited", "tampering",
}  # fmt: skip


class Exchange:
    """The host's end of one run. Closing it cancels the run."""

    def __init__(self, job: Job, limits: Limits, is_cancelled: Callable[[], bool]) -> None:
        self._job, self._limits, self._is_cancelled = job, limits, is_cancelled
        self._takes_cases = job.suite.judged_on_host  # else the run reports on its tests
        # Lines without this token were written by the code under test.
        self._token = secrets.token_hex(16).encode()
        self._channel, self._their_channel = socket.socketpair()
        self._status, self._their_status = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._poller = select.poll()
        self._poller.register(self._channel, select.POLLIN)
        self._poller.register(self._status, select.POLLIN)
        self._silence = 6 * max(job.timeout, _BETWEEN_CASES * self._takes_cases) + _SILENCE_SECONDS
        self._report = RunReport(planned=list(job.suite.names))
        self._buffer = bytearray()
        self._max_line = 2 * MAX_OUTPUT
        self._reported = 0
        self._ready = self._done = self._hung_up = False
        self._output: Output | None = None
        self._unconfirmed_limits = 0
        self._ending: dict[str, Any] | None = None

    def close(self) -> None:
        """Close the sockets."""
        for handle in (self._channel, self._their_channel, self._status, self._their_status):
            handle.close()

    @property
    def latest_limit_held(self) -> bool:
        """Whether the run ended under the time limit that it was given last, not an older one."""
        return self._ready and not self._unconfirmed_limits

    def hand_over(self, control: socket.socket, request: dict[str, Any]) -> None:
        """Ask a worker for a run, and send that run its job."""
        with self._their_channel as channel, self._their_status as status:
            descriptors = [channel.fileno(), status.fileno()]
            socket.send_fds(control, [json.dumps(request).encode()], descriptors)
        payload = _for_guest(self._job) | {"token": self._token.decode()}
        self._channel.settimeout(self._silence)
        self._send(json.dumps(payload).encode() + b"\n")
        if not self._takes_cases:
            self._stop_sending()

    def run_case(
        self,
        given: str,
        *,
        max_output: int,
        seconds: float,
        ceiling: float,
        on_sleep: Callable[[bool], None],
    ) -> Output | None:
        """Give a program one input. None if the run ends first; `follow` then says why.

        The case has `seconds`, but the run ends once it has been charged `ceiling` seconds in all.
        """
        self._wait(lambda: self._ready, on_sleep)
        self._max_line = 5 * max_output  # three streams, as base64
        data = given.encode(errors="replace")
        self._send(_HEADER.pack(len(data), max_output))
        self._send(data)
        del data
        self._allow(seconds, ceiling)
        self._wait(lambda: self._output is not None, on_sleep)
        output, self._output = self._output, None
        if output is not None:
            self._allow(_BETWEEN_CASES, ceiling)
        return output

    def take_printed(self) -> str:
        """What a program has printed since this was last asked, for `show_output`."""
        return self._report.printed.pop("", "")

    def follow(self, on_sleep: Callable[[bool], None]) -> RunReport:
        """Wait for the run to end. `on_sleep` is told when it stops and starts computing."""
        self._stop_sending()
        self._wait(lambda: False, on_sleep)
        assert self._ending is not None
        return self._conclude(self._ending)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the worker's report says why
            self._channel.sendall(data)

    def _stop_sending(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def _allow(self, seconds: float, ceiling: float) -> None:
        self._unconfirmed_limits += 1
        with contextlib.suppress(ConnectionError):
            self._status.send(json.dumps({"seconds": seconds, "ceiling": ceiling}).encode())

    def _wait(self, until: Callable[[], bool], on_sleep: Callable[[bool], None]) -> None:
        """Take in results and reports until the condition holds or the run has ended."""
        while self._ending is None and not until():
            ready = self._readable()
            if self._status.fileno() in ready:  # first, because the worker must never wait for us
                self._take_report(on_sleep)
            else:
                self._receive()

    def _readable(self) -> dict[int, int]:
        """Wait until a socket has something to read, or the run is cancelled."""
        deadline = time.monotonic() + self._silence
        while not self._is_cancelled():
            if ready := self._poller.poll(_LOOK_MILLISECONDS):
                return dict(ready)
            if time.monotonic() > deadline:
                raise SandboxError("the worker stopped answering.")
        raise CancelledError

    def _take_report(self, on_sleep: Callable[[bool], None]) -> None:
        try:
            message = json.loads(self._status.recv(4096) or "null")
        except ConnectionResetError:  # a limit of ours went unread; the reports are still there
            return
        if message is None:
            raise SandboxError("the worker died.")
        if message["event"] == "allowed":
            self._unconfirmed_limits -= 1
        elif message["event"] == "ended":
            self._ending = message
            self._poller.unregister(self._status)
            while not self._hung_up and self._poller.poll(0):  # so that no result is lost
                self._receive()
        else:
            on_sleep(message["event"] == "asleep")

    def _receive(self) -> None:
        try:
            data = self._channel.recv(1 << 18)
        except ConnectionError:
            data = b""
        if not data:
            self._hung_up = True
            self._poller.unregister(self._channel)
        self._buffer += data
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                if line.startswith(self._token):
                    self._take_line(line)
        elif len(self._buffer) > self._max_line or not self._may_be_ours(self._buffer):
            self._buffer = bytearray(b"-")  # the rest of this line is dropped as it comes

    def _may_be_ours(self, start: bytearray) -> bool:
        return self._token.startswith(start[: len(self._token)])

    def _take_line(self, line: bytearray) -> None:
        self._reported += 0 if self._takes_cases else len(line)
        if self._reported <= 8 * _MAX_REPORTED:  # past that, the tests count as not run
            with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
                self._record(json.loads(line[len(self._token) :]))

    def _record(self, event: dict[str, Any]) -> None:
        report = self._report
        match event["event"]:
            case "ready":
                self._ready = True
            case "done":
                self._done = True
            case "handles":
                report.handles = tuple(map(_printable, event["names"]))
            case "liberty" if len(report.liberties) < _MAX_LIBERTIES:
                report.liberties += (_printable(event["name"], 200),)
            case "plan":
                names = map(_printable, event["names"])
                report.planned = list(dict.fromkeys([*names, *report.planned]))
            case "test" if not self._takes_cases:
                brief = self._reported > _MAX_REPORTED
                failure = None if event["passed"] else _failure(event, brief)
                if (name := _printable(event["name"])) not in report.tests:
                    report.end_test(name, failure)
            case "printed" if self._job.show_output and event["name"] is not None:
                report.add_printed(_printable(event["name"]), _printable(event["text"]))
            case "abort":
                report.failure = report.failure or _failure(event)
            case "file" if event["name"] in self._job.fetch:
                report.files[event["name"]] = event["content"]
            case "output" if self._takes_cases:
                streams = (base64.b64decode(event[name]) for name in ("stdout", "stderr", "notes"))
                texts = [stream.decode(errors="replace") for stream in streams]
                self._output = Output(int(event["exit_code"]), *texts)

    def _conclude(self, ending: dict[str, Any]) -> RunReport:
        report, cause, exit_code = self._report, ending["cause"], ending["exit_code"]
        if not self._ready and not cause:
            raise SandboxError("a run could not be set up.")
        report.seconds, report.charged_seconds = ending["seconds"], ending["charged"]
        if not self._done:
            killed_from_outside = not cause and exit_code == -signal.SIGKILL
            report.disturbed = cause == "starved" or killed_from_outside
            report.failure = self._early_end(cause, exit_code)
        return report

    def _early_end(self, cause: str | None, exit_code: int) -> Failure:
        limits = self._limits
        match cause:
            case "timeout" | "starved":
                limit = self._job.timeout
                return Failure("timeout", f"It ran past the time limit of {limit:.3g} s.")
            case "memory":
                return Failure(cause, f"It used more than {limits.memory_mb} MiB of memory.")
            case "processes":
                count = limits.processes
                return Failure(cause, f"It started {count} processes or threads, the limit.")
            case "disk":
                return Failure(cause, f"It wrote more than {limits.disk_mb} MiB.")
        how = f"signal {-exit_code}" if exit_code < 0 else f"exit code {exit_code}"
        return Failure("exited", f"The process ended with {how} before the tests finished.")


def bounded(failure: Failure, brief: bool = False) -> Failure:
    """A failure that a run had a hand in, with a known reason and a short, printable message."""
    reason = failure.reason if failure.reason in _GUEST_REASONS else "error"
    message = _printable(failure.message, 100 if brief else 6000)
    return Failure(reason, message, _printable(failure.module, 200))


def _failure(event: dict[str, Any], brief: bool = False) -> Failure:
    return bounded(Failure(event["reason"], event["message"], event["module"]), brief)


def _printable(value: object, limit: int | None = None) -> str:
    """Text without lone surrogates, which cannot be stored or sent as UTF-8."""
    return str(value)[:limit].encode(errors="replace").decode()


def _for_guest(job: Job) -> dict[str, Any]:
    """Every field of the job by name, and what its suite tells a run."""
    payload = {name: value for name, value in vars(job).items() if name != "suite"}
    return payload | job.suite.for_guest() | {"max_output": MAX_OUTPUT, "max_fetched": MAX_FETCHED}
