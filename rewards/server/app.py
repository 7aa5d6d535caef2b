"""The reward server's routes. It keeps no state, so replicas can stand behind a load balancer."""

import asyncio
import contextlib
import math
import secrets
import time
from collections.abc import Iterator
from importlib.metadata import version

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
)
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...common.errors import InputError, SandboxError
from ...sandbox.job import Job
from ...sandbox.suite import Suite
from ..scorer import Scorer
from ..verdict import Verdict
from .fusion import RunCodeRequest, RunCodeResponse
from .wire import MAX_REQUEST_BYTES, ScoreRequest, ScoreResponse

DEFAULT_QUEUE = 4096
_HEALTH_JOB = Job(
    "def double(x): return 2 * x",
    Suite("functions", "def test_double(): assert double(21) == 42"),
    30,
)
_REFUSALS: dict[int | str, dict[str, str]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The request is too large."},
    429: {"description": "The queue is full. Try again after Retry-After seconds."},
    503: {"description": "No verdict could be reached. This is not a wrong answer."},
}


class _Gate:
    """Refuses a request without the token, or past the size limit, before its body is read."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._expected = app, f"Bearer {token}".encode() if token else b""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, size = Headers(scope=scope), 0
        too_large = f"the request is larger than the limit of {MAX_REQUEST_BYTES >> 20} MiB"
        given = headers.get("authorization", "").encode()
        if (
            self._expected
            and scope["path"] != "/health"
            and not secrets.compare_digest(given, self._expected)
        ):
            refusal = JSONResponse(
                {"detail": "send the server's token as `Authorization: Bearer TOKEN`"}, 401
            )
            return await refusal(scope, receive, send)
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return await JSONResponse({"detail": too_large}, 413)(scope, receive, send)

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_REQUEST_BYTES:
                raise HTTPException(413, too_large)
            return message

        await self._app(scope, counted, send)


class _Service:
    def __init__(self, scorer: Scorer, max_queue: int) -> None:
        self._scorer, self._max_queue = scorer, max_queue
        self._pending = 0
        self._probe: asyncio.Future[Verdict] | None = None
        self._probed = 0.0
        self._registry = registry = CollectorRegistry()
        self._verdicts = Counter(
            "murphy_verdicts", "Verdicts given.", ["status", "reason"], registry=registry
        )
        self._refused = Counter(
            "murphy_refused", "Requests refused because the queue was full.", registry=registry
        )
        buckets = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
        self._seconds = Histogram(
            "murphy_run_seconds",
            "Time of a run, without queueing.",
            buckets=buckets,
            registry=registry,
        )
        Gauge("murphy_pending", "Runs queued or in progress.", registry=registry).set_function(
            lambda: self._pending
        )

    async def score(self, request: ScoreRequest) -> ScoreResponse:
        """Run each submission against its tests."""
        scorer = self._scorer
        with self._places(len(request.submissions)):
            futures = [scorer.execute(item.job(), item.priority) for item in request.submissions]
            verdicts = await asyncio.gather(*map(asyncio.wrap_future, futures))
        for verdict in verdicts:
            self._verdicts.labels(verdict.status, verdict.reason).inc()
            self._seconds.observe(verdict.seconds)
        rewards = [verdict.reward for verdict in verdicts]
        return ScoreResponse(
            verdicts=verdicts,
            rewards=rewards,
            fingerprint=scorer.fingerprint,
            description=scorer.description,
        )

    async def run_code(self, request: RunCodeRequest) -> RunCodeResponse:
        """Run a Python program, as SandboxFusion does."""
        with self._places(1):
            outcome = await asyncio.wrap_future(self._scorer.sandbox.submit(request.job()))
        self._seconds.observe(outcome.seconds)
        return RunCodeResponse.of(outcome)

    async def health(self) -> dict[str, str | int]:
        """Run a small test in the sandbox, ahead of the queue. Calls within a second share one run."""
        if self._probe is None or (self._probe.done() and time.monotonic() > self._probed + 1):
            self._probe, self._probed = (
                asyncio.wrap_future(self._scorer.execute(_HEALTH_JOB, math.inf)),
                time.monotonic(),
            )
        verdict = await asyncio.shield(self._probe)
        if not verdict.solved:
            raise SandboxError(f"a correct solution did not pass: {verdict.summary}")
        return {
            "status": "ok",
            "isolation": self._scorer.sandbox.isolation,
            "pending": self._pending,
        }

    async def metrics(self) -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    @contextlib.contextmanager
    def _places(self, count: int) -> Iterator[None]:
        if count > self._max_queue:
            raise HTTPException(
                413, f"a batch of {count} can never fit the queue of {self._max_queue}"
            )
        if self._pending + count > self._max_queue:
            self._refused.inc()
            raise HTTPException(429, "the queue is full", {"Retry-After": "1"})
        self._pending += count
        try:
            yield
        finally:
            self._pending -= count


def create_app(scorer: Scorer, token: str | None = None, max_queue: int = DEFAULT_QUEUE) -> FastAPI:
    app = FastAPI(title="murphy reward server", version=version("murphy-rl"), redoc_url=None)
    service = _Service(scorer, max_queue)
    app.post("/score", responses=_REFUSALS)(service.score)
    app.post("/run_code", responses=_REFUSALS)(service.run_code)
    app.get("/health", responses={503: _REFUSALS[503]})(service.health)
    app.get("/metrics")(service.metrics)
    for kind in (SandboxError, InputError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(_Gate, token=token)
    return app


async def _explain(_: Request, error: Exception) -> Response:
    """Name the field and the cause, without echoing what may be megabytes of input."""
    if isinstance(error, RequestValidationError):
        problems = [
            f"{'.'.join(map(str, item['loc'][1:])) or 'body'}: {item['msg']}"
            for item in error.errors()[:5]
        ]
        return JSONResponse(
            {"detail": "; ".join(problems).encode(errors="replace").decode()[:2000]}, 422
        )
    return JSONResponse({"detail": str(error)}, 503 if isinstance(error, SandboxError) else 422)
