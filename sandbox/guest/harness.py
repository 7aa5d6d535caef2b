"""The confined process: takes a job, prepares its folder and seeds, and hands it to a runner."""

import base64
import os
import random
import sys
from typing import Any, NoReturn

from .channel import Channel
from .programs import run_programs
from .session import Session
from .unittest_runner import run_functions, run_unittest


def run(descriptor: int) -> NoReturn:
    channel = Channel(descriptor)
    job = channel.job
    for path, content in job["files"].items():
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, "wb") as file:
            file.write(base64.b64decode(content))
    sys.path.append(os.getcwd())  # last, so that a planted file shadows no library
    _seed(job)
    channel.send("ready")
    if job["runner"] == "program":
        os.register_at_fork(after_in_child=lambda: _seed(job))
        run_programs(channel)
    else:
        _run_tests(channel)
    channel.close()


def _seed(job: dict[str, Any]) -> None:
    random.seed(job["seed"])
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(job["seed"])


def _run_tests(channel: Channel) -> None:
    runner = {"unittest": run_unittest, "functions": run_functions}.get(channel.job["runner"])
    try:
        if runner is None:
            from .pytest_runner import run_pytest as runner
    except ModuleNotFoundError as error:
        channel.send("abort", reason="missing_library", message=str(error), module=error.name)
        return
    session = Session(channel)
    try:
        runner(session)
    except BaseException as error:
        session.abort(error)
