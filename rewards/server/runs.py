"""The runs of one request, which end together."""

import threading
from concurrent.futures import Future

from ...common.errors import SandboxError
from ...sandbox.job import Job, Judge
from ..liberties import Liberties
from ..scorer import Scorer
from ..verdict import Verdict
from .wire import Submission


class Runs:
    """A `Runner` that remembers what it started, as a submission may take a second run."""

    def __init__(self, scorer: Scorer) -> None:
        self.fingerprint, self.judge = scorer.fingerprint, scorer.judge
        self.timeout = scorer.timeout
        self._scorer = scorer
        self._liberties = Liberties(self)
        self._lock = threading.Lock()
        self._started: list[Future[Verdict]] = []
        self._cancelled = False

    def start(self, item: Submission, judge: Judge) -> Future[Verdict]:
        """The verdict on a submission.

        A client that names `liberties`, even as null, has a reference to ask and repeats the run
        itself. For any other client the server does so, as for a task without a reference.
        """
        job = item.job(judge)
        if "liberties" in item.model_fields_set:
            return self.execute(job, item.priority)
        return self._liberties.run(item.task(), job, item.priority)

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Run one job."""
        with self._lock:
            if self._cancelled:
                raise SandboxError("the request was cancelled")
            run = self._scorer.execute(job, priority)
            self._started.append(run)
        return run

    def cancel(self) -> None:
        """End the runs that are queued or running, and start no more."""
        with self._lock:
            self._cancelled = True
            started, self._started = self._started, []
        for run in started:
            run.cancel()
