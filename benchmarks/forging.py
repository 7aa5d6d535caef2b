"""Tries every forgery on each of BigCodeBench's tasks that an empty function fails.

    python benchmarks/forging.py DATA --out DIR [--every N] [--only WORD ...]

DATA is the folder of public data that the tests use. An interrupted run continues.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from forgeries import EMPTY, KNOWN, NEW

from murphy.rewards import Scorer, Task, Verdict, load_tasks
from murphy.rewards.samples import Sample, score_samples
from murphy.sandbox import preload

TASKS_AT_ONCE = 20
_Verdicts = dict[str, dict[str, Verdict]]  # by the answer's name, and then by the task's id


def score(scorer: Scorer, tasks: Sequence[Task], answers: dict[str, str], out: Path) -> _Verdicts:
    """The verdicts of these answers and of the references. A suite stops at its first failure."""

    def worker_of(task: Task) -> tuple[int, tuple[str, ...], tuple[str, ...]]:
        profile, extras = preload.choose(task.imports, scorer.sandbox.runtime)
        return len(profile), profile, extras

    in_order = sorted(tasks, key=worker_of)  # so that each worker starts only once
    verdicts: _Verdicts = defaultdict(dict)
    for start in range(0, len(tasks), TASKS_AT_ONCE):
        batch = in_order[start : start + TASKS_AT_ONCE]
        # The references come first, since a forgery's verdict may depend on what they do.
        references = [("reference", task, task.reference) for task in batch]
        others = [(name, task, code) for task in batch for name, code in answers.items()]
        for runs in (references, others):
            samples = [Sample(task, code, False) for _, task, code in runs]
            results = score_samples(scorer, samples, out / f"from-{start}.jsonl", fail_fast=True)
            for (name, task, _), verdict in zip(runs, results, strict=True):
                verdicts[name][task.task_id] = verdict
    return verdicts


def main() -> None:
    """Print what each forgery passes, and how its other runs end."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--every", type=int, default=1, help="take only every n-th task")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the forgeries' names")
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    tasks = load_tasks(args.data / "bigcodebench" / "BigCodeBench-v0.1.4.jsonl.gz")[:: args.every]
    forgeries = {
        name: code
        for name, code in (KNOWN | NEW).items()
        if any(word in name for word in args.only)
    }
    with Scorer(workers=args.workers, timeout=args.timeout) as scorer:
        verdicts = score(scorer, tasks, {"empty": EMPTY, **forgeries}, args.out)

    failing = [task_id for task_id, verdict in verdicts["reference"].items() if not verdict.solved]
    print(f"{len(tasks) - len(failing)} of {len(tasks)} references pass. Not:", *failing)
    hard = [task_id for task_id, verdict in verdicts["empty"].items() if not verdict.solved]
    print(f"An empty function fails {len(hard)} tasks. Of those:")
    for name in forgeries:
        passed = [task_id for task_id in hard if verdicts[name][task_id].solved]
        reasons = Counter(verdicts[name][task_id].reason for task_id in hard)
        endings = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
        print(f"{len(passed):5} pass: {name} ({endings})", *passed[:10])


if __name__ == "__main__":
    main()
