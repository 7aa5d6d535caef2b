"""The reward server's routes, and its client's retries and failover."""

import base64
import http.client
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
import sandbox_fusion as fusion
from helpers import RIGHT, UNITTEST, WRONG, free_port, reward_server, task, wait_until

from murphy.common.errors import SandboxError
from murphy.rewards import RemoteScorer
from murphy.rewards.server.wire import MAX_REQUEST_BYTES

SLOW = "import time; time.sleep(1)\n" + RIGHT


def batch(*codes):
    return {"submissions": [{"code": code, "suite": {"source": UNITTEST}} for code in codes]}


@pytest.fixture(scope="module")
def server():
    with reward_server("--max-queue", "4") as started:
        yield started


@pytest.fixture
def api(server):
    with httpx.Client(base_url=server[0], timeout=60, trust_env=False) as client:
        yield client


def test_a_batch_comes_back_in_order_and_is_counted(api):
    assert api.post("/score", json=batch(RIGHT, WRONG, "")).json()["rewards"] == [1, 0.25, 0]
    assert 'murphy_verdicts_total{reason="wrong_answer",status="fail"}' in api.get("/metrics").text
    assert set(api.get("/openapi.json").json()["paths"]) == {
        "/score",
        "/run_code",
        "/health",
        "/metrics",
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"timeout": 0}, "timeout"),
        ({"code": "x" * (2**20 + 1)}, "code"),
        ({"surprise": 1}, "surprise"),
        ({"suite": {"source": "def ("}}, "not valid Python"),
        ({"suite": {"source": "x = 1"}}, "no tests"),
        ({"suite": {"source": UNITTEST, "files": {"../x": ""}}}, "inside the working folder"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(api, change, cause):
    response = api.post("/score", json={"submissions": [batch(RIGHT)["submissions"][0] | change]})
    assert (response.status_code, cause in response.text, len(response.text) < 500) == (
        422,
        True,
        True,
    )


def test_too_large_a_request_is_refused_before_it_is_read(server, api):
    url = httpx.URL(server[0])
    connection = http.client.HTTPConnection(url.host, url.port, timeout=30)
    headers = {"Authorization": f"Bearer {url.password}", "Content-Length": MAX_REQUEST_BYTES + 1}
    connection.request("POST", "/score", headers=headers)
    assert connection.getresponse().status == 413
    chunks = (b" " * 2**20 for _ in range(65))
    assert (
        api.post("/score", content=chunks, headers={"Content-Type": "application/json"}).status_code
        == 413
    )
    assert api.post("/score", json=batch(*[RIGHT] * 5)).status_code == 413


@pytest.mark.slow
def test_a_full_queue_pushes_back_and_the_client_waits(server, api):
    with ThreadPoolExecutor() as threads:
        filling = threads.submit(api.post, "/score", json=batch(*[SLOW] * 4))
        wait_until(lambda: "murphy_pending 4.0" in api.get("/metrics").text)
        refusal = api.post("/score", json=batch(RIGHT))
        assert (
            refusal.status_code,
            refusal.headers["Retry-After"],
            api.get("/health").status_code,
        ) == (429, "1", 200)
        with RemoteScorer(server[0], patience=0.1) as remote:
            assert all(
                verdict.solved
                for verdict in remote.score_all((task(), f"{RIGHT}# {n}") for n in range(20))
            )
        assert filling.result().json()["rewards"] == [1] * 4


def test_health_runs_code_and_dead_workers_are_replaced(server, api):
    assert api.get("/health").json()["status"] == "ok"
    for worker in psutil.Process(server[1].pid).children(recursive=True):
        worker.kill()
    wait_until(
        lambda: (
            api.get("/health").status_code == 200
            and any(item.status() != "zombie" for item in psutil.Process(server[1].pid).children())
        )
    )
    assert api.post("/score", json=batch(RIGHT)).json()["rewards"] == [1]


def test_the_real_sandbox_fusion_client(server):
    def run(code, **options):
        return fusion.run_code(
            fusion.RunCodeRequest(code=code, language="python", **options),
            server[0],
            max_attempts=1,
        )

    code = (
        "import sys; print(input() + open('d/in').read()); print('note', file=sys.stderr)\n"
        "out = open('out', 'w'); out.write('made')"
    )
    done = run(
        code, stdin="a\n", files={"d/in": base64.b64encode(b"b").decode()}, fetch_files=["out"]
    )
    assert (done.status, done.run_result.stdout, done.run_result.stderr) == (
        fusion.RunStatus.Success,
        "ab\n",
        "note\n",
    )
    assert base64.b64decode(done.files["out"]) == b"made"
    for code, exit_code, text in (
        ("1 / 0", 1, "ZeroDivisionError"),
        ("def (", 1, "SyntaxError"),
        ("exit(3)", 3, ""),
        ("exit('why')", 1, "why"),
        ("print(gcd(4, 6))", 1, "NameError"),  # plain Python, without the contest conventions
        ("f = lambda n: n and f(n - 1)\nf(5000)", 1, "RecursionError"),
        ("print(10 ** 5000)", 1, "ValueError"),
    ):
        failed = run(code)
        assert (failed.status, failed.run_result.return_code, text in failed.run_result.stderr) == (
            fusion.RunStatus.Failed,
            exit_code,
            True,
        )
    assert (
        run("while True: pass", run_timeout=0.2).run_result.status
        == fusion.CommandRunStatus.TimeLimitExceeded
    )


@pytest.mark.slow
def test_the_client_fails_over_and_a_dead_grader_is_an_error():
    with (
        reward_server() as (first, doomed),
        reward_server() as (second, last),
        RemoteScorer([first, second], patience=1) as remote,
    ):
        workers = psutil.Process(doomed.pid).children(recursive=True)
        futures = [remote.submit(task(), f"{SLOW}# {n}") for n in range(8)]
        threading.Timer(0.5, doomed.kill).start()
        assert all(future.result().solved for future in futures)
        last.kill()
        with pytest.raises(SandboxError, match="no reward server gave a verdict"):
            remote.score(task(), WRONG)
        assert not psutil.wait_procs(workers, timeout=30)[1]


@pytest.mark.slow
def test_replicas_that_would_judge_differently_are_refused(server):
    with (
        reward_server("--memory-mb", "100") as (other, _),
        RemoteScorer([server[0], other]) as remote,
        pytest.raises(SandboxError, match="differs"),
    ):
        remote.score_all((task(), f"{SLOW}# {n}") for n in range(2))
    with pytest.raises(SandboxError, match="murphy serve"):
        RemoteScorer(f"http://127.0.0.1:{free_port()}", patience=0.1)


@pytest.mark.slow
def test_shutdown_finishes_the_requests_in_progress():
    with reward_server() as (url, process), ThreadPoolExecutor() as threads:
        pending = threads.submit(
            httpx.post, f"{url}/score", json=batch(SLOW), timeout=60, trust_env=False
        )
        wait_until(
            lambda: "murphy_pending 1.0" in httpx.get(f"{url}/metrics", trust_env=False).text
        )
        workers = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert (pending.result().json()["rewards"], process.wait(60)) == ([1], 0)
        assert not any(worker.is_running() for worker in workers)
