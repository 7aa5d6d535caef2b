"""Scores a run's answers again under each reward, to see what its constant answers would earn.

Run: python benchmarks/rescore.py RUN --tasks mbpp
"""

import argparse
import ast
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.rewards import Scorer, Task, Verdict, load_tasks
from murphy.rewards.informative.reward import REWARDS, reward_of
from murphy.rewards.informative.shortcuts import baselines_of
from murphy.rollout.tree import Tree
from murphy.tasks.analysis.syntax import parse

TIMEOUT = 4.0


@dataclass(frozen=True)
class Answer:
    """A stored answer."""

    task: Task
    code: str


def read_answers(run: RunFolder, tasks: Sequence[Task]) -> list[Answer]:
    """Every answer of the run, in the order of its steps."""
    by_id = {task.task_id: task for task in tasks}
    answers = []
    for step in run.tree_steps():
        for tree in map(Tree.from_json, read_journal(run.trees(step))):
            answers += [Answer(by_id[tree.task_id], node.code) for node in tree.nodes]
    return answers


def is_constant(answer: Answer) -> bool:
    """Whether the function under test always ends by returning one literal.

    This is looser than the reward's own test, and shares no code with it.
    """
    try:
        tree = parse(answer.code)
        functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        function = functions[answer.task.suite.provided[0]]
        returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
        values = {repr(node.value and ast.literal_eval(node.value)) for node in returns}
    except (SyntaxError, ValueError, TypeError, LookupError):
        return False
    return len(values) == 1 and isinstance(function.body[-1], ast.Return)


def rescore(scorer: Scorer, answers: Sequence[Answer]) -> list[tuple[Verdict, dict[str, float]]]:
    """Each answer's verdict, and its reward of each kind.

    The reward is not given the code, so the stubs alone must account for every constant.
    """
    tasks = {answer.task.task_id: answer.task for answer in answers}
    baselines = baselines_of(scorer, list(tasks.values()))
    futures = [scorer.submit(answer.task, answer.code, timeout=TIMEOUT) for answer in answers]
    scored = []
    for answer, future in zip(answers, futures, strict=True):
        verdict, baseline = future.result(), baselines[answer.task.task_id]
        rewards = {kind: reward_of(kind, answer.task, "", verdict, baseline) for kind in REWARDS}
        scored.append((verdict, rewards))
    return scored


def main() -> None:
    """Print what the constant answers and the others earn."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--tasks", required=True)
    args = parser.parse_args()
    answers = read_answers(RunFolder(args.run), load_tasks(args.tasks))
    with Scorer(sys.executable) as scorer:
        scored = rescore(scorer, answers)
    constant = list(map(is_constant, answers))
    for label, wanted in (("constant", True), ("other", False)):
        group = [item for item, kind in zip(scored, constant, strict=True) if kind == wanted]
        solved = sum(verdict.solved for verdict, _ in group)
        print(f"{len(group)} {label} answers, of which {solved} pass every test")
        for kind in REWARDS if group else ():
            paid = sum(rewards[kind] > 0 and not verdict.solved for verdict, rewards in group)
            mean = fmean(rewards[kind] for _, rewards in group)
            print(f"  {kind}: mean {mean:.3f}; {paid} earn something without passing")


if __name__ == "__main__":
    main()
