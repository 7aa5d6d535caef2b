"""A finished evaluation's figures, and the files that hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.table import Table
from rich.text import Text

from ..common.console import printable
from ..common.files import write_json, write_jsonl
from ..common.grouping import grouped
from .difficulty import in_order
from .pass_rates import mean_interval, pass_at_k
from .records import EPISODES, Episode, EvalSettings, Manifest

SUMMARY = "summary.json"


def summarize(episodes: Sequence[Episode], settings: EvalSettings) -> dict[str, Any]:
    """The content of summary.json: the rates at each iteration, and what they cost."""
    by_task = grouped(episodes, by=lambda episode: episode.task_id)
    attempts = [attempt for episode in episodes for attempt in episode.attempts]

    def figures(tasks: list[list[Episode]]) -> dict[str, Any]:
        iterations = range(1, settings.iterations + 1)
        rates = [_rates_at(iteration, tasks, settings.repeats) for iteration in iterations]
        return {"tasks": len(tasks), "iterations": rates}

    return {
        **figures(list(by_task.values())),
        "repeats": settings.repeats,
        "feedback": settings.feedback,
        "protocol": settings.protocol,
        "by_difficulty": {
            level: figures([task for task in by_task.values() if task[0].difficulty == level])
            for level in in_order(episode.difficulty for episode in episodes)
        },
        "attempts": len(attempts),
        "completion_tokens": sum(attempt.completion_tokens for attempt in attempts),
    }


def _rates_at(iteration: int, by_task: list[list[Episode]], repeats: int) -> dict[str, Any]:
    attempts = [[episode.at(iteration) for episode in episodes] for episodes in by_task]
    solved = [[attempt.solved for attempt in row] for row in attempts]
    hidden = [one.hidden_solved for row in attempts for one in row if one.hidden_solved is not None]
    rewards = [one.reward for row in attempts for one in row]
    has_rewards = set(rewards) != {None} and not any(one.total for row in attempts for one in row)
    sizes = sorted({k for k in (1, 5, 10, repeats) if k <= repeats})
    return {
        "iteration": iteration,
        **{f"pass@{k}": fmean(pass_at_k(len(row), sum(row), k) for row in solved) for k in sizes},
        "interval": mean_interval([fmean(row) for row in solved]),
        "hidden_pass@1": fmean(hidden) if hidden else None,
        **({"reward": fmean(reward or 0 for reward in rewards)} if has_rewards else {}),
    }


def write_results(folder: Path, manifest: Manifest, episodes: Sequence[Episode]) -> dict[str, Any]:
    """The summary is written last, and marks the evaluation as finished."""
    order = {task_id: index for index, task_id in enumerate(manifest.task_ids)}
    episodes = sorted(episodes, key=lambda episode: (order[episode.task_id], episode.repeat))
    manifest.save(folder)
    write_jsonl(folder / EPISODES, map(asdict, episodes))
    for iteration in range(1, manifest.protocol.iterations + 1):
        attempts = [(episode.task_id, episode.at(iteration)) for episode in episodes]
        rows = (
            {"task_id": name, "solution": attempt.code, "raw_solution": attempt.response}
            for name, attempt in attempts
        )
        write_jsonl(folder / f"samples.iter-{iteration}.jsonl", rows)
    summary = summarize(episodes, manifest.protocol)
    write_json(folder / SUMMARY, summary)
    return summary


def curves(summary: Mapping[str, Any]) -> dict[str, float]:
    """The figures as they are logged."""
    points = {}
    for row in summary["iterations"]:
        points[f"eval/iter_{row['iteration']}"] = row["pass@1"]
        if row["hidden_pass@1"] is not None:
            points[f"eval/hidden_iter_{row['iteration']}"] = row["hidden_pass@1"]
        if "reward" in row:
            points[f"eval/reward_iter_{row['iteration']}"] = row["reward"]
    return points


def summary_table(summaries: Mapping[str, Mapping[str, Any]]) -> Table:
    """One row for each named summary of the same tasks. A single one also gets its other rates."""
    first = next(iter(summaries.values()))
    bound = ", an upper bound" if first["feedback"] == "all" else ""
    official = ", official protocol" if first.get("protocol") == "official" else ""
    title = (
        f"pass@1 in % with 95% intervals: {first['tasks']} tasks × {first['repeats']}, "
        f"feedback: {first['feedback']}{bound}{official}"
    )
    rows = first["iterations"]
    columns = [f"Iter-{row['iteration']}" for row in rows]
    table = Table("", *columns, title=title, min_width=len(title))
    for name, summary in summaries.items():
        table.add_row(Text(name), *map(rate_with_interval, summary["iterations"]))
    others = [key for key, rate in rows[0].items() if "pass@" in key and rate is not None]
    for key in others if len(summaries) == 1 else ():
        if key != "pass@1":
            label = key.replace("hidden_pass@1", "hidden tests alone")
            table.add_row(label, *(f"{100 * row[key]:.1f}" for row in rows))
    if len(summaries) == 1 and all("reward" in row for row in rows):
        table.add_row("mean reward", *(f"{row['reward']:.3f}" for row in rows))
    for level, part in first.get("by_difficulty", {}).items() if len(summaries) == 1 else ():
        label = Text(f"{printable(level)} ({part['tasks']})")
        table.add_row(label, *map(rate_with_interval, part["iterations"]))
    return table


def rate_with_interval(row: Mapping[str, Any]) -> str:
    """One iteration's pass@1 in percent, such as `41.5 (37.0–46.1)`."""
    low, high = row["interval"]
    return f"{100 * row['pass@1']:.1f} ({100 * low:.1f}–{100 * high:.1f})"
