"""One run as the host sees it: sends the job, and builds the outcome from the results and the worker's report."""

import contextlib
import json
import secrets
import select
import signal
import socket
from collections.abc import Callable
from dataclasses import fields
from typing import Any, Self

from ..common.errors import SandboxError
from .job import MAX_OUTPUT, Failure, Job, Limits, Outcome, Output
from .outputs import check_output

_MAX_LINE = 20 * MAX_OUTPUT  # three streams, each escaped as JSON
_SILENCE_SECONDS = 60  # past the longest that the worker lets a run last
_GUEST_REASONS = {"wrong_answer", "error", "syntax_error", "missing_library", "memory", "disk", "processes", "output",
                  "exited", "tampering"}  # fmt: skip


class Exchange:
    def __init__(self, job: Job, limits: Limits) -> None:
        self._job, self._limits = job, limits
        self._token = secrets.token_hex(
            16
        ).encode()  # lines without it were written by the code under test
        self._channel, self._their_channel = socket.socketpair()
        self._status, self._their_status = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._cases = {case.name: case for case in job.suite.cases}
        self._outcome = Outcome(planned=list(job.suite.names))
        self._buffer = bytearray()
        self._ready = self._done = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for handle in (self._channel, self._their_channel, self._status, self._their_status):
            handle.close()

    def hand_over(self, control: socket.socket, request: dict[str, Any]) -> None:
        with self._their_channel as channel, self._their_status as status:
            socket.send_fds(
                control, [json.dumps(request).encode()], [channel.fileno(), status.fileno()]
            )
        payload = _for_guest(self._job) | {"token": self._token.decode()}
        self._channel.settimeout(_SILENCE_SECONDS)
        with contextlib.suppress(ConnectionError):  # the worker's report says why
            self._channel.sendall(json.dumps(payload).encode() + b"\n")
            self._channel.shutdown(socket.SHUT_WR)
        self._channel.setblocking(False)

    def follow(self, on_sleep: Callable[[bool], None]) -> Outcome:
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        poller.register(self._status, select.POLLIN)
        while ready := dict(poller.poll(1000 * (6 * self._job.timeout + _SILENCE_SECONDS))):
            if (
                self._channel.fileno() in ready
            ):  # always drained first, so that no result is lost at the end
                if not self._receive():
                    poller.unregister(self._channel)
                continue
            report = json.loads(self._status.recv(4096) or "null")
            if report is None:
                raise SandboxError("the worker died.")
            if report["event"] == "ended":
                return self._conclude(report)
            on_sleep(report["event"] == "asleep")
        raise SandboxError("the worker stopped answering.")

    def _receive(self) -> bool:
        try:
            data = self._channel.recv(1 << 18)
        except ConnectionError:
            return False
        self._buffer += data
        if b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                if line.startswith(self._token):
                    with contextlib.suppress(ValueError, KeyError, TypeError):
                        self._record(json.loads(line[len(self._token) :]))
        elif len(self._buffer) > _MAX_LINE or not self._token.startswith(
            self._buffer[: len(self._token)]
        ):
            self._buffer = bytearray(b"-")
        return bool(data)

    def _record(self, event: dict[str, Any]) -> None:
        outcome = self._outcome
        match event["event"]:
            case "ready":
                self._ready = True
            case "done":
                self._done = True
            case "handles":
                outcome.handles = tuple(map(str, event["names"]))
            case "plan":
                outcome.planned = list(dict.fromkeys([*map(str, event["names"]), *outcome.planned]))
            case "test" if not self._cases:
                outcome.tests.setdefault(
                    event["name"], None if event["passed"] else _failure(event)
                )
            case "abort":
                outcome.failure = outcome.failure or _failure(event)
            case "file" if event["name"] in self._job.fetch:
                outcome.files[event["name"]] = event["content"]
            case "output":
                output = Output(
                    event["exit_code"], event["stdout"], event["stderr"], event["notes"]
                )
                failure = check_output(self._job.suite, self._cases[event["name"]], output)
                outcome.tests.setdefault(event["name"], failure and _failure(vars(failure)))
                outcome.outputs = {
                    event["name"]: output
                }  # only the last: many cases could fill the memory

    def _conclude(self, report: dict[str, Any]) -> Outcome:
        outcome, cause, code, limits = (
            self._outcome,
            report["cause"],
            report["exit_code"],
            self._limits,
        )
        if not self._ready and not cause:
            raise SandboxError("a run could not be set up.")
        outcome.seconds, outcome.charged_seconds = report["seconds"], report["charged"]
        outcome.disturbed = not self._done and (
            cause == "starved" or (not cause and code == -signal.SIGKILL)
        )
        if not self._done:
            late = Failure("timeout", f"It ran past the time limit of {self._job.timeout:.3g} s.")
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            outcome.failure = {
                "timeout": late,
                "starved": late,
                "memory": Failure("memory", f"It used more than {limits.memory_mb} MiB of memory."),
                "processes": Failure(
                    "processes", f"It started {limits.processes} processes or threads, the limit."
                ),
                "disk": Failure("disk", f"It wrote more than {limits.disk_mb} MiB."),
            }.get(
                cause, Failure("exited", f"The process ended with {how} before the tests finished.")
            )
        return outcome


def _for_guest(job: Job) -> dict[str, Any]:
    """Every field of the job and of its suite by name, but for those that judge a program."""
    payload = {
        item.name: getattr(owner, item.name)
        for owner in (job.suite, job)
        for item in fields(owner)
        if item.name not in ("suite", "cases", "checker")
    }
    return payload | {
        "names": job.suite.names,
        "exact": job.suite.selected is not None,
        "max_output": MAX_OUTPUT,
        "inputs": [case.input for case in job.suite.cases],
    }


def _failure(fields: dict[str, Any]) -> Failure:
    reason = fields["reason"] if fields["reason"] in _GUEST_REASONS else "error"
    message = str(fields["message"])[:6000].encode(errors="replace").decode()
    return Failure(reason, message, str(fields["module"])[:200])
