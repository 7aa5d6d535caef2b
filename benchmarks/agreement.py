"""Our verdicts on all of BigCodeBench and on KodCode's trials, against the recorded ones.

    python benchmarks/agreement.py DATA --out DIR [--parts PART ...] [--isolation LEVEL]

DATA is the folder of public data that the tests use. An interrupted run continues.
"""

import argparse
import json
from pathlib import Path

from murphy.common.errors import InputError
from murphy.common.files import read_text
from murphy.common.records import read_records
from murphy.rewards import Scorer, Task, Verdict, load_tasks
from murphy.rewards.samples import Sample, read_samples, score_samples
from murphy.rewards.scorer import OFFICIAL_TIMEOUT
from murphy.tasks.suites import read_code

PARTS = ["references", "sanitised", "raw", "kodcode"]


def score(scorer: Scorer, samples: list[Sample], journal: Path) -> list[Verdict]:
    """Only whether each passes is compared, so a suite stops at its first failure."""
    return score_samples(scorer, samples, journal, fail_fast=True)


def report(name: str, samples: list[Sample], verdicts: list[Verdict], expected: list[str]) -> None:
    """Print how many verdicts agree, and each that does not.

    They agree if both pass or neither does: an endless loop may meet the memory limit first.
    """
    differing = [
        item
        for item in zip(samples, verdicts, expected, strict=True)
        if item[1].solved != (item[2] == "pass")
    ]
    print(
        f"{name}: {sum(item.solved for item in verdicts)} pass; "
        f"{len(samples) - len(differing)} of {len(samples)} agree"
    )
    for sample, verdict, status in differing:
        print(
            f"  {sample.task.task_id}: recorded {status}, "
            f"ours {verdict.reason} {verdict.summary[:110]}",
            flush=True,
        )


def kodcode(scorer: Scorer, data: Path, journal: Path) -> None:
    """The trials of KodCode's demo run, which have no reference."""
    samples, expected, unreadable = [], [], []
    for record in read_records(data / "kodcode" / "kodcode_demo_trials.jsonl.gz"):
        trial = record.fields
        try:
            samples.append(
                Sample(
                    Task(trial["id"], "", read_code(trial["test"], star=True).suite),
                    trial["solution"],
                    False,
                )
            )
            expected.append(trial["result"].lower())
        except InputError:
            unreadable.append(trial["result"])
    scorer.timeout = 30  # the authors' limit
    report("kodcode", samples, score(scorer, samples, journal), expected)
    print(
        f"  and {len(unreadable)} trials whose tests cannot be read, "
        f"of which {unreadable.count('Pass')} are recorded as passing"
    )


def main() -> None:
    """Score the chosen parts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--isolation", default="auto")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--timeout", type=float, default=OFFICIAL_TIMEOUT)
    args = parser.parse_args()
    tasks, journal = (
        load_tasks(args.data / "bigcodebench" / "BigCodeBench-v0.1.4.jsonl.gz"),
        args.out / "progress.jsonl",
    )
    with Scorer(workers=args.workers, timeout=args.timeout, isolation=args.isolation) as scorer:
        print(scorer.description)
        if "references" in args.parts:
            samples = [Sample(task, task.reference, False) for task in tasks]
            report(
                "references",
                samples,
                score(scorer, samples, journal),
                ["pass"] * len(tasks),
            )
        for path in sorted((args.data / "scored-samples").glob("*.samples.jsonl.gz")):
            run = path.name.removesuffix(".samples.jsonl.gz")
            recorded = json.loads(read_text(path.with_name(f"{run}.eval_results.json.gz")))["eval"]
            for part in (part for part in ("sanitised", "raw") if part in args.parts):
                samples = read_samples(path, tasks, raw=part == "raw")
                expected = [recorded[sample.task.task_id][0]["status"] for sample in samples]
                report(f"{run}, {part}", samples, score(scorer, samples, journal), expected)
        if "kodcode" in args.parts:
            kodcode(scorer, args.data, journal)


if __name__ == "__main__":
    main()
