"""The reward server's routes. It keeps no state, so replicas can stand behind a load balancer."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, get_args

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError

from ...common.access import Access, Guard
from ...common.errors import InputError, SandboxError
from ...common.hashing import stable_hash
from ...sandbox.job import Job, Judge
from ...tasks.analysis.python_suite import PythonSuite
from ..futures import chain
from ..liberties import Liberties
from ..scorer import Scorer
from ..verdict import Verdict
from .default_judge import judges_of
from .fusion import RunCodeRequest, RunCodeResponse
from .gate import Gate, LimitedRoute
from .wire import PROTOCOL, TOKEN_VARIABLE, ScoreRequest, ScoreResponse, Submission

DEFAULT_QUEUE = 4096
_HEALTH_JOB = Job(
    code="def double(x): return 2 * x",
    suite=PythonSuite("functions", "def test_double(): assert double(21) == 42"),
    timeout=30,
)
_SECONDS_BUCKETS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300)
_HOW_TO_SIGN_IN = (
    "the token is missing or wrong. It is in the address that `murphy serve` printed, or else in "
    f"the server's {TOKEN_VARIABLE}. Give it as the password in the URL, as `Authorization: Bearer "
    f"TOKEN`, or to murphy's commands in {TOKEN_VARIABLE}"
)
_REFUSALS: dict[int | str, dict[str, str]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": "The request is too large."},
    429: {"description": "The queue is full. Try again after Retry-After seconds."},
    503: {"description": "No verdict could be reached. This is not a wrong answer."},
}


class _Service:
    """The routes' handlers, with the queue's count and the metrics."""

    def __init__(self, scorer: Scorer, max_queue: int) -> None:
        self._scorer, self._max_queue = scorer, max_queue
        self._fingerprint = scorer.fingerprint
        if scorer.judge != "auto":  # it changes the verdicts of requests that name none
            self._fingerprint = f"{stable_hash(scorer.fingerprint, scorer.judge):016x}"
        self._liberties = Liberties(scorer)
        self._pending = 0
        self._probe: asyncio.Future[Verdict] | None = None
        self._probed = 0.0
        self._registry = registry = prometheus.CollectorRegistry()
        self._verdicts = prometheus.Counter(
            "murphy_verdicts", "Verdicts given.", ["status", "reason"], registry=registry
        )
        self._refused = prometheus.Counter(
            "murphy_refused", "Requests refused because the queue was full.", registry=registry
        )
        self._seconds = prometheus.Histogram(
            "murphy_run_seconds",
            "Time of a run, without queueing.",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        pending = prometheus.Gauge(
            "murphy_pending", "Runs queued or in progress.", registry=registry
        )
        pending.set_function(lambda: self._pending)

    async def score(self, request: ScoreRequest) -> Response:
        """Run each submission against its tests."""
        with self._places(len(request.submissions)):
            verdicts = await self._verdicts_on(request.submissions)
        for verdict in verdicts:
            self._verdicts.labels(verdict.status, verdict.reason).inc()
            self._seconds.observe(verdict.seconds)
        answer = ScoreResponse(
            verdicts=verdicts,
            rewards=[verdict.reward for verdict in verdicts],
            fingerprint=self._fingerprint,
            description=self._scorer.description,
            protocol=PROTOCOL,
        )
        return _as_json(answer)

    async def run_code(self, request: RunCodeRequest) -> Response:
        """Run a Python program, as SandboxFusion does."""
        with self._places(1):
            run = self._scorer.sandbox.submit(request.job())
            # The chain makes an error, and so a 503, of a run that the closing sandbox cancels.
            report = await asyncio.wrap_future(chain(run, cancellable=True))
        self._seconds.observe(report.seconds)
        return _as_json(RunCodeResponse.of(report))

    async def health(self) -> dict[str, str | int]:
        """Run a small test, ahead of the queue. Calls within a second share one run."""
        if self._probe is None or (self._probe.done() and time.monotonic() > self._probed + 1):
            self._probe = asyncio.wrap_future(self._scorer.execute(_HEALTH_JOB, math.inf))
            self._probed = time.monotonic()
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
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    async def _verdicts_on(self, submissions: list[Submission]) -> list[Verdict]:
        """If this is cancelled, or one run fails, the other runs are cancelled."""
        default = self._scorer.judge
        if all(item.judge in get_args(Judge) for item in submissions):
            judges = judges_of(submissions, default)
        else:  # tests must be parsed, which would hold up other requests
            judges = await asyncio.to_thread(judges_of, submissions, default)
        runs = list(map(asyncio.create_task, map(self._verdict_on, submissions, judges)))
        try:
            return await asyncio.gather(*runs)
        finally:
            for run in runs:
                run.cancel()

    async def _verdict_on(self, item: Submission, judge: Judge) -> Verdict:
        """A client that names `liberties`, even as null, has a reference to ask.

        It repeats a run itself where that is needed. For any other client the server does so, as
        for a task without a reference.
        """
        job = item.job(judge)
        if "liberties" in item.model_fields_set:
            return await asyncio.wrap_future(self._scorer.execute(job, item.priority))
        return await self._liberties.run(item.task(), job, item.priority)

    @contextlib.contextmanager
    def _places(self, count: int) -> Iterator[None]:
        """Hold places in the queue, or refuse the request."""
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


def create_app(
    scorer: Scorer, access: Access | None = None, max_queue: int = DEFAULT_QUEUE
) -> FastAPI:
    """The server as an ASGI application. Every route but /health needs the token."""
    app = FastAPI(title="murphy reward server", version=version("murphy-rl"), redoc_url=None)
    app.router.route_class = LimitedRoute
    service = _Service(scorer, max_queue)
    app.post("/score", response_model=ScoreResponse, responses=_REFUSALS)(service.score)
    app.post("/run_code", response_model=RunCodeResponse, responses=_REFUSALS)(service.run_code)
    app.get("/health", responses={503: _REFUSALS[503]})(service.health)
    app.get("/metrics")(service.metrics)
    for kind in (SandboxError, InputError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(Gate)
    app.add_middleware(  # the last one added sees a request first
        Guard,
        access=access or Access(),
        open_paths=["/health"],
        how_to_sign_in=_HOW_TO_SIGN_IN,
        challenge='Bearer, Basic realm="murphy"',
    )
    return app


def _as_json(content: Any, status: int = 200) -> Response:
    """Models and dataclasses as ASCII, so that a lone surrogate in a name cannot fail a request."""
    text = json.dumps(content, default=vars, separators=(",", ":"))
    return Response(text, status, media_type="application/json")


async def _explain(_: Request, error: Exception) -> Response:
    """Name the field and the cause, without echoing what may be megabytes of input."""
    detail = str(error) if not isinstance(error, RequestValidationError) else _problems(error)
    return _as_json({"detail": detail[:2000]}, 503 if isinstance(error, SandboxError) else 422)


def _problems(error: RequestValidationError) -> str:
    problems = []
    for item in error.errors()[:5]:
        place = ".".join(map(str, item["loc"][1:])) or "body"
        problems.append(f"{place}: {item['msg']}")
    return "; ".join(problems)
