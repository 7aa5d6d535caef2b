"""A finished evaluation's figures, and the files that hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.table import Table
from rich.text import Text

from ..common.files import write_json, write_jsonl
from .pass_rates import mean_interval, pass_at_k
from .records import EPISODES, Episode, EvalSettings, Manifest

SUMMARY = "summary.json"


def summarize(episodes: Sequence[Episode], protocol: EvalSettings) -> dict[str, Any]:
    by_task: dict[str, list[Episode]] = {}
    for episode in episodes:
        by_task.setdefault(episode.task_id, []).append(episode)
    iterations = []
    for iteration in range(1, protocol.iterations + 1):
        solved = [
            [episode.at(iteration).solved for episode in repeats] for repeats in by_task.values()
        ]
        hidden = [
            value
            for episode in episodes
            if (value := episode.at(iteration).hidden_solved) is not None
        ]
        sizes = sorted({k for k in (1, 5, 10, protocol.repeats) if k <= protocol.repeats})
        rates = {
            f"pass@{k}": fmean(pass_at_k(len(row), sum(row), k) for row in solved) for k in sizes
        }
        interval = mean_interval([fmean(row) for row in solved])
        iterations.append(
            {
                "iteration": iteration,
                **rates,
                "interval": interval,
                "hidden_pass@1": fmean(hidden) if hidden else None,
            }
        )
    attempts = [attempt for episode in episodes for attempt in episode.attempts]
    spent = {
        "attempts": len(attempts),
        "completion_tokens": sum(attempt.completion_tokens for attempt in attempts),
    }
    return {
        "tasks": len(by_task),
        "repeats": protocol.repeats,
        "feedback": protocol.feedback,
        "iterations": iterations,
        **spent,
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
    return points


def summary_table(summaries: Mapping[str, Mapping[str, Any]]) -> Table:
    """One row for each named summary of the same tasks."""
    first = next(iter(summaries.values()))
    bound = ", an upper bound" * (first["feedback"] == "all")
    title = (
        f"pass@1 in % with 95% intervals: {first['tasks']} tasks × {first['repeats']}, feedback: "
        f"{first['feedback']}{bound}"
    )
    table = Table(
        "",
        *(f"Iter-{row['iteration']}" for row in first["iterations"]),
        title=title,
        min_width=len(title),
    )
    for name, summary in summaries.items():
        rows = summary["iterations"]
        cells = (
            f"{100 * row['pass@1']:.1f} ({100 * row['interval'][0]:.1f}–{100 * row['interval'][1]:.1f})"
            for row in rows
        )
        table.add_row(Text(name), *cells)
        for key in rows[0] if len(summaries) == 1 else ():
            if "pass@" in key and key != "pass@1" and rows[0][key] is not None:
                table.add_row(
                    key.replace("hidden_pass@1", "hidden tests alone"),
                    *(f"{100 * row[key]:.1f}" for row in rows),
                )
    return table
