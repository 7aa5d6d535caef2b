"""What constants and copies earn under the default reward, and how much signal real answers keep.

    python benchmarks/default_reward.py DATA [--sets mbpp kodcode bigcodebench] [--limit N]

DATA is the folder of public data that the tests use. The exit status is 1 if a constant, or a
table of shown values, earns anything on a task that training keeps, other than one that asks for a
single value.
"""

import argparse
import re
import sys
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from copiers import COMMON_CONSTANTS, Table, commonest_hidden_value, shown_table
from kept_results import restored

from murphy.common.records import read_records
from murphy.evaluation.records import read_episodes
from murphy.evaluation.runs import RunFolder
from murphy.rewards import Scorer, Task, load_tasks
from murphy.rewards.checks import Check, check_tasks
from murphy.rewards.informative.reward import DEFAULT_REWARD, REWARDS, Baseline, reward_of
from murphy.rewards.informative.shortcuts import baselines_of
from murphy.rewards.samples import read_samples
from murphy.tasks.loading import take

SETS = {
    "mbpp": ("mbpp/mbpp.jsonl", None),
    "kodcode": ("kodcode/kodcode_demo.jsonl.gz", None),
    "bigcodebench": ("bigcodebench/BigCodeBench-v0.1.4.jsonl.gz", 100),
}
CONSTANT, TABLE = "a constant", "a table of shown values"
GUESS = "that table, falling back on the commonest hidden value"
PLAIN_GUESS = "the same, written plainly"
KEPT_RESULTS = Path(__file__).parent / "results" / "mbpp" / "evaluations"
GROUP_SIZE = 8
Group = tuple[str, list[str]]  # a task's id, and the code of some answers to it
Rewards = dict[str, float]  # under each reward


@dataclass(frozen=True)
class Pool:
    """The tasks that training keeps, by their ids."""

    scorer: Scorer
    tasks: Mapping[str, Task]
    checks: Mapping[str, Check]
    baselines: Mapping[str, Baseline]

    def rewards(self, task_id: str, codes: Sequence[str]) -> list[Rewards]:
        """Run the answers as training does."""
        task, baseline = self.tasks[task_id], self.baselines[task_id]
        timeout = self.checks[task_id].time_limit()
        runs = [self.scorer.submit(task, code, timeout=timeout) for code in codes]
        return [
            {kind: reward_of(kind, task, code, run.result(), baseline) for kind in REWARDS}
            for code, run in zip(codes, runs, strict=True)
        ]


def open_pool(scorer: Scorer, tasks: Sequence[Task]) -> Pool:
    """Check the tasks, and print how many training leaves out."""
    checks = check_tasks(scorer, tasks, repeats=1)
    usable = [task for task in tasks if not (checks[task.task_id].problem or task.flaw)]
    baselines = baselines_of(scorer, usable)
    kept = {task.task_id: task for task in usable if not baselines[task.task_id].passed_whole_by}
    print(f"  {len(tasks)} tasks, {len(usable)} usable, {len(kept)} kept")
    for way in ("stub", "copy"):
        names = [name for name, one in baselines.items() if one.passed_whole_by == way]
        print(f"  left out, since a {way} passes whole: {len(names)}", *names)
    return Pool(scorer, kept, checks, baselines)


def best_without_work(pool: Pool, task_id: str) -> tuple[Table, dict[str, Rewards]]:
    """What was shown, and the most that each kind of answer earns under each reward."""
    task = pool.tasks[task_id]
    table = shown_table(pool.scorer, task, pool.checks[task_id].time_limit())
    hidden_value = commonest_hidden_value(task, table)
    constants = [*COMMON_CONSTANTS, hidden_value, *table.values[:1]]
    answers = {
        CONSTANT: [Table(task).code(constant) for constant in constants],
        TABLE: [table.code(fallback) for fallback in ["None", *table.values[:2]]],
        GUESS: [table.code(hidden_value)],
        PLAIN_GUESS: [table.plain_code(hidden_value)],
    }
    best = {}
    for way, codes in answers.items():
        earned = pool.rewards(task_id, codes)
        best[way] = {kind: max(rewards[kind] for rewards in earned) for kind in REWARDS}
    return table, best


def report_shortcuts(pool: Pool) -> bool:
    """Print what no work earns. True if constants and tables earn nothing by default."""
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda task_id: best_without_work(pool, task_id), pool.tasks))
    print(f"  the table has a value in {sum(bool(table.values) for table, _ in results)} tasks")
    paid = {}
    for way in (CONSTANT, TABLE, GUESS, PLAIN_GUESS):
        earned = dict(zip(pool.tasks, (best[way] for _, best in results), strict=True))
        paid[way] = [name for name, rewards in earned.items() if rewards[DEFAULT_REWARD]]
        partly = sum(earned[name][DEFAULT_REWARD] < 1 for name in paid[way])
        fraction = fmean(rewards["fraction"] for rewards in earned.values())
        print(
            f"  {way}: mean fraction {fraction:.3f}; paid by default in {len(paid[way])} tasks, "
            f"{partly} of them without passing every test",
            *paid[way],
        )
    one_value = [task_id for task_id, task in pool.tasks.items() if _asks_for_one_value(task)]
    print("  tasks whose one check has no input, so that a constant solves them:", *one_value)
    return set(one_value).issuperset(paid[CONSTANT] + paid[TABLE])


def _asks_for_one_value(task: Task) -> bool:
    checks = re.findall(r"\bassert.*", task.suite.code)
    return len(checks) == 1 and "() ==" in checks[0]


def report_signal(pool: Pool, name: str, groups: Sequence[Group]) -> None:
    """Print the share of groups whose rewards differ, and the right answers that earn nothing."""
    scored = [pool.rewards(task_id, codes) for task_id, codes in groups if task_id in pool.tasks]
    if not scored:
        return
    shares = {
        kind: fmean(len({rewards[kind] for rewards in group}) > 1 for group in scored)
        for kind in REWARDS
    }
    passing = [rewards for group in scored for rewards in group if rewards["fraction"] == 1]
    unpaid = sum(not rewards[DEFAULT_REWARD] for rewards in passing)
    print(
        f"  {name}: {len(scored)} groups; with a signal:",
        ", ".join(f"{kind} {share:.1%}" for kind, share in shares.items()) + ";",
        f"{unpaid} of the {len(passing)} answers that pass every test earn nothing by default",
    )


def recorded_groups(name: str, data: Path, tasks: list[Task]) -> Iterator[tuple[str, list[Group]]]:
    """Each source of recorded answers to this set, with its groups."""
    if name == "mbpp":
        yield f"SmolLM2-135M, {GROUP_SIZE} first answers", _kept_groups(tasks)
        yield "the run that learned constants", _run_groups(data / "runs" / "mbpp-constants.tar.xz")
    elif name == "kodcode":
        rows = (record.fields for record in read_records(data / SETS[name][0]))
        trials = ((row["question_id"], row["trials"].values()) for row in rows)
        groups = [(task_id, [one["solution_code"] for one in own]) for task_id, own in trials]
        yield "the authors' trials", groups
    else:
        codes: dict[str, list[str]] = {}
        for path in sorted((data / "scored-samples").glob("*.samples.jsonl.gz")):
            for sample in read_samples(path, tasks, skip_unknown=True):
                codes.setdefault(sample.task.task_id, []).append(sample.text)
        yield "one answer each of two models", list(codes.items())


def _kept_groups(tasks: list[Task]) -> list[Group]:
    by_id = {task.task_id: task for task in tasks}
    codes: dict[str, list[str]] = {}
    for folder in sorted(KEPT_RESULTS.glob("Base-seed*")):
        for episode in read_episodes(folder):
            if task := by_id.get(episode.task_id):
                codes.setdefault(task.task_id, []).append(restored(episode.attempts[0].code, task))
    return [(task_id, own[:GROUP_SIZE]) for task_id, own in codes.items()]


def _run_groups(archive: Path) -> list[Group]:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
        run = RunFolder(next(Path(folder).iterdir()))
        trees = [tree for step in run.tree_steps() for _, tree in run.read_trees(step)]
    return [
        (tree.task_id, [node.code for node in siblings])
        for tree in trees
        for siblings in tree.groups().values()
    ]


def main() -> int:
    """Measure each set."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--limit", type=int, help="tasks of each set, picked by their ids")
    args = parser.parse_args()
    holds = True
    with Scorer() as scorer:
        for name in args.sets:
            path, limit = SETS[name]
            tasks = take(load_tasks(args.data / path), args.limit or limit)
            print(name, flush=True)
            pool = open_pool(scorer, tasks)
            holds &= report_shortcuts(pool)
            for source, groups in recorded_groups(name, args.data, tasks):
                report_signal(pool, source, groups)
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
