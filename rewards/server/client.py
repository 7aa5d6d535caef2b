"""Scores through one or more reward servers. A dead server is an error, never a reward."""

import asyncio
import json
import traceback
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any
from weakref import WeakSet

from ...common.errors import InputError, SandboxError
from ...sandbox.job import Job
from ..futures import start
from ..scorer import OFFICIAL_TIMEOUT, BaseScorer
from ..verdict import Verdict
from .limits import MAX_BYTES_IN_FLIGHT, ByteBudget
from .replicas import Replicas
from .wire import PROTOCOL, ScoreResponse, encode_request

_QUEUE_SECONDS = 900.0  # that a request may wait on a server before it is sent elsewhere
_HELLO = b'{"submissions":[]}'


class RemoteScorer(BaseScorer):
    """A scorer whose jobs run on reward servers, with retries and failover.

    It has the methods of `Scorer`.

    Args:
        urls: One server or several equal ones. A URL may hold the token, as in
            `http://:TOKEN@host:8080`.
        token: For URLs that hold none. Without it, the token of a `murphy serve` that this user
            runs on this machine is found, and any other server is sent MURPHY_TOKEN.
        timeout: Seconds that one answer's tests may run.
        patience: Seconds for which all servers may fail before that is an error.
        concurrency: How many requests are open at once, for each server.
        judge: `auto`, `sealed` or `shared`.

    Example:
        ```python
        with RemoteScorer(["http://a:8080", "http://b:8080"]) as scorer:
            verdict = scorer.score(task, "def add(a, b): return a + b")
        ```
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
        self._slots = asyncio.Semaphore(concurrency * len(urls))
        self._bytes = ByteBudget(MAX_BYTES_IN_FLIGHT * len(urls))
        self._encoding = asyncio.Lock()
        self._requests: WeakSet[Any] = WeakSet()  # the tasks that `close` cancels
        self._closed = False
        self.fingerprint = ""
        try:
            hello = start(self._ask(_HELLO, seconds=30.0, patience=min(patience, 10.0))).result()
        except BaseException:
            self.close()
            raise
        self.fingerprint = hello.fingerprint
        self.description = f"{', '.join(self._servers.urls)} ({hello.description})"

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Send a job. The future fails with JobError if the server will not take this one."""
        return start(self._in_turn(job, priority), cancellable=True)

    def close(self) -> None:
        """Fail every job that has no verdict yet. The servers cancel their runs."""
        start(self._close()).result()

    async def _close(self) -> None:
        self._closed = True
        for request in self._requests:
            request.cancel()
        await self._servers.close()

    async def _in_turn(self, job: Job, priority: float) -> Verdict:
        self._requests.add(asyncio.current_task())
        try:
            async with self._slots:
                return (await self._send(job, priority)).verdicts[0]
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # or it would keep a large body alive
            raise

    async def _send(self, job: Job, priority: float) -> ScoreResponse:
        """Each answer to a task repeats its tests, so only one body at a time waits for room."""
        async with self._encoding:
            body = encode_request(job, priority)
            await self._bytes.take(len(body))
        try:
            seconds = 6 * job.suite.longest_run(job.timeout) + _QUEUE_SECONDS
            return await self._ask(body, seconds, self._patience)
        finally:
            self._bytes.give_back(len(body))

    async def _ask(self, body: bytes, seconds: float, patience: float) -> ScoreResponse:
        if self._closed:
            raise SandboxError("the scorer was closed")
        self._requests.add(asyncio.current_task())
        url, content = await self._servers.post(body, seconds, patience)
        try:
            answer = ScoreResponse.model_validate(json.loads(content))
        except ValueError:
            raise SandboxError(f"{url} did not answer as a murphy reward server") from None
        if answer.protocol < PROTOCOL:
            raise InputError(
                f"the reward server at {url} is older than this client, and would let forged "
                "answers pass. Upgrade murphy on the server."
            )
        if self.fingerprint and answer.fingerprint != self.fingerprint:
            raise SandboxError(
                f"the reward server at {url} differs from the first one in its runtime, "
                f"isolation or limits ({answer.description}), so equal answers could get "
                "different rewards"
            )
        return answer
