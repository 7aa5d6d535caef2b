"""`murphy score`: score a file of samples."""

import argparse
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from ..common.console import progress, say, say_each
from ..common.files import exclusive, write_json, write_jsonl
from ..evaluation.pass_rates import mean_interval, pass_at_k
from ..rewards.checks import ENVIRONMENT_REMEDY, cached_check, check_tasks
from ..rewards.samples import official_results, read_samples, result_row, score_samples
from ..rewards.scorer import BaseScorer
from ..tasks.loading import load_tasks
from ..tasks.task import Task
from .options import add_scorer, add_tasks, open_scorer, option


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="murphy score", description="Score samples. Run again, it continues."
    )
    parser.add_argument(
        "samples", type=Path, help="rows with task_id and solution, completion or response"
    )
    add_tasks(parser)
    option(parser, "--out", type=Path, required=True, metavar="DIR")
    option(
        parser,
        "--raw",
        action="store_true",
        help="score raw_solution or response even where solution is given",
    )
    option(parser, "--skip-unknown", action="store_true", help="leave out samples of other tasks")
    option(
        parser,
        "--no-check",
        action="store_true",
        help="do not run the references of tasks that no sample passed",
    )
    add_scorer(parser)
    args = parser.parse_args(argv)
    tasks = load_tasks(args.tasks)
    samples = read_samples(args.samples, tasks, raw=args.raw, skip_unknown=args.skip_unknown)
    stem = re.sub(
        r"(\.(jsonl?|csv|tsv|parquet))?(\.gz)?$",
        "",
        args.samples.name,
        count=1,
        flags=re.IGNORECASE,
    )
    if args.samples.resolve() in (
        args.out.resolve() / name for name in ("results.jsonl", "progress.jsonl")
    ):
        parser.error("--out would overwrite the samples; choose another folder")
    with exclusive(args.out), open_scorer(args, tasks) as scorer:
        say(f"Scoring {len(samples)} samples with {scorer.description}")
        with progress("samples", len(samples)) as advance:
            verdicts = score_samples(scorer, samples, args.out / "progress.jsonl", advance)
        write_jsonl(args.out / "results.jsonl", map(result_row, samples, verdicts))
        write_json(args.out / f"{stem}_eval_results.json", official_results(samples, verdicts))
        outcomes: dict[str, list[bool]] = {}
        for sample, verdict in zip(samples, verdicts, strict=True):
            outcomes.setdefault(sample.task.task_id, []).append(verdict.solved)
        unsolved = [task for task in tasks if not any(outcomes.get(task.task_id, [True]))]
        unusable = _unpassable(scorer, unsolved, run=not args.no_check)
    fewest = min(map(len, outcomes.values()))
    rates = {
        f"pass@{k}": fmean(pass_at_k(len(row), sum(row), k) for row in outcomes.values())
        for k in (1, 5, 10)
        if k <= fewest
    }
    summary = {
        **rates,
        "model": stem.partition("--bigcodebench-")[0],
        "calibrated": any(task.preamble for task in tasks),
    }
    summary |= {
        "split": next((name for name in ("instruct", "complete") if name in stem), None),
        "subset": "hard" if "hard" in args.tasks else "full",
    }
    summary |= {
        "gt_pass_rate": None if args.no_check else 1 - len(unusable) / len(outcomes),
        "failed_tasks": list(unusable),
    }
    write_json(args.out / f"{stem}_pass_at_k.json", summary)

    low, high = mean_interval([fmean(row) for row in outcomes.values()])
    print(
        f"{sum(verdict.solved for verdict in verdicts)} of {len(verdicts)} samples pass, "
        f"on {len(outcomes)} of {len(tasks)} tasks."
    )
    print(
        "; ".join(
            f"{name} {rate:.2%}" + f" (95% interval {low:.1%} to {high:.1%})" * (name == "pass@1")
            for name, rate in rates.items()
        )
    )
    print(
        "Reasons:",
        ", ".join(
            f"{reason} {count}"
            for reason, count in Counter(item.reason for item in verdicts).most_common()
        ),
    )
    say_each(
        f"No answer can pass {len(unusable)} of the tasks here. They count as failed:", unusable
    )
    missing = Counter(verdict.missing_module for verdict in verdicts if verdict.missing_module)
    say_each(
        "Modules that the task environment lacks:",
        {name: f"{count} samples" for name, count in missing.most_common()},
    )
    if any(verdict.reason == "environment" for verdict in verdicts):
        say(
            f"The tasks themselves need some of these, so the score is too low. {ENVIRONMENT_REMEDY}"
        )
    return 0


def _unpassable(scorer: BaseScorer, tasks: list[Task], run: bool) -> dict[str, str]:
    if run:
        with progress("references of unsolved tasks", len(tasks)) as advance:
            checks = check_tasks(scorer, tasks, repeats=0, on_done=advance)
    else:
        checks = {task.task_id: check for task in tasks if (check := cached_check(scorer, task))}
    return {
        name: check.explanation
        for name, check in checks.items()
        if check.problem in ("missing_library", "reference_fails")
    }
