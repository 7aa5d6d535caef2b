"""Who gets into `murphy serve`, and how our client finds its token."""

import contextlib
import http.server
import socket
import threading

import httpx
import psutil
import pytest
import sandbox_fusion as fusion
from helpers import RIGHT, WRONG, reward_server, task

from murphy.common.errors import InputError, SandboxError
from murphy.common.urls import without_credentials
from murphy.rewards import RemoteScorer
from murphy.scripts.serve import main


@pytest.fixture(scope="module")
def server():
    with reward_server("--allow-host", "Proxy.example") as started:
        yield started


def status(url, **headers):
    return httpx.get(url, headers=headers, timeout=60, trust_env=False).status_code


@contextlib.contextmanager
def stranger(host, port):
    """Another program on a port. Yields the Authorization headers that it is sent."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(503)
            self.end_headers()

    class Server(http.server.HTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    with Server((host, port), Handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        try:
            yield seen
        finally:
            other.shutdown()


def test_only_health_goes_without_the_token(server):
    printed, plain = server[0], without_credentials(server[0])
    for route in ("score", "run_code"):
        assert httpx.post(f"{plain}/{route}", json={}, trust_env=False).status_code == 401
    for route in ("metrics", "openapi.json", "docs"):
        assert (status(f"{plain}/{route}"), status(f"{printed}/{route}")) == (401, 200)
    assert status(f"{plain}/health") == 200


def test_foreign_hosts_and_origins_are_refused_even_with_the_token(server):
    metrics = f"{server[0]}/metrics"
    assert (status(metrics, Host="evil.example"), status(metrics, Origin="null")) == (400, 403)
    assert status(metrics, Host="proxy.example") == status(metrics, Host="localhost:9") == 200


def test_our_client_finds_the_token_and_the_printed_address_works(server, monkeypatch):
    printed, plain = server[0], without_credentials(server[0])
    monkeypatch.setenv("MURPHY_TOKEN", "that of a server elsewhere")
    token = httpx.URL(printed).password
    for url in (printed, plain, f"{plain}/", plain.replace("127.0.0.1", "localhost")):
        with RemoteScorer(url) as remote:
            assert (remote.score(task(), RIGHT).solved, token in remote.description) == (
                True,
                False,
            )
    with pytest.raises(InputError, match=r"401.*address that `murphy serve` printed"):
        RemoteScorer(plain, token="wrong")
    request = fusion.RunCodeRequest(code="print(6)", language="python")
    assert fusion.run_code(request, printed, max_attempts=1).run_result.stdout == "6\n"
    parent = psutil.Process(server[1].pid)
    for process in (parent, *parent.children()):
        assert token not in str([process.cmdline(), process.environ()])


def test_the_other_address_of_localhost_is_not_sent_the_token(server):
    port = httpx.URL(server[0]).port
    with contextlib.ExitStack() as stack:
        try:
            seen = stack.enter_context(stranger("::1", port))
        except OSError:
            pytest.skip("needs IPv6")
        RemoteScorer(f"http://localhost:{port}").close()
        with pytest.raises(SandboxError, match="503"):
            RemoteScorer(f"http://[::1]:{port}", patience=0)
    assert seen == [None]


@pytest.mark.slow
def test_a_client_follows_a_restart_and_tells_no_stranger_the_token():
    unwritable = {"HOME": "/proc/absent", "MURPHY_CACHE": "/proc/absent"}
    with contextlib.ExitStack() as stack:
        printed, process = stack.enter_context(reward_server(**unwritable))
        plain, port = without_credentials(printed), httpx.URL(printed).port
        remote = stack.enter_context(RemoteScorer(plain, judge="shared"))
        process.kill()
        process.wait()
        with stranger("127.0.0.1", port) as seen:
            waiting = remote.submit(task(), WRONG)
            with pytest.raises(SandboxError, match="503"):
                RemoteScorer(plain, patience=0.2)
        assert set(seen) == {None}
        again, _ = stack.enter_context(reward_server("--port", str(port)))
        assert (again != printed, waiting.result().passed) == (True, 1)


def test_beyond_loopback_a_token_must_be_given(monkeypatch):
    monkeypatch.delenv("MURPHY_TOKEN", raising=False)
    for host in ("0.0.0.0", "", "::"):
        with pytest.raises(InputError, match="needs a token"):
            main(["--host", host])
    with pytest.raises(InputError, match="without a port"):
        main(["--allow-host", "proxy:80"])


def test_a_given_token_is_neither_printed_nor_stored(tmp_path):
    folders = {"MURPHY_CACHE": str(tmp_path), "TMPDIR": str(tmp_path)}
    with reward_server(MURPHY_TOKEN="sesame", **folders) as (printed, _):
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert not any(b"sesame" in path.read_bytes() for path in files)
        assert (printed, status(f"{printed}/metrics")) == (without_credentials(printed), 401)
        RemoteScorer(printed, "sesame").close()
