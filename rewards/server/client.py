"""Scores through one or more reward servers. A dead server is an error, never a reward."""

import contextlib
import json
import logging
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial

from ...common.errors import InputError, SandboxError
from ...sandbox.job import Job
from ...sandbox.suite import ProgramSuite
from ..futures import InterruptibleFuture
from ..scorer import OFFICIAL_TIMEOUT, BaseScorer
from ..verdict import Verdict
from .limits import MAX_BYTES_IN_FLIGHT
from .replicas import Replicas
from .threads import DaemonPool
from .wire import PROTOCOL, ScoreResponse, encode_request

logger = logging.getLogger(__name__)

_QUEUE_SECONDS = 900.0  # that a request may wait on a server before it is sent elsewhere
_HELLO = b'{"submissions":[]}'
_UPGRADE = "Upgrade murphy on the server."


class RemoteScorer(BaseScorer):
    """A scorer whose jobs run on reward servers, with retries and failover.

    It finds the token of a `murphy serve` that this user runs on this machine. For another server,
    give `token`, set MURPHY_TOKEN, or put it in the URL, as in `http://:TOKEN@host:8080`.
    `patience` is how many seconds all servers may fail before that is an error. `concurrency` is
    for each server.
    """

    def __init__(
        self,
        urls: str | Sequence[str],
        token: str | None = None,
        timeout: float = OFFICIAL_TIMEOUT,
        patience: float = 60.0,
        concurrency: int = 64,
        judge: str = "auto",
    ) -> None:
        super().__init__(timeout, judge)
        if concurrency < 1:
            raise InputError(f"concurrency must be at least 1, not {concurrency}")
        urls = [urls] if isinstance(urls, str) else urls
        self._servers = Replicas(urls, token)
        self._patience = patience
        # One thread builds every body, because malloc keeps freed memory for each thread apart.
        self._encoder = DaemonPool(1, "murphy-encoder")
        self._senders = DaemonPool(concurrency * len(urls), "murphy-client")
        self._state = threading.Condition()  # guards the next three
        self._unfinished: set[Future[Verdict]] = set()
        self._spare_bytes = MAX_BYTES_IN_FLIGHT * len(urls)
        self._closed = False
        self.fingerprint = ""
        try:
            self._greet()
        except BaseException:
            self.close()
            raise

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Send a job. The future fails with JobError if the server will not take this one."""
        future: Future[Verdict] = InterruptibleFuture()
        with self._state:
            if self._closed:
                raise SandboxError("the scorer was closed")
            self._unfinished.add(future)
        future.add_done_callback(self._forget)
        self._encoder.submit(partial(self._encode, job, priority, future))
        return future

    def close(self) -> None:
        """Fail every job that has no verdict yet. The servers cancel their runs."""
        with self._state:
            self._closed = True
            unfinished, self._unfinished = self._unfinished, set()
            self._state.notify_all()
        self._servers.close()
        for future in unfinished:
            with contextlib.suppress(InvalidStateError):  # its verdict came just now
                future.set_exception(SandboxError("the scorer was closed"))

    def _greet(self) -> None:
        """Learn the servers' fingerprint, and whether they are of release 0.1."""
        hello = self._ask(_HELLO, seconds=30.0, patience=min(self._patience, 10.0))
        self._where = ", ".join(self._servers.urls)
        self.fingerprint, self._protocol = hello.fingerprint, hello.protocol
        self.description = f"{self._where} ({hello.description})"
        self.can_seal = hello.protocol > 1
        if not self.can_seal and self.judge == "sealed":
            raise self._too_old("sealed verdicts")
        if not self.can_seal:
            logger.warning(
                "The reward server at %s runs release 0.1: every verdict is shared, fail_fast has "
                "no effect, and programs are judged without the contest conventions. %s",
                self._where,
                _UPGRADE,
            )
        elif hello.protocol < PROTOCOL:
            logger.warning(
                "The reward server at %s is older than this client, and lets more forged answers "
                "pass. %s",
                self._where,
                _UPGRADE,
            )

    def _too_old(self, feature: str) -> InputError:
        return InputError(
            f"the reward server at {self._where} runs release 0.1, which has no {feature}. "
            + _UPGRADE
        )

    def _forget(self, future: Future[Verdict]) -> None:
        with self._state:
            self._unfinished.discard(future)

    def _encode(self, job: Job, priority: float, future: Future[Verdict]) -> None:
        """Queue a job's request once there is room: each answer to a task repeats its tests."""
        if self._closed:
            return
        with _failing(future):
            if self._protocol == 1 and (feature := _new_feature(job)):
                raise self._too_old(feature)
            body = encode_request(job, priority, self._protocol)
            with self._state:
                self._state.wait_for(lambda: self._closed or self._spare_bytes >= len(body))
                self._spare_bytes -= len(body)
            seconds = 6 * job.suite.longest_run(job.timeout) + _QUEUE_SECONDS
            self._senders.submit(partial(self._send, body, seconds, future))

    def _send(self, body: bytes, seconds: float, future: Future[Verdict]) -> None:
        with _failing(future):
            if not self._closed and future.set_running_or_notify_cancel():
                future.set_result(self._ask(body, seconds, self._patience).verdicts[0])
        with self._state:
            self._spare_bytes += len(body)
            self._state.notify_all()

    def _ask(self, body: bytes, seconds: float, patience: float) -> ScoreResponse:
        url, content = self._servers.post(body, seconds, patience)
        try:
            answer = ScoreResponse.model_validate(json.loads(content))
        except ValueError:
            raise SandboxError(f"{url} did not answer as a murphy reward server") from None
        if self.fingerprint and answer.fingerprint != self.fingerprint:
            raise SandboxError(
                f"the reward server at {url} differs from the first one in its runtime, "
                f"isolation or limits ({answer.description}), so equal answers could get "
                "different rewards"
            )
        return answer


@contextlib.contextmanager
def _failing(future: Future[Verdict]) -> Iterator[None]:
    """Hand any error to the future, unless it has ended, as it has after `close`."""
    try:
        yield
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # or the error would keep a large body alive
        with contextlib.suppress(InvalidStateError):
            future.set_exception(error)


def _new_feature(job: Job) -> str:
    """What this job needs that a server of release 0.1 lacks, or else nothing."""
    suite = job.suite
    if suite.project:
        return "imported projects"
    if not isinstance(suite, ProgramSuite):
        return "sealed verdicts" if job.judge == "sealed" else ""
    if suite.checker:
        return "checkers"
    if suite.case_timeout != ProgramSuite.case_timeout:
        return "time limit for each case"
    return "contest imports" if suite.function and not job.preamble else ""
