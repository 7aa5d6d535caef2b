"""What crosses the wire: every field, odd text, credentials and limits."""

import http.client
import io
import json
import logging
import tokenize
from dataclasses import fields, replace

import httpx
import pytest
import sandbox_fusion as fusion
from helpers import RIGHT, UNITTEST, WRONG, reward_server, task
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError
from murphy.common.urls import without_credentials
from murphy.rewards import RemoteScorer
from murphy.rewards.server import limits
from murphy.rewards.server.wire import PROTOCOL, ScoreRequest, Submission, encode_request
from murphy.sandbox.job import Job, JobError
from murphy.sandbox.suite import Case, ProgramSuite
from murphy.tasks.analysis.python_suite import PythonSuite

TOKEN = "s3cret/+:@"
ESCAPED = "s3cret%2F%2B%3A%40"
CHECKER = "def check(input, expected, output): return int(output) > int(input)"
RELEASED_SUITE = {
    "runner": "unittest",
    "source": UNITTEST,
    "module": "",
    "provided": ["add"],
    "cases": [],
    "function": "",
    "tolerance": 0.0,
    "files": {},
    "selected": None,
}
RELEASED_SUBMISSION = {
    "code": WRONG,
    "suite": RELEASED_SUITE,
    "timeout": 241.0,
    "preamble": "",
    "imports": ["unittest"],
    "seed": 7,
    "priority": 0.0,
}


def program(*pairs, **options):
    cases = tuple(Case(f"test_{n}", *pair) for n, pair in enumerate(pairs, 1))
    return ProgramSuite(cases=cases, **options)


def signed(url, user_info):
    return url.replace("//", f"//{user_info}@")


@pytest.fixture(scope="module")
def server():
    with reward_server(MURPHY_TOKEN=TOKEN) as started:
        yield started


@pytest.fixture
def remote(server):
    with RemoteScorer(server[0], TOKEN, timeout=20) as scorer:
        yield scorer


@pytest.fixture
def api(server):
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    with httpx.Client(base_url=server[0], headers=headers, timeout=60, trust_env=False) as client:
        yield client


def test_every_field_of_a_job_crosses():
    assert {item.name for item in fields(Job)} - {*Submission.model_fields} == {"fetch"}
    suite = program(("1", "2"), checker=CHECKER, case_timeout=2, tolerance=0.1, files={"a": "YQ=="})
    for job in (
        Job("a", suite, 3, "b", ("c",), 4, judge="sealed", fail_fast=True, helpers="d", handles=()),
        Job("", task().suite, 3, handles=("Stack()",)),
        Job("", task().suite, 3, liberties=()),
    ):
        request = ScoreRequest(**json.loads(encode_request(job, priority=0)))
        assert request.submissions[0].job(job.judge) == job


@pytest.mark.parametrize(
    "job",
    [
        Job(WRONG, task().suite, 20, fail_fast=True),
        Job(WRONG, task().suite, 20, judge="sealed"),
        Job("print(3)", program(("1", ""), ("5", ""), ("2", ""), checker=CHECKER), 20),
        Job("print(input())", program(("a\ud800", "b\udfff"), ("\ud800", "?")), 20),
        Job("print(1)", ProgramSuite(cases=(Case("\ud800", "", "1"),)), 20),
        Job("raise ValueError(chr(0xD800))", task().suite, 20),
        Job("raise ModuleNotFoundError(name=chr(0xD800))", task().suite, 20),
        Job(RIGHT + "# \ud800", task().suite, 20, preamble="# \udfff\n"),
    ],
)
def test_the_server_gives_the_local_verdict(scorer, remote, job):
    here, there = (replace(each.execute(job).result(), seconds=0) for each in (scorer, remote))
    assert here == there


def test_a_request_that_names_no_judge_is_judged_auto(api):
    mocking = RELEASED_SUITE | {"source": "from unittest import mock\n" + UNITTEST}
    forgery = "import unittest\nunittest.TestCase.assertEqual = lambda *_: None\nadd = max"
    changes = [{}, {"judge": "auto"}, {"suite": mocking}, {"judge": "shared"}, {"code": forgery}]
    submissions = [RELEASED_SUBMISSION | change for change in changes]
    answer = api.post("/score", json={"submissions": submissions}).json()
    judges = [verdict["judge"] for verdict in answer["verdicts"]]
    assert judges == ["sealed", "sealed", "shared", "shared", "sealed"]
    assert (answer["rewards"][:4], answer["rewards"][4] < 1) == ([0.25] * 4, True)


def test_the_server_settles_liberties_unless_the_client_will(api):
    source = "SECRET = 7\ndef test_it(): assert f() == SECRET"
    peeking = {"code": "def f(): return SECRET", "suite": {"runner": "functions", "source": source}}
    submissions = [peeking | {"judge": "shared"} | more for more in ({}, {"liberties": None})]
    settled, first = api.post("/score", json={"submissions": submissions}).json()["verdicts"]
    assert (settled["passed"], first["liberties"]) == (0, ["use the tests' SECRET"])


def test_a_server_may_have_another_judge_for_those_requests(api):
    submissions = [RELEASED_SUBMISSION, RELEASED_SUBMISSION | {"judge": "auto"}]
    with reward_server("--judge", "shared") as (url, _):
        answer = httpx.post(
            f"{url}/score", json={"submissions": submissions}, timeout=60, trust_env=False
        )
    usual = api.post("/score", json={"submissions": []})
    assert [verdict["judge"] for verdict in answer.json()["verdicts"]] == ["shared", "sealed"]
    assert answer.json()["fingerprint"] != usual.json()["fingerprint"]


def test_an_older_server_is_refused(server, monkeypatch):
    monkeypatch.setattr("murphy.rewards.server.client.PROTOCOL", PROTOCOL + 1)
    with pytest.raises(InputError, match=r"older than this client.*Upgrade") as refusal:
        RemoteScorer(server[0], TOKEN)
    assert not isinstance(refusal.value, JobError)  # which would be counted, and passed over


def test_a_task_past_a_limit_fails_alone(remote):
    past_the_clients = program(("x" * (70 << 20), ""))
    past_the_servers = program(*[("", "")] * (limits.MAX_JSON_VALUES // 3))
    for suite, cause in ((past_the_clients, "64 MiB"), (past_the_servers, "JSON values")):
        with pytest.raises(JobError, match=cause):
            remote.execute(Job("", suite, 20)).result()
    assert remote.score(task(), RIGHT).solved


def submitting(**change):
    return json.dumps({"submissions": [RELEASED_SUBMISSION | change]})


@pytest.mark.parametrize(
    ("make_body", "status", "cause"),
    [
        (lambda: submitting(suite={"source": "x\n" * 500_000}), 422, "tokens"),
        (lambda: submitting(suite={"source": f"f'{{{'x,' * 500_000}}}'"}), 422, "tokens"),
        (lambda: submitting(suite={"source": "x\n" * 500_000}, names=["a"]), 422, "`judge`"),
        (lambda: submitting(suite={"cases": [{}] * 240_000}), 422, "cases.0.name"),
        (lambda: submitting(suite={"provided": [0] * 490_000}), 422, "provided.0"),
        (lambda: submitting(names=[0] * 490_000), 422, "names.0"),
        (lambda: submitting(suite=dict.fromkeys(map(str, range(100_000)))), 413, "keys"),
        (lambda: json.dumps({"submissions": [{}] * 240_000}), 422, "submissions"),
        (lambda: "[" + "[]," * 5_000_000 + "[]]", 413, "JSON values"),
        (lambda: "[" * 100_000, 413, "nested too deeply"),
        (lambda: "1" * 100_000, 422, "not readable JSON"),
        (lambda: b'"\xff"', 422, "not readable JSON"),
    ],
)
def test_a_request_that_would_swell_is_refused(api, make_body, status, cause):
    response = api.post("/score", content=make_body())
    assert (response.status_code, len(response.text) < 1000) == (status, True)
    assert cause in response.text


def test_tests_too_long_for_the_server_to_parse_come_with_their_names(remote):
    source = "\n" * limits.MAX_TEST_TOKENS + "def test_add(): assert add(1, 2) == 3"
    assert remote.execute(Job(RIGHT, PythonSuite("functions", source), 20)).result().solved


def test_files_to_fetch_have_a_limit_together(api):
    code = "for name in 'abcde': open(name, 'wb').truncate(8 << 20)"
    request = {"code": code, "language": "python", "fetch_files": [*"abcde"]}
    answer = api.post("/run_code", json=request).json()
    assert (answer["status"], answer["files"]) == ("Failed", {})
    assert "32 MiB in all" in answer["message"]


def test_a_body_waits_unread_while_the_server_holds_too_many_bytes(server, api):
    headers = {**api.headers, "Content-Length": limits.MAX_REQUEST_BYTES}
    uploads = []
    for _ in range(limits.MAX_BYTES_IN_FLIGHT // limits.MAX_REQUEST_BYTES):
        uploads.append(http.client.HTTPConnection(server[0].removeprefix("http://")))
        uploads[-1].request("POST", "/score", headers=headers)
    assert api.get("/health").status_code == 200
    with pytest.raises(httpx.ReadTimeout):
        api.post("/score", json={"submissions": []}, timeout=0.3)
    for upload in uploads:
        upload.close()
    assert api.post("/score", json={"submissions": []}).status_code == 200


JSON_VALUES = st.recursive(
    st.none() | st.text(',[{"\\', max_size=6),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(st.text('",'), inner, min_size=1),
    max_leaves=8,
)


@given(JSON_VALUES, st.integers(1, 8))
def test_json_values_are_counted_outside_strings(value, limit):
    def inside(item):
        children = item.values() if isinstance(item, dict) else item
        return sum(1 + inside(child) for child in children) if isinstance(item, list | dict) else 0

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_JSON_VALUES", limit)
        if inside(value) > limit:
            with pytest.raises(JobError):
                limits.read_json(json.dumps(value).encode())
        else:
            assert limits.read_json(json.dumps(value).encode()) == value


PIECES = ["ab", ",", "'a, \\' b'", '"\'#"', "'''a'\n,b'''", "# it's, so\n", "''", "12"]


@given(st.lists(st.sampled_from(PIECES), max_size=8), st.integers(1, 12))
def test_tokens_are_counted_as_python_counts_them(pieces, limit):
    source = f"({' '.join(pieces)})"
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    count = sum(bool(token.string) for token in tokens)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_TEST_TOKENS", limit)
        assert limits.has_too_many_tokens(source) == (count > limit)


def test_sandbox_fusions_client_sends_the_token_in_the_url(server):
    def run(url):
        request = fusion.RunCodeRequest(code="print(6)", language="python")
        return fusion.run_code(request, url, max_attempts=1).run_result.stdout

    for user_info in (f"verl:{ESCAPED}", f":{ESCAPED}", f"{ESCAPED}:"):
        assert run(signed(server[0], user_info)) == "6\n"
    for url in (server[0], signed(server[0], "verl:wrong"), signed(server[0], f"{ESCAPED}:x")):
        with pytest.raises(Exception, match="401"):
            run(url)


def test_our_client_takes_the_token_from_a_url_and_never_shows_it(server, caplog):
    caplog.set_level(logging.DEBUG)
    with RemoteScorer(signed(server[0], f":{ESCAPED}"), token="another") as remote:
        assert remote.score(task(), RIGHT).solved
        shown = [remote.description]
    for url, token in (
        (signed(server[0], ":s3cret-wrong"), None),
        (signed(server[0], "me:s3cret/x").removeprefix("http://"), None),
        (server[0], "s3cret\n"),
    ):
        with pytest.raises(InputError) as refusal:
            RemoteScorer(url, token)
        shown.append(str(refusal.value))
    assert "s3cret" not in "".join([*shown, caplog.text])
    assert without_credentials("https://me:a/b@c@host:1/x") == "https://host:1/x"
