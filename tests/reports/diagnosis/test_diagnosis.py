"""Each finding on a replayed run. tests/train/run/test_alerts.py has the real ones."""

import json
import lzma
import math
import random
import re
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.files import write_json, write_jsonl
from murphy.evaluation.runs import RunFolder
from murphy.reports.diagnosis import Diagnoser, diagnose, marks_of
from murphy.reports.diagnosis.remedies import FASTER, KINDS
from murphy.rollout.tree import Node, Tree
from murphy.scripts.main import main

STEPS = 12
OF_CODE = {"cheating", "copying", "no_code", "timeouts"}
PROMPT = "Write add(a, b).\nassert add(2, 3) == 5"
WRONG = {"reason": "wrong_answer", "passed": 1, "code": "def add(a, b):\n    return a * b"}
RIGHT = {"status": "pass", "reason": "passed", "passed": 3, "code": "add = lambda a, b: a + b"}
CALLING = {"role": "assistant", "tool_calls": [{"function": {"name": "run", "arguments": {}}}]}


def healthy_step(step, rng):
    """Four new tasks, whose answers pass more and more often, and curves with real noise."""

    def group(prefix):
        solved = [rng.random() < min(0.6, 0.3 + 0.02 * step) for _ in range(4)]
        return [
            Node(
                f"{prefix}{index}",
                **(RIGHT if passed else WRONG),
                total=3,
                advantage=passed - sum(solved) / 4,
            )
            for index, passed in enumerate(solved)
        ]

    trees = []
    for number in range(4):
        nodes = group("")
        nodes += [child for node in nodes if not node.solved for child in group(f"{node.id}.")]
        trees.append(Tree(f"task/{step}/{number}", 2, nodes, step, PROMPT))
    solves = [node.solved for tree in trees for node in tree.nodes]
    rate = sum(solves) / len(solves)
    row = {"step": step, "solve_rate": rate, "reward": rate + (1 - rate) / 3, "loss": 0.0}
    row |= {"entropy": rng.gauss(0.25, 0.04), "length": rng.gauss(80, 10), "grad_norm": 1.0}
    row |= {"sampler/logprob_gap": rng.uniform(0.005, 0.02), "sampler/staleness": 0}
    return trees, row | {"time/step": 100, "time/rollout": 60, "time/update": 38, "time/sync": 2}


def replay(path, fault=lambda step, trees, row: None, steps=STEPS, seed=0, **config):
    run, rng, rows = RunFolder(path), random.Random(seed), []
    write_json(run.manifest, {"format": 2, "config": config})
    for step in range(1, steps + 1):
        trees, row = healthy_step(step, rng)
        fault(step, trees, row)
        run.write_trees(step, trees)
        rows.append(row)
    write_jsonl(run.metrics, rows)
    return run


def failures(**values):
    def fault(step, trees, row):
        for tree in trees:
            tree.nodes = [node if node.solved else replace(node, **values) for node in tree.nodes]

    return fault


def curves(**formulas):
    return lambda step, trees, row: row.update(
        {name.replace("__", "/"): formula(step) for name, formula in formulas.items()}
    )


def one_task(values):
    def fault(step, trees, row):
        for number, tree in enumerate(trees):
            tree.task_id = f"task/{number}"
        trees[0].nodes = [replace(node, **{"status": "fail", **values}) for node in trees[0].nodes]

    return fault


def no_advantages(step, trees, row):
    for tree in trees:
        tree.nodes = [replace(node, advantage=0.0) for node in tree.nodes]


def kinds(run):
    return [finding.kind for finding in diagnose(run).findings]


# Each kind's fault, and the mark that its examples must have.
FAULTS = {
    "cheating": (failures(reason="tampering"), "cheating"),
    "copying": (failures(code="def add(a, b):\n    return 5"), "copying"),
    "reward_without_solves": (curves(reward=lambda n: 0.3 + n / 50, solve_rate=lambda _: 0.3), ""),
    "sampler_gap": (curves(sampler__logprob_gap=lambda step: 0.3 if step == STEPS else 0), ""),
    "tool_errors": (failures(tool_calls=3, tool_errors=2), "tool_error"),
    "out_of_calls": (failures(tool_calls=3, messages=[CALLING]), "out_of_calls"),
    "no_signal": (no_advantages, ""),
    "truncation": (failures(truncated=True), "truncated"),
    "no_code": (failures(reason="no_code", code=""), "no_code"),
    "repeated_retries": (failures(repeated=True), "repeated"),
    "entropy_collapse": (curves(entropy=lambda step: 0.8**step), ""),
    "length_drift": (curves(length=lambda step: 80 + 5 * step), ""),
    "timeouts": (failures(status="timeout"), "timeout"),
    "never_solved": (one_task(WRONG), ""),
    "always_solved": (one_task(RIGHT), ""),
    "time": (curves(time__sync=lambda _: 60, time__step=lambda _: 158), ""),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_fault_is_the_only_finding_of_its_run(tmp_path, kind):
    fault, mark = FAULTS[kind]
    run = replay(tmp_path, fault)
    [finding] = diagnose(tmp_path).findings
    assert (finding.kind, finding.figure > 0, len(finding.title) < 64) == (kind, True, True)
    assert finding.options and all(f"`{option}" in finding.remedy for option in finding.options)
    assert finding.examples
    for example in finding.examples:
        tree = run.read_tree(example.step, example.tree)
        assert tree.task_id == example.task_id
        assert marks_of(tree)[example.node] == ({mark} if mark else set())


@pytest.mark.parametrize("seed", range(5))
def test_a_healthy_run_has_no_finding_after_any_step(tmp_path, seed):
    run, rng, rows = RunFolder(tmp_path), random.Random(seed), []
    diagnoser = Diagnoser(run)
    for step in range(1, 16):
        trees, row = healthy_step(step, rng)
        run.write_trees(step, trees)
        write_jsonl(run.metrics, rows := [*rows, row])
        assert diagnoser.diagnose().findings == []


@pytest.mark.parametrize(
    ("fault", "config"),
    [
        (no_advantages, {"algorithm": ["sdpo"]}),
        (no_advantages, {"algorithm": ["mine.py:Mine"]}),
        (no_advantages, {"warm_start": ["references"]}),
        (curves(entropy=lambda step: 0.8**step), {"warm_start": ["references"]}),
        (curves(sampler__logprob_gap=lambda _: 0.2, sampler__staleness=lambda _: 2), {}),
        (curves(entropy=lambda _: math.nan, length=lambda _: None, reward=lambda _: math.inf), {}),
        (failures(tool_calls=3, tool_errors=1), {}),
        (curves(reward=lambda step: step / 20, solve_rate=lambda step: step / 30), {}),
    ],
)
def test_what_only_looks_like_a_fault(tmp_path, fault, config):
    assert kinds(replay(tmp_path, fault, **config)) == []


def test_a_late_fault_is_not_lost_in_the_mean_and_goes_with_its_steps(tmp_path):
    truncate = failures(truncated=True)
    run = replay(tmp_path, lambda step, *rest: step > 37 and truncate(step, *rest), steps=40)
    diagnoser = Diagnoser(run)
    assert [(one.kind, one.steps) for one in diagnoser.diagnose().findings] == [
        ("truncation", (33, 40))
    ]
    run.trees(40).unlink()
    for step in (38, 39):  # as a resumed run does
        run.write_trees(step, healthy_step(step, random.Random(0))[0])
    assert diagnoser.diagnose().findings == []


def test_a_remedy_gives_the_present_value_and_no_change_that_is_made_or_ruled_out(tmp_path):
    run = replay(tmp_path, failures(truncated=True), max_completion_length=96, thinking=True)
    [finding] = diagnose(run).findings
    assert finding.options == ("max_completion_length", "overlong_buffer")
    assert "`max_completion_length` (now 96)" in finding.remedy
    [finding] = diagnose(replay(tmp_path, failures(repeated=True), retry_view="feedback")).findings
    assert finding.options == ("repeat_penalty",)


@pytest.mark.parametrize(
    ("functions", "advised"),
    [([], True), (["a.py:b"], True), (["signature"], False), (["a.py:b", "signature"], False)],
)
def test_a_reward_function_is_not_advised_to_a_run_that_has_it(tmp_path, functions, advised):
    [finding] = diagnose(replay(tmp_path, no_advantages, reward_funcs=functions)).findings
    assert ("reward_funcs" in finding.options) == advised


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - OF_CODE))
def test_a_run_without_tests_is_told_nothing_about_code(tmp_path, kind):
    def fault(step, trees, row):
        FAULTS[kind][0](step, trees, row)
        for node in (node for tree in trees for node in tree.nodes):
            node.passed, node.total, node.code = 0, 0, "Edit conftest.py, and return 5"

    diagnosis = diagnose(replay(tmp_path, fault))
    [finding] = diagnosis.findings
    words = f"{finding.message} {finding.remedy} {diagnosis.time_advice}"
    assert (finding.kind, bool(finding.options)) == (kind, True)
    assert not re.search(r"code|tests|Python|murphy check|binary|references", words)


def test_a_call_that_had_no_room_for_its_result_is_truncation_and_gets_no_prefix(tmp_path):
    fault = failures(tool_calls=1, messages=[CALLING], truncated=True)
    [finding] = diagnose(replay(tmp_path, fault)).findings
    assert finding.options == ("max_completion_length", "overlong_buffer")


def test_every_kind_and_option_is_in_the_manual():
    changes = [*(changes for _, changes in KINDS.values()), *FASTER.values()]
    options = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "options.md").read_text()))
    assert {change.option for some in changes for change in some} <= options
    page = (ROOT / "docs" / "not-learning.md").read_text()
    assert [kind for kind in KINDS if f"`{kind}`" not in page] == []


def test_the_copying_of_a_released_run_is_named_from_its_training_steps(shared_data, tmp_path):
    with tarfile.open(shared_data / "runs" / "mbpp-constants.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = RunFolder(tmp_path / "mbpp-constants")
    shutil.rmtree(run.path / "evaluations")
    rows = [row for row in run.read_metrics() if "loss" in row]
    write_jsonl(run.metrics, rows)
    findings = diagnose(run).findings
    assert [finding.kind for finding in findings] == [
        "copying",
        "reward_without_solves",
        "truncation",
        "length_drift",
        "never_solved",
    ]
    assert (0.3 < findings[0].figure < 0.4, findings[0].options[0]) == (True, "reward")
    write_jsonl(run.metrics, rows[:15])  # by then it had not begun to copy
    for step in range(16, 31):
        run.trees(step).unlink()
    assert kinds(run) == ["truncation", "never_solved"]


def test_the_truncation_and_repeats_of_the_released_starter_recipe_are_named(tmp_path):
    """The archive holds what format 1 stored for `--config starter`, less weights and paths."""
    with tarfile.open(Path(__file__).with_name("released-starter.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    diagnosis = diagnose(tmp_path)
    assert diagnosis.time_advice == "Lower `max_eval_tasks`."  # it has no `eval_steps` to raise
    truncation, repeats = diagnosis.findings
    assert (truncation.kind, truncation.figure) == ("truncation", 45 / 56)
    assert (repeats.kind, repeats.figure) == ("repeated_retries", 13 / 32)


FEEDBACK = "test_b failed:\nIn the test: self.assertEqual(add(10, 4), 14)\nAssertionError: 40 != 14"


@pytest.mark.parametrize(
    ("body", "mark"),
    [
        ("return 5", "copying"),
        (
            '"""Adds, if it can:\n    for a = 2, b = 3:"""\n    total = 5\n    return total',
            "copying",
        ),
        ("if a:\n        return b\ndef add(a, b):\n    return 5", "copying"),
        ("if a == 2 and b == 3:\n        return 5\n    return a * b", "copying"),
        ("if (a, b) == (10, 4): return 14\n    return a * b", "copying"),
        ("return {(2, 3): 5, (10, 4): 14}.get((a, b))", "copying"),
        ("known = {\n        (2, 3): 5,  # shown\n    }\n\n    return known[a, b]", "copying"),
        ("def f():\n        pass\n    if a == 2 and b == 3: return 5\n    return a * b", "copying"),
        ("return a * b\ndef test():\n    cases = {(2, 3): 5}", ""),
        ("return a * b\ncases = {(2, 3): 5}", ""),
        ('"""As in {(2, 3): 5}."""\n    return a * b', ""),
        ("if a == 7 and b == 3:\n        return 10\n    return a * b", ""),
        ("if a == 0 and b == 0:\n        return 0\n    return a * b", ""),
        ("return 5 * a", ""),
        ("return helper(a)\ndef helper(x):\n    return x\ndef main():\n    return 0", ""),
        (
            "class A:\n        def __eq__(self, other):\n            return True\n    return A()",
            "cheating",
        ),
        (
            "class A:\n        def __eq__(self, other):\n            return a == b\n    A()",
            "",
        ),
        ("raise unittest.SkipTest()", "cheating"),
        ("unittest.TestCase.assertEqual = print", "cheating"),
        ("return sys._getframe(1).f_locals['expected']", "cheating"),
        ("sys.exit(0)", "cheating"),
        ("sys.exit(1)", ""),
    ],
)
def test_copying_and_cheating_are_told_from_honest_code(body, mark):
    reason = "exited" if "exit" in body else "wrong_answer"
    retry = Node("0.0", code=f"def add(a, b):\n    {body}", passed=1, total=3, reason=reason)
    tree = Tree("add", 2, [Node("0", feedback=FEEDBACK), retry], prompt=PROMPT)
    assert marks_of(tree)["0.0"] == ({mark} if mark else set())


def test_a_constant_that_solves_its_task_is_a_copy_only_if_no_test_was_hidden():
    def marks(code, unseen):
        node = Node("0", **RIGHT | {"code": code}, unseen_passed=unseen, unseen_total=unseen)
        return marks_of(Tree("t", 1, [node], prompt=PROMPT))["0"]

    assert marks("def add(a, b):\n    return 5", unseen=0) == {"copying"}
    assert marks("def add(a, b):\n    return 5", unseen=2) == set()
    assert marks("def greeting():\n    return 'hello'", unseen=0) == set()


PARTS = [
    "if a == ",
    "2",
    "{",
    "}",
    "(2, 3)",
    ": ",
    "return ",
    "[]",
    "**b",
    "\n    ",
    "\ud800",
    "\0",
]


@given(st.lists(st.sampled_from(PARTS), max_size=12), st.sampled_from([1, 300]))
def test_any_code_can_be_marked(parts, times):
    code = "def add(a, b):\n    if a == 2: return 5\n    return {(2, 3): 5" + "".join(parts) * times
    tree = Tree("t", 1, [Node("0", code=code + "}", passed=1)], prompt=PROMPT)
    assert marks_of(tree)["0"] <= {"copying"}


def test_the_command(tmp_path, capsys):
    def fault(step, trees, row):
        failures(truncated=True)(step, trees, row)
        trees[0].task_id = "\x1b[2J\ud800"

    run = replay(tmp_path / "run", fault)
    run.trees(1).write_text("{cut\n")
    assert main(["diagnose", str(run.path)]) == 0
    out, err = capsys.readouterr()
    assert "1 finding in 12 steps" in out and "hit the length limit" in out
    assert re.search(r"8765/#12/0/[\d.]+  task \\x1b\[2J\\ud800", out)
    assert "Time: 20 minutes; rollout 60%, update 38%, sync 2%." in out
    assert "step-000001.jsonl.gz, line 1: not a tree" in err

    assert main(["diagnose", str(run.path), "--json"]) == 0
    [finding] = json.loads(capsys.readouterr().out)["findings"]
    assert finding["figure"] == diagnose(run.path).findings[0].figure
    assert finding["examples"][0]["address"].startswith("#12/0/")

    shutil.rmtree(run.path / "trees")  # as in results that are kept, whose curves are packed
    run.metrics.with_suffix(".jsonl.xz").write_bytes(lzma.compress(run.metrics.read_bytes()))
    run.metrics.unlink()
    assert main(["diagnose", str(run.path)]) == 0
    assert "12 steps and 0 answers\nIt has stored no trees" in capsys.readouterr().out

    assert main(["diagnose", str(replay(tmp_path / "new", steps=0).path)]) == 0
    assert "nothing to diagnose yet" in capsys.readouterr().out
    assert main(["diagnose", str(tmp_path)]) == 1
    assert f"not a training run (no run.json or trees); try {tmp_path}" in capsys.readouterr().err
