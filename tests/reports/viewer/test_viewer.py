import signal
import subprocess
import sys
import threading

import httpx
import pytest
from synthetic import HOSTILE, chromium_page, make_tree, write_run, write_trees

from murphy.common.errors import InputError
from murphy.common.files import read_bytes
from murphy.reports.viewer.app import create_server, listen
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
    server = create_server(run)
    with listen(0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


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
    tree.nodes[0].advantage = float("nan")
    write_trees(run, 4, [tree])
    served = httpx.get(f"{url}/api/trees/4/0", trust_env=False).json()
    assert (served["task_id"], served["nodes"][0]["feedback"], served["nodes"][0]["advantage"]) == (
        text,
        text,
        None,
    )


def test_server_answers_only_its_own_host_and_files(url):
    with httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get("/api/trees", headers={"Host": "localhost:9"}).status_code == 200
        assert client.get("/api/trees", headers={"Host": "viewer.example"}).status_code == 400
        for path in (
            "/run.json",
            "/__init__.py",
            "/..%2fviewer.py",
            "/api/trees/1/-1",
            "/api/trees/9/0",
        ):
            assert client.get(path).status_code == 404


def test_wrong_folder_and_busy_port_get_short_messages(run, tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        main([str(tmp_path / "absent")])
    with pytest.raises(InputError, match=f"not a training run.*try {run.path}"):
        main([str(tmp_path)])
    with listen(0) as taken, pytest.raises(InputError, match=r"is in use.*--port"):
        main([str(run.path), "--port", str(taken.getsockname()[1])])


def test_command_serves_until_interrupted(run):
    command = [sys.executable, "-m", "murphy.scripts", "view", str(run.path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                word
                for word in process.stdout.readline().split()
                if word.startswith("http://127.0.0.1:")
            )
            assert "murphy view" in httpx.get(url, trust_env=False, timeout=30).text
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_browsing_a_live_run(run, url, missing):
    with chromium_page(missing) as (page, requests, errors):
        from playwright.sync_api import expect

        page.goto(url)
        expect(page.locator("#range")).to_have_text("1–50 of 60")
        page.click('.node[value="0.0"]')
        expect(page.locator("#diff .removed")).to_have_text("-    return a - b")
        expect(page.locator("#diff .added")).to_have_text("+    return a + b")
        expect(page.locator("#told")).to_have_text("expected 3, got -1")
        assert page.locator("#node dd").all_inner_texts()[:4] == [
            "1.0000",
            "0.8750",
            "+0.5000",
            "no",
        ]
        page.click("#next")
        expect(page.locator("#range")).to_have_text("51–60 of 60")

        page.select_option("[name=outcome]", "pruned")
        expect(page.locator("#node dd").nth(3)).to_have_text("yes")
        page.select_option("[name=outcome]", "unsolved")
        page.fill("[name=step]", "2")
        expect(page.locator("button.tree")).to_have_text(["t/1step 2 · 0/4 solved"])

        page.select_option("[name=outcome]", "")
        page.fill("[name=step]", "")
        page.fill("[name=task]", "script")
        expect(page.locator("#trees")).to_contain_text("No tree matches")
        write_trees(run, 4, [make_tree(HOSTILE, 4, text=HOSTILE)])
        shown = HOSTILE.replace("\x1b", "\\u001b")
        expect(page.locator("#tree h2")).to_have_text(shown, timeout=15_000)
        expect(page.locator("#feedback")).to_have_text(shown)
        page.click('.node[value="0.0"]')
        expect(page.locator("#diff")).to_contain_text(shown)
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("window.hacked") is None
        assert all(request.startswith(url) for request in requests)
        assert not errors
