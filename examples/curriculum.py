"""A task sampler: prefer the tasks that the model solves about half of the time.

Siblings teach nothing when all pass or all fail, so such tasks are drawn less often.
"""

from collections.abc import Sequence
from statistics import fmean

from murphy.train import Draw, Task, TaskSampler, Tree

_GUESSES = {"easy": 0.5, "medium": 0.25, "hard": 0.05}


class HalfSolved(TaskSampler):
    """Draws each task with the weight p(1 - p) + `floor`, where p is its latest solve rate."""

    def __init__(self, floor: float = 0.02) -> None:
        self.floor = floor
        self.solve_rates: dict[str, float] = {}

    def propose(self, draw: Draw) -> list[Task]:
        """`draw.rng` is seeded by the run and the step."""
        rates = [self._solve_rate(task) for task in draw.tasks]
        weights = [rate * (1 - rate) + self.floor for rate in rates]
        return draw.rng.choices(draw.tasks, weights, k=draw.count)

    def observe(self, trees: Sequence[Tree]) -> None:
        """Called after each step, with all its trees."""
        for tree in trees:
            if answers := tree.first_answers():
                self.solve_rates[tree.task_id] = fmean(node.solved for node in answers)

    def metrics(self) -> dict[str, float]:
        """Logged as `task_sampler/tasks_seen`."""
        return {"tasks_seen": len(self.solve_rates)}

    def state_dict(self) -> dict[str, dict[str, float]]:
        """Saved in each checkpoint, and set again when the run continues."""
        return {"solve_rates": self.solve_rates}

    def _solve_rate(self, task: Task) -> float:
        """Until a task has been tried, guess from its `difficulty` column, if it has one."""
        guess = _GUESSES.get(str(task.metadata.get("difficulty")).lower(), 0.5)
        return self.solve_rates.get(task.task_id, guess)
