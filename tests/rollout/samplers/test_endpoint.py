"""A server's errors are never answers, and it is left alone for as long as it asks."""

import asyncio
import contextlib
import http.server
import json
import sys
import threading
import time
from email.utils import formatdate

import pytest

from murphy.evaluation.records import EvalSettings
from murphy.rollout.endpoint_model import EndpointModel
from murphy.rollout.samplers.base import SamplerError
from murphy.rollout.samplers.endpoint import Endpoint, Refused
from murphy.scripts.main import main

CHAT = "/v1/chat/completions"
MODELS = {"data": [{"id": "model"}]}


def choice(content="", finish_reason="stop", **more):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason, **more}]}


@contextlib.contextmanager
def serving(*replies, listing=((200, MODELS),)):
    """Gives each (status, body, Retry-After) once, and then the last. Notes when it is asked."""
    queues, times = {"POST": list(replies), "GET": list(listing)}, []

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            times.append(time.time())
            queue = queues[self.command]
            status, body, *retry_after = queue.pop(0) if len(queue) > 1 else queue[0]
            self.send_response(status)
            for value in retry_after:
                self.send_header("Retry-After", value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", times
        server.shutdown()


def generate(url, patience=0.02):
    return asyncio.run(Endpoint(url, patience=patience).generate(CHAT, {}))


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "overloaded", "code": 503}},
        {"error": "overloaded", **choice()},
        {"object": "error", "message": "overloaded"},
        choice("def f(", error={"message": "overloaded"}),
        choice("def f(", "error"),
        choice("def f(", "abort"),
        choice(None, None),
        {"choices": []},
        {"choices": [{"finish_reason": "stop"}]},
        [],
        "<html>Gateway</html>",
    ],
    ids=str,
)
def test_an_error_with_the_status_200_is_retried_and_then_raised(body):
    with serving((200, body), (200, choice("fine"))) as (url, _):
        assert generate(url) == choice("fine")
    with serving((200, body)) as (url, _), pytest.raises(SamplerError, match="200 with an error"):
        generate(url)


def test_an_empty_answer_is_still_an_answer():
    with serving((200, choice(None, "length") | {"error": None})) as (url, times):
        assert (generate(url)["choices"], len(times)) == (choice(None, "length")["choices"], 1)


def test_such_an_errors_own_code_counts():
    with serving((200, {"error": {"message": "bad key", "code": "401"}})) as (url, times):
        with pytest.raises(Refused, match="bad key") as caught:
            generate(url)
        assert (caught.value.status, len(times)) == (401, 1)
    too_long = {"error": {"message": "over the context length", "code": 400}}
    with serving((200, too_long), (200, choice("shorter"))) as (url, _):
        reply = EndpointModel(url, None, EvalSettings().sampling).reply([[], []], seed=0)
        assert asyncio.run(reply).text == "shorter"


def test_an_evaluation_ends_with_the_error_and_scores_nothing(tmp_path, capsys):
    with serving((200, choice(error={"message": "no credit", "code": 402}))) as (url, _):
        assert main(f"eval {url} --tasks starter:test --limit 1 --out {tmp_path}".split()) == 1
    assert "no credit" in capsys.readouterr().err
    assert not (tmp_path / "summary.json").exists()


def test_retry_after_is_obeyed_beyond_patience_and_by_all_requests():
    async def two(endpoint):
        first = asyncio.create_task(endpoint.generate(CHAT, {}))
        while not endpoint._quiet_until:
            await asyncio.sleep(0.01)
        return await asyncio.gather(first, endpoint.generate(CHAT, {}))

    with serving((429, {}, "0.5"), (200, choice("fine"))) as (url, times):
        assert asyncio.run(two(Endpoint(url, patience=0))) == [choice("fine")] * 2
    assert min(times[1:]) >= times[0] + 0.5


def test_it_may_be_a_date_and_holds_for_the_list_of_models():
    date = int(time.time()) + 2
    with serving(listing=[(503, {}, formatdate(date, usegmt=True)), (200, MODELS)]) as (url, times):
        assert Endpoint(url).models() == MODELS["data"]
    assert times[1] >= date


@pytest.mark.parametrize(
    ("value", "message"),
    [("86400", "adds up to 86400 seconds"), *((text, "does not answer") for text in ("0", "soon"))],
)
def test_a_useless_retry_after_ends_in_an_error(value, message):
    with serving((429, {}, value)) as (url, _), pytest.raises(SamplerError, match=message):
        generate(url)


def test_solve_takes_an_endpoint_and_tells_its_errors_from_failed_tests(capfd):
    code, options = "def add(a, b):\n    return a + b", ["--python", sys.executable]
    options += ["--prompt", "Write add(a, b).", "--tests", "assert add(1, 2) == 3"]
    with serving((200, choice("No idea.")), (200, choice(f"```python\n{code}\n```"))) as (url, _):
        assert (main(["solve", url, *options]), capfd.readouterr().out) == (0, code + "\n")
    with serving((401, {"error": "bad key"})) as (url, _):
        assert (main(["solve", url, *options]), capfd.readouterr().out) == (2, "")
