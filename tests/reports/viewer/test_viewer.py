import re
import signal
import subprocess
import sys

import httpx
import pytest
from helpers import wait_until
from synthetic import (
    VIEWER_TOKEN,
    first_solved,
    make_tree,
    serving,
    write_evaluation,
    write_run,
    write_tokenizer,
    write_trees,
)

from murphy.common.cache import cache_folder
from murphy.common.errors import InputError
from murphy.common.files import read_bytes
from murphy.common.listening import listen
from murphy.common.token_files import find_server
from murphy.reports.viewer.app import HOST
from murphy.reports.viewer.overview import thinned
from murphy.reports.viewer.routes import Routes
from murphy.reports.viewer.tree_index import TreeIndex
from murphy.scripts.view import main


@pytest.fixture
def run(tmp_path):
    run = write_run(tmp_path / "run")
    for step in (1, 2, 3):
        write_trees(
            run,
            step,
            [make_tree(f"t/{number}", step, repaired=number != 1) for number in range(20)],
        )
    return run


@pytest.fixture
def url(run):
    with serving(run) as url:
        yield url


def api(url, path, token=VIEWER_TOKEN, **parameters):
    return httpx.get(
        f"{url}/api/{path}", params=parameters | {"token": token}, trust_env=False
    ).json()


def search(index, *, step=None, task="", outcome="", offset=0, seconds=60):
    return index.search(
        step=step, task=task, outcome=outcome, offset=offset, limit=50, seconds=seconds
    )


def test_filters_and_pages(run):
    index = TreeIndex(run)
    filters = [
        {},
        {"step": 2},
        {"task": "t/1"},
        {"task": "/1"},
        {"outcome": "repaired"},
        {"outcome": "unsolved"},
    ]
    assert [search(index, **one)["matches"] for one in filters] == [60, 20, 3, 33, 57, 3]
    assert [(tree["step"], tree["number"]) for tree in search(index, offset=58)["trees"]] == [
        (1, 18),
        (1, 19),
    ]


def test_indexing_is_spread_over_requests_with_the_wanted_step_first(run):
    index = TreeIndex(run)
    first = search(index, step=1, seconds=0)
    assert (first["matches"], first["pending"]) == (20, 2)
    assert [search(index, seconds=0)["pending"] for _ in range(3)] == [1, 0, 0]


def test_index_follows_a_resumed_run(run):
    index = TreeIndex(run)
    search(index)
    run.trees(3).unlink()
    write_trees(run, 2, [make_tree("again", 2)])
    assert (index.tree(3, 0), index.tree(2, 5), index.tree(2, 0)["task_id"]) == (
        None,
        None,
        "again",
    )
    assert search(index)["total_trees"] == 21


def test_a_damaged_line_is_named_and_the_rest_is_shown(run):
    run.trees(3).write_bytes(b'{"task_id": "cut\n' + read_bytes(run.trees(3)))
    index = TreeIndex(run)
    found = search(index)
    assert found["total_trees"] == 60
    assert found["problems"][0].startswith("step-000003.jsonl.gz, line 1: not a tree")
    assert index.tree(3, 20)["task_id"] == "t/19"


def test_odd_model_output_is_served(run, url):
    text = '"completion_ids": [1, \ud800'
    tree = make_tree(text, 4, text=text)
    tree.nodes[0].advantage = tree.nodes[0].reward = tree.nodes[0].rewards["own"] = float("nan")
    write_trees(run, 4, [tree])
    served = api(url, "trees/4/0")
    assert (served["task_id"], served["nodes"][0]["feedback"], served["nodes"][0]["advantage"]) == (
        text,
        text,
        None,
    )
    assert served["nodes"][0]["rewards"] == {"own": None}


def test_server_answers_only_its_own_host_and_files(url):
    with httpx.Client(base_url=url, auth=("", VIEWER_TOKEN), trust_env=False) as client:
        assert client.get("/api/trees", headers={"Host": "localhost:9"}).status_code == 200
        assert client.get("/api/trees", headers={"Host": "viewer.example"}).status_code == 400
        for path in (
            "/run.json",
            "/__init__.py",
            "/..%2fviewer.py",
            "/api/trees/1/-1",
            "/api/trees/9/0",
            "/api/trees/1/0/7/prompt",
            "/api/trees?run=..",
            "/api/evaluation?id=..",
        ):
            assert client.get(path).status_code == 404


def test_wrong_folder_and_busy_port_get_short_messages(run, tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        main([str(tmp_path / "absent")])
    with pytest.raises(InputError, match=f"not a training run.*try {run.path}"):
        main([str(tmp_path)])
    with listen(HOST, 0) as taken, pytest.raises(InputError, match=r"is in use.*--port"):
        main([str(run.path), "--port", str(taken.getsockname()[1])])


def test_no_route_answers_without_the_token(run, url):
    paths = [route.path for route in Routes([run.path]).router().routes]
    assert len(paths) > 5
    for path in paths:
        address = url + re.sub(r"{\w+}", "1", path)
        for query in ({}, {"token": "wrong"}):
            assert httpx.get(address, params=query, trust_env=False).status_code == 401


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_command_serves_until_interrupted(run, tmp_path, ending):
    command = [sys.executable, "-m", "murphy.scripts", "view", str(run.path), "--port", "0"]
    log = tmp_path / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output) as process:
        try:
            printed = wait_until(lambda: re.search(r"(http://\S+)/\?token=(\S+) ", log.read_text()))
            url, token = printed.groups()
            assert "murphy view" in httpx.get(printed[0].strip(), trust_env=False, timeout=30).text
            assert api(url, "trees", token=token)["total_trees"] == 60
            assert (find_server(url).token, log.stat().st_mode & 0o077) == (token, 0)
            process.send_signal(ending)
            assert process.wait(30) == 0
            assert all(token not in path.read_text() for path in cache_folder().glob("servers/*"))
        finally:
            process.kill()


def test_a_prompt_is_decoded_only_by_the_runs_own_tokenizer(run, url):
    tree = make_tree("t", 4, text="4 5")
    write_trees(run, 4, [tree])
    assert "no tokenizer.json is in the run" in api(url, "trees/4/0/0.1/prompt")["problem"]
    write_tokenizer(run.checkpoint(2), "0 1 2 3 4 5")
    assert api(url, "trees/4/0/0.1/prompt") == {"text": "1 2 3"}
    write_tokenizer(run.checkpoint(2), "a b c d e f")
    assert "not the tokenizer that this run used" in api(url, "trees/4/0/0.1/prompt")["problem"]


def test_unfinished_and_damaged_evaluations_leave_the_others_readable(run, url):
    outcomes = {"t/0": "1 01", "t/1": "00 00"}
    for step in (0, 1, 2):
        write_evaluation(run.evaluation(step), outcomes, name="same", protocol={"temperature": 1})
    journal = run.evaluation(1) / "episodes.jsonl"
    whole = journal.read_text()
    journal.write_text(whole[: whole.index("\n") + 20])
    (run.evaluation(2) / "eval.json").write_text("{")
    folder, scores = api(url, "folder"), api(url, "scores")["scores"]
    assert [one["name"] for one in folder["evaluations"]] == [one["id"] for one in scores]
    assert "step-000002/eval.json, line 1: not valid JSON" in folder["problems"][0]
    assert [(one["episodes"], one["pass1"]) for one in scores] == [(4, [0.25, 0.5]), (1, [1, 1])]
    assert "not valid JSON" in api(url, "evaluation", id="evaluations/step-000002")["detail"]
    journal.write_text(whole)
    assert api(url, "scores")["scores"][1]["episodes"] == 4


def test_a_run_and_evaluations_from_elsewhere_open_together(run, tmp_path):
    base = write_evaluation(tmp_path / "evals" / "base", first_solved(2))
    tuned = write_evaluation(tmp_path / "evals" / "tuned", first_solved(9, tasks=30))
    with serving(run, base, tuned) as url:
        assert api(url, "trees")["total_trees"] == 60
        found = api(url, "evaluation/difference", a="evals/base", b="evals/tuned", iteration=3)
        task = api(url, "task", id="t/5")
    assert (found["p_value"], found["significant"]) == ("0.016", True)  # 7 to 0
    assert found["differences"][0].startswith("The tasks differ")
    assert [tree["step"] for tree in task["trees"]] == [1, 2, 3]
    assert [one["episodes"] for one in task["evaluations"]] == [[["wrong_answer"]], [["passed"]]]


def test_a_long_curve_is_thinned_to_means():
    points = thinned([(step, step % 2) for step in range(1, 1001)])
    assert points == [(step, 0.5) for step in range(10, 1001, 10)]
