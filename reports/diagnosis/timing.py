"""Says where a run's time goes."""

from .findings import Symptom
from .history import History

_STEP_PHASES = ("sync", "rollout", "reference", "update", "optimizer")
_LONG_RUN = 600  # seconds; a shorter one is not worth tuning
# The share of the time above which a phase is a fault, and what it is.
_TOO_MUCH = {
    "sync": (0.25, "giving the sampler new weights"),
    "rollout": (0.9, "waiting for answers and their tests"),
    "evaluation": (0.5, "evaluation between steps"),
}


def seconds_by_phase(history: History) -> dict[str, float]:
    """The longest first. `other` is what is left of the steps."""
    seconds = {name: sum(history.curve(f"time/{name}").values()) for name in _STEP_PHASES}
    seconds["other"] = sum(history.curve("time/step").values()) - sum(seconds.values())
    seconds["evaluation"] = sum(history.curve("time/evaluation").values())
    ordered = sorted(seconds.items(), key=lambda item: -item[1])
    return {name: value for name, value in ordered if value > 0}


def time_symptom(history: History) -> Symptom | None:
    """A phase that takes far more than its due, in a run that is long enough to care."""
    seconds, steps = seconds_by_phase(history), list(history.curve("time/step"))
    if not steps:
        return None
    # Every run evaluates before its first step and after its last, whatever its options.
    evaluations = history.curve("time/evaluation").items()
    seconds["evaluation"] = sum(value for step, value in evaluations if 0 < step < steps[-1])
    total = sum(seconds.values())
    for phase, (limit, words) in _TOO_MUCH.items():
        if total >= _LONG_RUN and (share := seconds.get(phase, 0) / total) >= limit:
            metric = f"time/{phase}"
            curve = history.curve(metric)
            slowest = max(curve, key=curve.__getitem__)
            examples = history.examples("longest", (steps[0], slowest))
            message = f"{share:.0%} of {total / 60:,.0f} minutes went into {words}."
            return Symptom("time", share, message, (steps[0], steps[-1]), examples, metric)
    return None
