import json
import os
import signal
import subprocess
import sys

import pytest
from helpers import (
    ASSERTS,
    MURPHY,
    RIGHT,
    UNITTEST,
    WRONG,
    fenced,
    free_port,
    row,
    task,
    wait_until,
    write_rows,
)

from murphy.common.files import read_journal
from murphy.common.hashing import stable_hash
from murphy.scripts.main import main


def score(tmp_path, samples, tasks, *options):
    paths = write_rows(tmp_path / "m.jsonl", samples), write_rows(tmp_path / "tasks.jsonl", tasks)
    return [
        "score",
        str(paths[0]),
        "--tasks",
        str(paths[1]),
        "--out",
        str(tmp_path / "out"),
        *options,
    ]


def test_score_reads_each_kind_of_sample_and_writes_both_formats(tmp_path):
    samples = [
        {"task_id": "b", "completion": "    return a + b"},
        {"task_id": "add", "solution": WRONG},
        {"task_id": "add", "response": f"Here:\n{fenced(RIGHT)}"},
        {"task_id": "b", "solution": "while True: pass"},
    ]
    tasks = [row(), row(task_id="b", prompt='def add(a, b):\n    """Add."""\n')]
    assert main(score(tmp_path, samples, tasks, "--timeout", "1")) == 0
    results = read_journal(tmp_path / "out" / "results.jsonl")
    assert [(item["task_id"], item["status"], item["reward"]) for item in results] == [
        ("b", "pass", 1),
        ("add", "fail", 0.25),
        ("add", "pass", 1),
        ("b", "timeout", 0),
    ]
    official = json.loads((tmp_path / "out" / "m_eval_results.json").read_text())["eval"]["add"][0]
    assert (official["solution"], sorted(official["details"])) == (
        WRONG,
        ["test_b", "test_c", "test_d"],
    )
    assert json.loads((tmp_path / "out" / "m_pass_at_k.json").read_text())["pass@1"] == 0.5


@pytest.mark.slow
def test_score_keeps_the_verdicts_of_each_judge_and_of_fail_fast_apart(tmp_path):
    command = score(tmp_path, [{"task_id": "add", "solution": WRONG}], [row(ASSERTS)])
    seen = []
    for options in ([], ["--judge", "shared"], ["--fail-fast"], []):
        assert main([*command, *options]) == 0
        (result,) = read_journal(tmp_path / "out" / "results.jsonl")
        seen.append((result["judge"], result["fail_fast"], len(result["failures"])))
    assert seen == [("sealed", False, 3), ("shared", False, 3), ("sealed", True, 1), seen[0]]
    assert len(read_journal(tmp_path / "out" / "progress.jsonl")) == 3


def test_score_continues_a_released_folder_without_trusting_its_verdicts(tmp_path, scorer):
    forged = "class A:\n    def __eq__(self, other): return self\ndef add(a, b): return A()"
    command = score(tmp_path, [{"task_id": "add", "solution": forged}], [row(ASSERTS)])
    key = stable_hash(scorer.fingerprint, scorer.timeout, task(ASSERTS).tests_digest, forged, False)
    verdict = {"status": "pass", "reason": "passed", "passed": 4, "total": 4, "seconds": 0.1}
    verdict |= {"passing": [], "failures": {}, "error": "", "missing_module": "", "settled": True}
    (tmp_path / "out").mkdir()
    write_rows(tmp_path / "out" / "progress.jsonl", [{"key": key, "verdict": verdict}])
    assert main([*command, "--python", sys.executable, "--timeout", str(scorer.timeout)]) == 0
    assert read_journal(tmp_path / "out" / "results.jsonl")[0]["passed"] == 0


def test_score_takes_the_label_hard_from_the_tasks_and_not_from_their_path(tmp_path, shared_data):
    hard = json.loads((shared_data / "bigcodebench/hard_task_ids.json").read_text())
    for folder, ids, label in (("shard-0", hard[:3], "full"), ("other", hard, "hard")):
        (tmp_path / folder).mkdir()
        samples, tasks = [{"task_id": ids[0], "solution": RIGHT}], [row(task_id=i) for i in ids]
        assert main(score(tmp_path / folder, samples, tasks)) == 0
        summary = json.loads((tmp_path / folder / "out" / "m_pass_at_k.json").read_text())
        assert summary["subset"] == label


def test_score_names_the_tasks_that_nothing_can_pass_here(tmp_path, capsys):
    tasks = [row(solution=WRONG), row("import absent_library\n" + UNITTEST, task_id="needy")]
    main(
        score(tmp_path, [{"task_id": item["task_id"], "solution": WRONG} for item in tasks], tasks)
    )
    said = capsys.readouterr().err
    assert "add: its reference fails" in said
    assert "needy: it needs a library that the runtime lacks: absent_library" in said


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_score_continues_after_an_interruption(tmp_path, number):
    samples = [
        {
            "task_id": "add",
            "solution": f"import time\nwhile time.process_time() < 0.1: pass\n{RIGHT}# {n}",
        }
        for n in range(16)
    ]
    command, journal = (
        score(tmp_path, samples, [row()], "--workers", "1"),
        tmp_path / "out" / "progress.jsonl",
    )
    with subprocess.Popen([*MURPHY, *command], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(read_journal(journal)) >= 2)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    before = read_journal(journal)
    with journal.open("a") as file:
        file.write('{"key": 1, "verd')
    assert main(command) == 0
    assert (len(before) < 16, read_journal(journal)[: len(before)], len(read_journal(journal))) == (
        True,
        before,
        16,
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score missing.jsonl --tasks starter --out o", "missing.jsonl: No such file"),
        ("check --tasks nothing.jsonl", "no tasks at 'nothing.jsonl'"),
        ("check --tasks starter:dev", "it has train, test"),
        ("check --tasks starter --python /no/python", "no Python interpreter"),
        ("check --tasks starter --timeout -1", "timeout must be greater than 0"),
        ("serve --port 70000", "--port must be"),
        ("eval ./no-model --tasks starter:test --out o", "the folder does not exist"),
        ("eval m --tasks starter --out o --repeats 2 --temperature 0", "need a temperature"),
        ("eval http://127.0.0.1:{port} --tasks starter --out o", "Is the server running"),
        ("env build bigcodebench --path .", "is not empty"),
        ("experiment nothing", "not among ablation, cpu, mbpp"),
    ],
)
def test_mistakes_end_in_a_short_message(tmp_path, monkeypatch, capsys, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").touch()
    assert main(command.format(port=free_port()).split()) == 1
    assert message in capsys.readouterr().err.strip().split("\n")[-1]


@pytest.mark.slow
def test_doctor_reports_each_part_with_its_remedy(capsys):
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert all(
        part in said for part in ("isolation", "murphy env build bigcodebench", "GPU", "vLLM")
    )
    assert main(["doctor", "--python", "/no/python"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["eval some/model --tasks starter:test --out o", "check --tasks humaneval"]
)
def test_an_unreachable_hub_ends_in_a_short_message(tmp_path, command):
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}",
        "HF_HOME": str(tmp_path),
        "MURPHY_CACHE": "cache",
    }
    ended = subprocess.run(
        [*MURPHY, *command.split()],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, "Traceback" in ended.stderr) == (1, False)
    assert "murphy prepare" in ended.stderr.strip().split("\n")[-1]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["--help", "tasks show starter"])
def test_a_closed_pipe_ends_a_command_quietly_and_a_full_disk_is_named(command):
    def run(stdout):
        words = [*MURPHY, *command.split()]
        ended = subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, text=True)
        return ended.returncode, ended.stderr

    message = "murphy: cannot write to standard output: No space left on device\n"
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, open("/dev/full", "w") as full:
        assert run(pipe) == (141, "")
        assert run(full) == (1, message)
