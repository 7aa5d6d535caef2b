"""Finds the stored episodes that another runtime, or a corrected rule, would judge otherwise."""

from collections.abc import Sequence
from concurrent.futures import Future

from ..common.console import progress
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..tasks.task import Task
from .records import Attempt, Episode


def outdated_episodes(
    scorer: BaseScorer, tasks: Sequence[Task], episodes: Sequence[Episode], timeout: float
) -> list[Episode]:
    """Those in which some answer now gets another verdict. Its feedback was then wrong too."""
    by_id = {task.task_id: task for task in tasks}
    episodes = [episode for episode in episodes if episode.task_id in by_id]

    def rescore(episode: Episode) -> list[tuple[Attempt, Future[Verdict]]]:
        task = by_id[episode.task_id]
        with_code = (attempt for attempt in episode.attempts if attempt.code)
        return [(one, scorer.submit(task, one.code, timeout=timeout)) for one in with_code]

    outdated = []
    with progress("scoring stored answers again", len(episodes)) as advance:
        for episode, pending in zip(episodes, list(map(rescore, episodes)), strict=True):
            if not all(_agrees(attempt, verdict.result()) for attempt, verdict in pending):
                outdated.append(episode)
            advance()
    return outdated


def _agrees(attempt: Attempt, verdict: Verdict) -> bool:
    reason = verdict.reason_given(truncated=attempt.reason == "truncated")
    stored = attempt.status, attempt.reason, attempt.passed, attempt.total
    return stored == (verdict.status, reason, verdict.passed, verdict.total)
