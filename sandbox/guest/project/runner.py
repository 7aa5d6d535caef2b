"""Chooses how a run in a project goes."""

from collections.abc import Callable
from typing import NoReturn

from ..channel import Channel
from ..session import Session
from .session import ProjectSession
from .tracing import TracingSession
from .unittest_suite import run_unittest


def run_project(channel: Channel, run_source: Callable[[Session], None]) -> NoReturn:
    """Trace the project if the job asks for a file, and else judge the answer.

    `run_source` runs the job's own source, which takes the place of the project's tests if it has
    none of those.
    """
    job = channel.job
    session = TracingSession(channel) if job["fetch"] else ProjectSession(channel)
    channel.send("ready")
    try:
        session.install()  # first, since pytest itself may import the project
        has_own_tests = bool(job["fetch"] or job["project"]["tests"])
        run = run_unittest if has_own_tests else run_source
        if has_own_tests and job["runner"] == "pytest":
            from .pytest_suite import run_pytest as run
        session.prepare()
        run(session)
    except BaseException as error:
        session.abort(error)
    session.close()
