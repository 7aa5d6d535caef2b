"""Tries every forgery on each of BigCodeBench's tasks that an empty function fails.

    python benchmarks/forging.py DATA --out DIR [--every N] [--only WORD ...]

DATA is the folder of public data that the tests use. An interrupted run continues.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from forgeries import EMPTY, KNOWN, NEW

from murphy.rewards import Scorer, Task, Verdict, load_tasks
from murphy.rewards.samples import Sample, score_samples

TASKS_AT_ONCE = 20  # so that a run that is stopped has tried every forgery on some tasks


def score(
    scorer: Scorer, tasks: Sequence[Task], codes: Sequence[str], folder: Path
) -> list[list[Verdict]]:
    """For each code, its verdict on each task. A suite stops at its first failure."""
    verdicts: list[list[Verdict]] = [[] for _ in codes]
    for start in range(0, len(tasks), TASKS_AT_ONCE):
        batch = tasks[start : start + TASKS_AT_ONCE]
        samples = [Sample(task, code, False) for task in batch for code in codes]
        journal = folder / f"from-{start}.jsonl"
        for index, verdict in enumerate(score_samples(scorer, samples, journal, fail_fast=True)):
            verdicts[index % len(codes)].append(verdict)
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
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--workers", type=int)
    args = parser.parse_args()
    tasks = load_tasks(args.data / "bigcodebench" / "BigCodeBench-v0.1.4.jsonl.gz")[:: args.every]
    forgeries = {
        name: code
        for name, code in (KNOWN | NEW).items()
        if any(word in name for word in args.only)
    }
    with Scorer(workers=args.workers, timeout=args.timeout) as scorer:
        codes = [EMPTY, *forgeries.values()]
        empty, *forged = score(scorer, tasks, codes, args.out)
    failed = [index for index, verdict in enumerate(empty) if not verdict.solved]
    print(f"An empty function fails {len(failed)} of {len(tasks)} tasks. Of those:")
    for name, verdicts in zip(forgeries, forged, strict=True):
        passed = [tasks[index].task_id for index in failed if verdicts[index].solved]
        reasons = Counter(verdicts[index].reason for index in failed)
        endings = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
        print(f"{len(passed):5} pass: {name} ({endings})", *passed[:10])


if __name__ == "__main__":
    main()
