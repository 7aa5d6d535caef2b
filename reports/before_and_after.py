"""What a finished run shows first: its first evaluation beside its last."""

import json
from collections import Counter

from rich.console import Console

from ..evaluation.records import read_episodes
from ..evaluation.runs import RunFolder
from ..evaluation.summary import SUMMARY, summary_table
from .statistics import sign_test


def print_before_and_after(folder: RunFolder) -> None:
    """Print the two as a table, and how many tasks moved. A run with fewer prints nothing."""
    steps = [n for n in folder.evaluation_steps() if (folder.evaluation(n) / SUMMARY).exists()]
    if len(steps) < 2:
        return
    before, after = folder.evaluation(steps[0]), folder.evaluation(steps[-1])
    paths = {f"Before (step {steps[0]})": before, f"After (step {steps[-1]})": after}
    summaries = {name: json.loads((path / SUMMARY).read_text()) for name, path in paths.items()}
    change: Counter[str] = Counter()
    for sign, path in ((-1, before), (1, after)):
        for episode in read_episodes(path):
            change[episode.task_id] += sign * episode.attempts[-1].solved
    wins = sum(value > 0 for value in change.values())
    losses = sum(value < 0 for value in change.values())
    console = Console(highlight=False)
    console.print(summary_table(summaries))
    console.print(
        f"Tasks that got better at the last iteration: {wins}; worse: {losses} "
        f"(sign test, p = {sign_test(wins, losses):.2g}).",
        soft_wrap=True,
    )
