"""Each idea in examples/ trains from its recipe, and does what it says."""

import ast
import importlib
import json
import re
import runpy
import sys
from statistics import fmean

import pytest
from distributed_run import LuckyScorer
from helpers import ROOT, ScriptedSampler, fenced
from tiny_models import arguments, byte_tokenizer, tiny_model, tool_tokenizer, trees_in, weights_in
from tool_calls import call

from murphy.evaluation.runs import RunFolder
from murphy.tasks import load_tasks
from murphy.train import MurphyTrainer
from murphy.train.config.recipes import parse_config

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.fixture
def run(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def train(name):
        words = arguments(tiny(), tmp_path / "run", max_context_length=1024, max_eval_tasks=1)
        args = parse_config(["--config", str(ROOT / "examples" / f"{name}.yaml"), *words])
        with LuckyScorer(sys.executable) as scorer:
            MurphyTrainer(args=args, scorer=scorer).train()
        before, after = weights_in(tiny()), weights_in(tmp_path / "run")
        assert max((after[key] - before[key]).abs().max() for key in before) > 1e-4
        return RunFolder(tmp_path / "run")

    return train


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_public_names_only(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    ours = [node for node in nodes if getattr(node, "module", "").startswith("murphy")]
    for node in ours:
        assert node.module in ("murphy.train", "murphy.environments", "murphy.rewards")
        public = importlib.import_module(node.module).__all__
        assert {alias.name for alias in node.names} <= set(public)
    assert len(path.read_text().splitlines()) < 60
    assert f"test_{path.stem}" in globals()


@pytest.mark.slow
def test_curriculum(run):
    folder = run("curriculum")
    seen = [row["task_sampler/tasks_seen"] for row in folder.read_metrics() if "reward" in row]
    assert seen[-1] == len({tree.task_id for tree in trees_in(folder)}) > seen[0]


def test_best_failure(run):
    retried = 0
    for tree in trees_in(run("best_failure")):
        failures = [node for node in tree.first_answers() if not node.solved]
        best = [max(failures, key=lambda node: node.reward).id] if failures else []
        assert list(tree.groups())[1:] == best
        retried += len(best)
    assert retried


def test_error_line(run):
    retries = [node for tree in trees_in(run("error_line")) for node in tree.nodes if node.parent]
    prompts = {byte_tokenizer().decode(node.prompt_ids) for node in retries}
    assert prompts
    for prompt in prompts:
        assert "was wrong. The reply holds no Python code block." in prompt
        assert ("tests passed" in prompt, prompt.count("assistant")) == (False, 1)


@pytest.mark.slow
def test_leave_one_out(run):
    groups = [group for tree in trees_in(run("leave_one_out")) for group in tree.groups().values()]
    for first, *others in groups:
        assert first.advantage == pytest.approx(
            first.reward - fmean(node.reward for node in others)
        )


def test_entropy_bonus(run):
    row = run("entropy_bonus").read_metrics()[1]
    assert row["loss/bonus"] == pytest.approx(1e-3 * row["entropy"], rel=1e-4)


@pytest.fixture
def run_with_tools(tmp_path, monkeypatch):
    """Trains from the recipe for one step, on what `script(prompt, request)` has the model say."""
    monkeypatch.chdir(ROOT)
    model, tokenizer = tmp_path / "model", tool_tokenizer()
    tiny_model(max_position_embeddings=4096).save_pretrained(model)
    tokenizer.save_pretrained(model)

    def train(name, script):
        words = ["--model_name_or_path", model, "--output_dir", tmp_path / "run", "--use_cpu"]
        words += ["--max_steps", 1, "--max_eval_tasks", 1, "--report_to", "none"]
        words += ["--max_completion_length", 700, "--credit", "none", "--max_context_length", 4096]
        words += ["--max_logprob_gap", 100]  # the scripted log-probs are made up
        args = parse_config(["--config", f"examples/{name}.yaml", *map(str, words)])
        MurphyTrainer(args=args, sampler=ScriptedSampler(tokenizer, script)).train()
        before, after = weights_in(model), weights_in(tmp_path / "run")
        assert max((after[key] - before[key]).abs().max() for key in before) > 0
        return [node for tree in trees_in(RunFolder(tmp_path / "run")) for node in tree.nodes]

    return train


def test_sql(run_with_tools):
    rows = list(map(json.loads, (ROOT / "examples" / "sql.jsonl").read_text().splitlines()))

    def script(prompt, request):
        if "CREATE TABLE orders" not in prompt:
            return call("query", sql="SELECT sql FROM sqlite_master")
        if "no such table" not in prompt and request.seed % 3:
            return "SELECT * FROM sales"
        return next(f"```sql\n{row['sql']}\n```" for row in rows if row["prompt"] in prompt)

    nodes = run_with_tools("sql", script)
    assert {(node.turn, node.solved) for node in nodes} == {(1, False), (1, True), (2, True)}
    assert all(node.tool_calls == 1 for node in nodes if node.turn == 1)


def test_a_query_can_only_read_and_is_bounded(tmp_path):
    rows_of = runpy.run_path(str(ROOT / "examples" / "sql.py"))["rows_of"]
    for sql in (
        "DROP TABLE orders",
        f"ATTACH '{tmp_path}/other.db' AS other",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        "SELECT zeroblob(1e9)",
        "SELECT PRINTF('%.2000000000c', 'x')",
        "SELECT COUNT(*) FROM " + ", ".join(["orders"] * 8),
    ):
        assert rows_of(sql, seed=0).startswith("Error: ")
    assert len(rows_of("SELECT * FROM orders a, orders b", seed=0)) == 100
    assert not any(tmp_path.iterdir())


def test_guess(run_with_tools):
    def script(prompt, request):
        hints = re.findall(r"(Higher|Lower|Right)\.", prompt.rpartition("Try again")[2])
        gives_up = not hints and "Try again" not in prompt and request.seed % 2
        if gives_up or "Right" in hints:
            return "Done."
        steps = [4 >> n if hint == "Higher" else -(4 >> n) for n, hint in enumerate(hints)]
        return call("guess", number=8 + sum(steps))

    nodes = run_with_tools("guess", script)
    assert {(node.turn, node.solved) for node in nodes} == {(1, False), (1, True), (2, True)}
    assert all(node.solved == (node.tool_calls > 0) for node in nodes)


@pytest.mark.slow
def test_debug_by_printing(run_with_tools):
    wrong = "def task_func(*given):\n    return None"
    probe = "<<<<<<< SEARCH\n    return None\n=======\n    print('got', given)\n>>>>>>> REPLACE"
    tasks = load_tasks("starter")

    def script(prompt, request):
        if "\ngot (" in prompt and request.seed % 2:
            right = next(task for task in tasks if task.prompt in prompt).reference
            return fenced(right)
        return fenced(probe if "print some values" in prompt and request.seed % 2 else wrong)

    nodes = run_with_tools("debug_by_printing", script)
    probes = {node.id for node in nodes if node.turn == 2 and "print(" in node.code}
    assert {node.turn for node in nodes if node.solved} == {3}
    assert {node.parent for node in nodes if node.solved} <= probes
