"""Scores through one or more reward servers, with retries and failover. A dead server is an error, never a reward."""

import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import httpx
from pydantic import ValidationError

from ...common.errors import InputError, SandboxError
from ...common.urls import checked_url
from ...sandbox.job import Job, JobError
from ..scorer import OFFICIAL_TIMEOUT, BaseScorer
from ..verdict import Verdict
from .wire import MAX_REQUEST_BYTES, TOKEN_VARIABLE, ScoreRequest, ScoreResponse, Submission

_REST_SECONDS = 2.0  # before a replica that failed is preferred again
_QUEUE_SECONDS = 900.0  # that a request may wait on a server before it is sent elsewhere


@dataclass
class _Replica:
    url: str
    busy: int = 0
    failed_at: float = -_REST_SECONDS


class RemoteScorer(BaseScorer):
    def __init__(
        self,
        urls: str | Sequence[str],
        token: str | None = None,
        timeout: float = OFFICIAL_TIMEOUT,
        patience: float = 60.0,
        concurrency: int = 64,
        judge: str = "auto",
    ) -> None:
        """`patience` is how many seconds all servers may fail before that is an error. `concurrency` is per server."""
        super().__init__(timeout, judge)
        self._replicas = [
            _Replica(checked_url(url)) for url in ([urls] if isinstance(urls, str) else urls)
        ]
        if not self._replicas:
            raise InputError("no reward server URL was given")
        token = token or os.environ.get(TOKEN_VARIABLE)
        self._headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        self._patience = patience
        self._closed, self._given_up = threading.Event(), ""
        self._local = (
            threading.local()
        )  # a client a thread: httpx's shared pool slows down with many requests
        self._clients: list[httpx.Client] = []
        self._tls = httpx.create_ssl_context()
        self._threads = ThreadPoolExecutor(concurrency * len(self._replicas), "murphy-client")
        self.fingerprint = ""
        hello = self._send(ScoreRequest(submissions=[]), 30.0, patience=min(patience, 10.0))
        self.fingerprint = hello.fingerprint
        self.description = (
            f"{', '.join(replica.url for replica in self._replicas)} ({hello.description})"
        )

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        request = ScoreRequest.model_construct(submissions=[Submission.of(job, priority)])
        return self._threads.submit(
            lambda: self._send(request, 6 * job.timeout + _QUEUE_SECONDS, self._patience).verdicts[
                0
            ]
        )

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for client in self._clients:
            client.close()

    def _send(self, request: ScoreRequest, seconds: float, patience: float) -> ScoreResponse:
        body = request.model_dump_json().encode()
        if len(body) > MAX_REQUEST_BYTES:
            raise JobError(
                f"a task's tests exceed the reward server's limit of {MAX_REQUEST_BYTES >> 20} MiB"
            )
        failing_since, failures = None, 0
        while not self._closed.is_set():
            replica, response, problem = self._post(body, seconds)
            if response is not None and response.status_code == httpx.codes.OK:
                self._given_up = ""
                return self._read(replica, response)
            if response is not None and response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                failing_since = None  # it is alive, and only pushing back
            elif response is not None and response.is_client_error:
                raise InputError(
                    f"the reward server at {replica.url} refused the request: {problem}"
                )
            else:
                failing_since = failing_since or time.monotonic()
                tried_all = failures >= len(self._replicas) - 1
                if tried_all and (self._given_up or time.monotonic() - failing_since >= patience):
                    self._given_up = (
                        f"no reward server gave a verdict; last tried {replica.url}: {problem}"
                    )
                    raise SandboxError(f"{self._given_up}. Is `murphy serve` running there?")
            replica.failed_at, failures = time.monotonic(), failures + 1
            self._closed.wait(min(1.0, 0.05 * (failures // len(self._replicas))))
        raise SandboxError("the scorer was closed")

    def _post(self, body: bytes, seconds: float) -> tuple[_Replica, httpx.Response | None, str]:
        with self._lock:
            rested = time.monotonic() - _REST_SECONDS
            replica = min(self._replicas, key=lambda item: (max(item.failed_at, rested), item.busy))
            replica.busy += 1
            if not hasattr(self._local, "client"):
                self._local.client = httpx.Client(
                    headers=self._headers, verify=self._tls, trust_env=False
                )
                self._clients.append(self._local.client)
        try:
            response = self._local.client.post(
                f"{replica.url}/score", content=body, timeout=httpx.Timeout(seconds, connect=5)
            )
            return replica, response, f"{response.status_code} {response.text[:500]}"
        except httpx.HTTPError as error:
            return replica, None, str(error) or type(error).__name__
        finally:
            with self._lock:
                replica.busy -= 1

    def _read(self, replica: _Replica, response: httpx.Response) -> ScoreResponse:
        try:
            answer = ScoreResponse.model_validate_json(response.content)
        except ValidationError:
            raise SandboxError(f"{replica.url} did not answer as a murphy reward server") from None
        if self.fingerprint and answer.fingerprint != self.fingerprint:
            raise SandboxError(
                f"the reward server at {replica.url} differs from the first one in its environment, "
                "isolation or limits "
                f"({answer.description}), so equal answers could get different rewards"
            )
        return answer
