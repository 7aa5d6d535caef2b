"""`murphy score`: score a file of samples."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path
from statistics import fmean

from ..common.console import progress, say, say_each
from ..common.errors import InputError
from ..common.files import exclusive, write_json, write_jsonl
from ..common.flags import parse, positional, switch
from ..common.options import option
from ..evaluation.pass_rates import mean_interval, pass_at_k
from ..rewards.checks import RUNTIME_REMEDY, cached_check, check_tasks
from ..rewards.default_runtime import check_default_runtime
from ..rewards.options import open_scorer
from ..rewards.samples import Sample, official_results, read_samples, result_row, score_samples
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..tasks.loading import is_bigcodebench_hard, load_tested_tasks
from ..tasks.task import Task
from .options import TaskSetOptions

_RESULTS, _JOURNAL = "results.jsonl", "progress.jsonl"
_SUFFIXES = re.compile(r"(\.(jsonl?|csv|tsv|parquet))?(\.gz)?$", re.IGNORECASE)


@dataclass(kw_only=True)
class Options(TaskSetOptions):
    """Score samples. Run again, it continues."""

    samples: Path = positional("SAMPLES", "Rows with task_id and solution, completion or response.")
    out: Path = option(MISSING, "A folder for the results.")
    raw: bool = switch("Score raw_solution or response even where solution is given.")
    skip_unknown: bool = switch("Leave out samples of other tasks.")
    no_check: bool = switch("Do not run the references of tasks that no sample passed.")
    fail_fast: bool = switch("Stop each suite at its first failure, where only passing matters.")


def main(argv: Sequence[str]) -> int:
    """Score, write the results in our format and in BigCodeBench's, and print a summary."""
    args = parse(Options, "score", argv)
    if args.samples.resolve() in (args.out.resolve() / name for name in (_RESULTS, _JOURNAL)):
        raise InputError("--out would overwrite the samples; choose another folder")
    tasks = load_tested_tasks(args.tasks)
    samples = read_samples(args.samples, tasks, raw=args.raw, skip_unknown=args.skip_unknown)
    check_default_runtime([sample.task for sample in samples], args.python, args.reward_urls)
    stem = _SUFFIXES.sub("", args.samples.name, count=1)
    with exclusive(args.out), open_scorer(args, tasks) as scorer:
        say(f"Scoring {len(samples)} samples with {scorer.description}")
        with progress("samples", len(samples)) as advance:
            verdicts = score_samples(
                scorer, samples, args.out / _JOURNAL, on_done=advance, fail_fast=args.fail_fast
            )
        write_jsonl(args.out / _RESULTS, map(result_row, samples, verdicts))
        write_json(args.out / f"{stem}_eval_results.json", official_results(samples, verdicts))
        outcomes = _outcomes_by_task(samples, verdicts)
        unsolved = [task for task in tasks if not any(outcomes.get(task.task_id, [True]))]
        unusable = _unpassable(scorer, unsolved, run=not args.no_check)

    rates = _pass_rates(outcomes)
    summary = {
        **rates,
        "model": stem.partition("--bigcodebench-")[0],
        "calibrated": any(task.preamble for task in tasks),
        "split": next((name for name in ("instruct", "complete") if name in stem), None),
        "subset": "hard" if is_bigcodebench_hard(args.tasks, tasks) else "full",
        "gt_pass_rate": None if args.no_check else 1 - len(unusable) / len(outcomes),
        "failed_tasks": list(unusable),
    }
    write_json(args.out / f"{stem}_pass_at_k.json", summary)

    solved = sum(verdict.solved for verdict in verdicts)
    print(f"{solved} of {len(verdicts)} samples pass, on {len(outcomes)} of {len(tasks)} tasks.")
    low, high = mean_interval([fmean(row) for row in outcomes.values()])
    first, *others = (f"{name} {rate:.2%}" for name, rate in rates.items())
    print(f"{first} (95% interval {low:.1%} to {high:.1%})", *others, sep="; ")
    reasons = Counter(verdict.reason for verdict in verdicts).most_common()
    print("Reasons:", ", ".join(f"{reason} {count}" for reason, count in reasons))
    _explain_low_score(verdicts, unusable)
    return 0


def _outcomes_by_task(
    samples: Sequence[Sample], verdicts: Sequence[Verdict]
) -> dict[str, list[bool]]:
    outcomes: dict[str, list[bool]] = {}
    for sample, verdict in zip(samples, verdicts, strict=True):
        outcomes.setdefault(sample.task.task_id, []).append(verdict.solved)
    return outcomes


def _pass_rates(outcomes: dict[str, list[bool]]) -> dict[str, float]:
    """pass@k, for each k that every task has enough samples for."""
    fewest = min(map(len, outcomes.values()))
    return {
        f"pass@{k}": fmean(pass_at_k(len(row), sum(row), k) for row in outcomes.values())
        for k in (1, 5, 10)
        if k <= fewest
    }


def _unpassable(scorer: BaseScorer, tasks: list[Task], run: bool) -> dict[str, str]:
    """The tasks that not even their reference passes here, each with the reason."""
    if run:
        with progress("references of unsolved tasks", len(tasks)) as advance:
            checks = check_tasks(scorer, tasks, repeats=0, on_done=advance)
    else:
        checks = {task.task_id: check for task in tasks if (check := cached_check(scorer, task))}
    return {
        name: check.explanation
        for name, check in checks.items()
        if check.problem in ("missing_library", "reference_fails", "unscorable")
    }


def _explain_low_score(verdicts: Sequence[Verdict], unusable: dict[str, str]) -> None:
    """Tell of failures that are not the answers' fault."""
    say_each(
        f"No answer can pass {len(unusable)} of the tasks here. They count as failed:", unusable
    )
    missing = Counter(verdict.missing_module for verdict in verdicts if verdict.missing_module)
    say_each(
        "Modules that the runtime lacks:",
        {name: f"{count} samples" for name, count in missing.most_common()},
    )
    if any(verdict.reason == "environment" for verdict in verdicts):
        say(f"The tasks themselves need some of these, so the score is too low. {RUNTIME_REMEDY}")
