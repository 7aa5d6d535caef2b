import asyncio
import sys

import pytest
from helpers import RIGHT, ROOT, WRONG, ScriptedSampler, fenced, refiner, row, write_rows
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.evaluation.records import EvalSettings
from murphy.models.chat_format import ChatFormat
from murphy.rollout.sampled_model import SampledModel
from murphy.scripts import tasks
from murphy.tasks import load_tasks


@pytest.fixture
def run(capsys):
    def command(*words):
        tasks.main(list(map(str, words)))
        return capsys.readouterr().out

    return command


def sections(text):
    pairs = (part.split(" ===\n") for part in text.removesuffix("\n").split("\n\n=== ")[1:])
    return dict(pairs)


def test_a_set_shows_its_counts_and_splits(run):
    lines = run("show", "starter").splitlines()
    assert {"starter: 60 tasks", "Splits: train (45), test (15)"} < set(lines)
    assert lines[-1].endswith("Starter/19, and 40 more (--all)")
    assert run("show", "starter", "--all").endswith("Starter/59\n")
    with pytest.raises(InputError, match="no task 'Stater/3'; its ids include Starter/3"):
        run("show", "starter", "Stater/3")


def test_a_task_is_found_by_the_end_of_its_id(run, tmp_path):
    ids = ["a/Stack.pop", "a/Queue.pop", "b/add", "add"]
    path = write_rows(tmp_path / "t.jsonl", [row("assert add(1, 1)", task_id=name) for name in ids])
    found = [run("show", path, name).partition(",")[0] for name in ("stack.POP", "add", "B/add")]
    assert found == ["a/Stack.pop", "add", "b/add"]
    with pytest.raises(InputError, match=r"several tasks that end in 'pop': a/Stack\.pop, a/Queue"):
        run("show", path, "pop")


def test_a_task_shows_the_very_prompts_of_an_evaluation(run, tiny, scorer, tmp_path):
    path = write_rows(tmp_path / "t.jsonl", [row(prompt="Write\tadd.", public_tests=["test_b"])])
    (answer := tmp_path / "answer.py").write_text(WRONG)
    words = ["show", path, "add", "--python", sys.executable, "--answer", answer]
    flags = ["--model", tiny(), "--max-completion-length", "99", "--response-prefix", "So:\\n"]
    shown = sections(run(*words, *flags, "--retry-view", "feedback"))

    tokenizer = byte_tokenizer()
    settings = EvalSettings(iterations=2, retry_view="feedback", response_prefix="So:\n")
    sampler = ScriptedSampler(tokenizer, lambda *_: fenced(WRONG))
    model = SampledModel(
        sampler, ChatFormat(tokenizer, [tokenizer.eos_token_id], 4096), settings.sampling
    )
    asyncio.run(refiner(model, scorer, settings).episode(load_tasks(path)[0], 0))
    prompt, visible, hidden, retry = shown.values()
    assert [prompt, retry] == sampler.prompts
    assert [test in visible for test in ("add(1, 2)", "add(5, 6)")] == [True, False]
    assert [test in hidden for test in ("add(1, 2)", "add(5, 6)")] == [False, True]

    answer.write_text(RIGHT)
    assert "None, since this answer passes the visible tests" in run(*words)


def test_a_program_shows_its_cases_and_no_control_characters(run, tmp_path):
    cases = [{"input": "\x1b[2J", "output": "1"}]
    path = write_rows(tmp_path / "t.jsonl", [{"task_id": "p", "prompt": "Count.", "test": cases}])
    shown = sections(run("show", path, "p"))
    assert shown["Hidden tests (1)"] == "test_1\ninput:\n\\x1b[2J\noutput:\n1"
    assert "no test is visible" in shown["Retry"]
    assert "0 of 1 tests" in run("show", path, "p", "--feedback", "all", "--python", sys.executable)


@pytest.mark.slow
def test_an_imported_task_shows_each_test_on_its_own_side(run, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "sums.py").write_text('def add(a, b):\n    """Add."""\n    return a + b\n')
    checks = ["assert add(1, 2) == 3", "assert add(5, 6) == 11"]
    tests = (f"def test_{number}():\n    {check}\n" for number, check in enumerate(checks))
    (project / "test_sums.py").write_text("\n".join(["from sums import add", *tests]))
    run("import", project, "--out", tmp_path / "tasks", "--python", sys.executable)
    shown = sections(run("show", tmp_path / "tasks", "add", "--python", sys.executable))
    _, visible, hidden, retry = ([check in text for check in checks] for text in shown.values())
    assert (sorted([visible, hidden]), retry) == ([[False, True], [True, False]], visible)


def test_overlap_lists_each_pair_with_its_cause(run, tmp_path):
    first = write_rows(
        tmp_path / "a.jsonl", [row(), row("assert add(1, 1)", task_id="x", prompt="?")]
    )
    second = write_rows(tmp_path / "b.jsonl", [row(task_id="sum")])
    pair, total = run("overlap", first, second).splitlines()
    assert (pair, total[:24]) == ("add\tsum\tthe same prompt", "Shared: 1 of the 2 tasks")
    assert run("overlap", "starter:train", "starter:test").startswith("Shared: 0 of the 45")


def test_a_users_environment_is_shown_with_its_tools_and_its_own_feedback(run):
    words = ["show", ROOT / "examples/sql.jsonl", 0, "--environment", ROOT / "examples/sql.py:Sql"]
    shown = sections(run(*words))
    assert list(shown) == ["Prompt", "Retry, with feedback from the visible checks"]
    prompt, retry = shown.values()
    assert '"name": "query"' in prompt and "one SQL query" in prompt
    assert "syntax error" in retry.removeprefix(prompt)


def test_a_retry_without_visible_checks_is_shown_only_with_all_feedback(run):
    factory = ["--environment-factory", ROOT / "examples/guess.py:Guess"]
    words = ["show", ROOT / "examples/guess.jsonl", 0, *factory]
    assert "Try --feedback all" in sections(run(*words))["Retry"]
    assert "Retry, with feedback from all checks" in sections(run(*words, "--feedback", "all"))
