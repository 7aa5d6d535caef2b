"""Contest problems: what a case costs, what fail_fast saves, and how soon Ctrl-C ends a run."""

import argparse
import signal
import statistics
import subprocess
import sys
import time
from dataclasses import replace

from murphy.rewards import Scorer
from murphy.rewards.scorer import BaseScorer
from murphy.sandbox.job import Job
from murphy.sandbox.suite import Case, ProgramSuite

CASES = 100
SUMS = ProgramSuite(
    cases=tuple(Case(f"test_{n}", f"{n} {n + 1}", str(2 * n + 1)) for n in range(CASES))
)
RIGHT = "print(sum(map(int, input().split())))"
# Wrong from the first case on, and from the second, third and fourth.
WRONG = [f"a, b = map(int, input().split())\nprint(a + b + (a >= {first}))" for first in range(4)]
CHECKER = "def check(input, expected, output): return int(output) == int(expected)"
INTERRUPTED = """
import contextlib, signal, sys, time
from murphy.rewards import RemoteScorer, Scorer
from murphy.rewards.server.serving import own_server
from murphy.sandbox.job import Job
from murphy.sandbox.suite import Case, ProgramSuite, Suite
from murphy.tasks.analysis.python_suite import PythonSuite
signal.signal(signal.SIGINT, signal.default_int_handler)
with contextlib.ExitStack() as stack:
    if sys.argv[1] == "local":
        scorer = stack.enter_context(Scorer())
    else:
        scorer = stack.enter_context(RemoteScorer(*stack.enter_context(own_server())))
    job = Job("while True: pass", PythonSuite("functions", "def test(): pass"), 3600)
    futures = [scorer.execute(job) for _ in range(100)]
    time.sleep(2)
    print(flush=True)
    futures[0].result()
"""


def seconds_each(scorer: BaseScorer, jobs: list[Job], solved: bool) -> float:
    """Wall time for each job when all are submitted at once: the median of three rounds."""
    rounds = []
    for _ in range(3):
        started = time.perf_counter()
        verdicts = [future.result() for future in [scorer.execute(job) for job in jobs]]
        rounds.append((time.perf_counter() - started) / len(jobs))
        assert all(verdict.solved == solved for verdict in verdicts)
    return statistics.median(rounds)


def fail_fast_speedup(scorer: BaseScorer) -> tuple[float, float]:
    """Seconds for a wrong answer to a task of 100 cases, without fail_fast and with it."""
    jobs = [Job(code, SUMS, timeout=60) for code in WRONG * 4]
    stopping = [replace(job, fail_fast=True) for job in jobs]
    return seconds_each(scorer, jobs, solved=False), seconds_each(scorer, stopping, solved=False)


def seconds_to_interrupt(where: str) -> float:
    """From SIGINT to the end of a process that waits for 100 endless suites."""
    command = [sys.executable, "-P", "-c", INTERRUPTED, where]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout and process.stdout.readline()
        started = time.perf_counter()
        process.send_signal(signal.SIGINT)
        process.wait()
        return time.perf_counter() - started


def main() -> None:
    """Print each figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="the runtime")
    with Scorer(parser.parse_args().python) as scorer:
        print(f"{scorer.description}, {scorer.sandbox.cores} cores")
        for name, suite in (("compared", SUMS), ("checked", replace(SUMS, checker=CHECKER))):
            seconds = seconds_each(scorer, [Job(RIGHT, suite, timeout=60)] * 8, solved=True)
            print(f"right answers, {name}: {CASES / seconds:.0f} cases a second")
        whole, fast = fail_fast_speedup(scorer)
        print(f"wrong answers: {1000 * whole:.0f} ms, {1000 * fast:.0f} ms with fail_fast", end="")
        print(f" ({whole / fast:.1f} times faster)")
    for where in ("local", "server"):
        print(f"Ctrl-C, {where}: {seconds_to_interrupt(where):.2f} s")


if __name__ == "__main__":
    main()
