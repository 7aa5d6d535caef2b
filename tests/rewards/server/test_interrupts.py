"""Runs end with Ctrl-C, and when their client leaves. Each of these would run for an hour."""

import contextlib
import http.client
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from helpers import RIGHT, UNITTEST, reward_server, task, wait_until

from murphy.common.errors import SandboxError
from murphy.rewards import RemoteScorer

pytestmark = pytest.mark.slow

# The run's child is the sign, seen from outside, that the suite has begun.
ENDLESS = "import subprocess; subprocess.run(['sleep', '3600'])"
REQUESTS = {
    # More than can run at once, so that some are queued.
    "score": {"submissions": [{"code": ENDLESS, "suite": {"source": UNITTEST}}] * 20},
    "run_code": {"code": ENDLESS, "language": "python", "run_timeout": 3600},
}
CLIENT = f"""
import signal, sys
from murphy.rewards import RemoteScorer, Scorer
from murphy.rewards.server.serving import own_server
from murphy.sandbox.job import Job
from murphy.sandbox.suite import Case, ProgramSuite, Suite
from murphy.tasks.analysis.python_suite import PythonSuite

def wait_for(scorer):
    suites = [
        PythonSuite("functions", "def test(): pass"),
        ProgramSuite(cases=(Case("a", "", ""),), case_timeout=3600),
    ]
    for future in [scorer.execute(Job({ENDLESS!r}, suite, 3600)) for suite in suites * 10]:
        future.result()

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def sleepers_now(process):
    """Each run's `sleep 3600`. In namespaces, its first process is a `sleep` too."""
    with contextlib.suppress(psutil.NoSuchProcess):
        children = psutil.Process(process.pid).children(recursive=True)
        return [child for child in children if child.name() == "sleep"]
    return []


def sleepers(process, at_least=1):
    def find():
        with contextlib.suppress(psutil.NoSuchProcess):
            found = sleepers_now(process)
            begun = [child for child in found if child.cmdline() == ["sleep", "3600"]]
            return found if len(begun) >= at_least else []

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


@pytest.fixture(scope="module")
def server():
    with reward_server("--workers", "1") as started:
        yield started


def wait_until_idle(server):
    """No run is left, and none is queued: a new one gets its turn."""
    url, process = server
    wait_until(lambda: "murphy_pending 0.0" in httpx.get(f"{url}/metrics", trust_env=False).text)
    with RemoteScorer(url) as remote:
        assert remote.score(task(), RIGHT).solved
    wait_until(lambda: not sleepers_now(process), seconds=30)


def test_a_client_that_ends_takes_its_runs_on_a_server_with_it(server):
    interrupt(f"wait_for(RemoteScorer({server[0]!r}))", runs_under=server[1])
    wait_until_idle(server)


def test_closing_a_client_cancels_its_runs_and_no_others(server):
    url, process = server
    with RemoteScorer(url) as staying:
        with RemoteScorer(url, judge="shared") as leaving:
            doomed = leaving.submit(task(), ENDLESS, timeout=3600)
            sleepers(process)
            kept = staying.submit(task(), f"import time; time.sleep(0.5)\n{RIGHT}")
        assert (isinstance(doomed.exception(), SandboxError), kept.result().solved) == (True, True)
    wait_until_idle(server)


@pytest.mark.parametrize("route", REQUESTS)
def test_a_request_whose_client_hangs_up_is_cancelled(server, route):
    url = httpx.URL(server[0])
    connection = http.client.HTTPConnection(url.host, url.port)
    headers = {"Authorization": f"Bearer {url.password}", "Content-Type": "application/json"}
    connection.request("POST", f"/{route}", json.dumps(REQUESTS[route]), headers)
    sleepers(server[1])
    connection.close()
    wait_until_idle(server)


def test_the_server_ends_its_runs_and_says_that_there_is_no_verdict():
    with ThreadPoolExecutor() as threads, reward_server() as (url, server):
        pending = [
            threads.submit(httpx.post, f"{url}/{route}", json=body, timeout=60, trust_env=False)
            for route, body in REQUESTS.items()
        ]
        metrics = f"{url}/metrics"
        wait_until(lambda: "murphy_pending 21.0" in httpx.get(metrics, trust_env=False).text)
        running = sleepers(server, at_least=2)
        server.send_signal(signal.SIGINT)
        # Requests that outlast a graceful shutdown would get 500.
        assert [future.result().status_code for future in pending] == [503, 503]
        assert (server.wait(60), have_ended(running)) == (0, True)
