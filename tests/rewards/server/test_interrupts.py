"""Ctrl-C does not wait for running suites. Each of these would run for an hour."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from helpers import UNITTEST, reward_server, wait_until

# The run's child is the sign, seen from outside, that the suite has begun.
ENDLESS = "import subprocess; subprocess.run(['sleep', '3600'])"
CLIENT = f"""
import signal, sys
from murphy.rewards import RemoteScorer, Scorer
from murphy.rewards.server.serving import own_server
from murphy.sandbox.job import Job
from murphy.sandbox.suite import Case, Suite

def wait_for(scorer):
    suites = [
        Suite("functions", "def test(): pass"),
        Suite("program", cases=(Case("a", "", ""),), case_timeout=3600),
    ]
    for future in [scorer.execute(Job({ENDLESS!r}, suite, 3600)) for suite in suites * 10]:
        future.result()

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def sleepers(process, at_least=2):
    def find():
        try:
            children = psutil.Process(process.pid).children(recursive=True)
            found = [child for child in children if child.name() == "sleep"]
        except psutil.NoSuchProcess:
            return []
        return found if len(found) >= at_least else []

    return wait_until(find)


def interrupt(code, runs_under=None):
    """Send Ctrl-C to a client once its suites run. Returns their processes after it has ended."""
    command = [sys.executable, "-P", "-c", CLIENT + code]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as client:
        try:
            running = sleepers(runs_under or client)
            client.send_signal(signal.SIGINT)
            assert client.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
        finally:
            client.kill()
    return running


def have_ended(processes):
    try:
        return all(not item.is_running() or item.status() == "zombie" for item in processes)
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "code",
    [
        "with Scorer(sys.executable, 1) as scorer: wait_for(scorer)",
        "wait_for(Scorer(sys.executable, 1, isolation='landlock'))",
        "with own_server(python=sys.executable, workers=1) as (url, token):\n"
        "    with RemoteScorer(url, token) as scorer: wait_for(scorer)",
    ],
    ids=["local", "never closed", "own server"],
)
def test_a_client_ends_and_takes_its_runs_with_it(code):
    running = interrupt(code)
    wait_until(lambda: have_ended(running), seconds=30)


def test_a_client_does_not_wait_for_a_server_elsewhere():
    with reward_server("--workers", "1") as (url, server):
        running = interrupt(f"wait_for(RemoteScorer({url!r}))", runs_under=server)
        assert not have_ended(running)
        server.send_signal(signal.SIGINT)


def test_the_server_ends_its_runs_and_says_that_there_is_no_verdict():
    requests = {
        "score": {"submissions": [{"code": ENDLESS, "suite": {"source": UNITTEST}}]},
        "run_code": {"code": ENDLESS, "language": "python", "run_timeout": 3600},
    }
    with ThreadPoolExecutor() as threads, reward_server() as (url, server):
        pending = [
            threads.submit(httpx.post, f"{url}/{route}", json=body, timeout=60, trust_env=False)
            for route, body in requests.items()
        ]
        running = sleepers(server)
        server.send_signal(signal.SIGINT)
        # Requests that outlast a graceful shutdown would get 500.
        assert [future.result().status_code for future in pending] == [503, 503]
        assert (server.wait(60), have_ended(running)) == (0, True)
