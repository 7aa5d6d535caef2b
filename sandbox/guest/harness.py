"""The confined process: takes a job, prepares its folder and seeds, and hands it to a runner."""

import base64
import os
import sys
from typing import NoReturn

from . import loading
from .channel import Channel
from .programs import run_programs
from .project import unittest_suite
from .project.session import ProjectSession
from .project.tracing import TracingSession
from .sealed.answer import Answer
from .sealed.session import SealedSession
from .session import Session
from .shared.session import SharedSession
from .unittest_runner import run_functions, run_unittest


def run(descriptor: int, link: int | None, pipe: int) -> NoReturn:
    """Run the job that comes on `descriptor`; as a judge, if there is a `link` to an answer.

    Under `show_output`, that answer's `pipe` brings what it prints.
    """
    channel = Channel(descriptor)
    job = channel.job
    for path, content in job["files"].items():
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(base64.b64decode(content))
    sys.path.append(os.getcwd())  # last, so that a planted file shadows no library
    loading.seed(job["seed"])
    if job["runner"] == "program":
        channel.send("ready")
        os.register_at_fork(after_in_child=lambda: loading.seed(job["seed"]))
        run_programs(channel)
        channel.close()
    if job["project"]:  # a job that asks for a file wants the project's trace
        session = TracingSession(channel) if job["fetch"] else ProjectSession(channel)
    else:
        session = SharedSession(channel) if link is None else SealedSession(channel, link, pipe)
    channel.send("ready")
    try:
        if isinstance(session, ProjectSession):
            _run_project(session)
        else:
            _run_source(session)
    except BaseException as error:
        session.abort(error)
    session.close()


def run_answer(link: int, pipe: int) -> NoReturn:
    """Be the answer of a sealed run, which gets the solution from its judge."""
    sys.path.append(os.getcwd())
    Answer(link, pipe).run()


def _run_project(session: ProjectSession) -> None:
    """Run the project's own tests, or the job's source if it names none of those."""
    job = session.job
    session.install()  # first, since pytest itself may import the project
    has_own_tests = bool(job["fetch"] or job["project"]["tests"])
    runner = unittest_suite.run_unittest if has_own_tests else _run_source
    if has_own_tests and job["runner"] == "pytest":
        from .project.pytest_suite import run_pytest as runner
    session.prepare()
    runner(session)


def _run_source(session: Session) -> None:
    """Run the tests that the job brings as text."""
    runner = {"unittest": run_unittest, "functions": run_functions}.get(session.job["runner"])
    try:
        if runner is None:
            from .pytest_runner import run_pytest as runner
    except ModuleNotFoundError as error:
        message = str(error)
        session.channel.send("abort", reason="missing_library", message=message, module=error.name)
        return
    runner(session)
