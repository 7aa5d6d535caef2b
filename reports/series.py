"""The lines of a report: methods where some have several seeds, else models."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ..evaluation.pass_rates import mean_interval
from .controls import Cost, estimate_blind, find_controls, is_blind
from .methods import Method
from .results import Results
from .standings import rate_matrix, tokens_per_task


@dataclass
class Series:
    """One model, or the mean over a method's seeds. The lists go by iteration."""

    name: str
    models: list[str]
    is_method: bool
    pass1: list[float]
    intervals: list[tuple[float, float]]  # over tasks
    tokens: list[float] | None  # generated for one task; None if they are not recorded
    blind: bool
    control_of: str | None  # the series whose blind control this is
    estimated_control: list[Cost]  # from its repeats, where no control was run


def build_series(
    inputs: Sequence[Results], methods: Sequence[Method], tasks: list[str], iterations: int
) -> list[Series]:
    """In the order of the inputs, each of which is in exactly one."""
    has_seeds = any(len(method.seeds) > 1 for method in methods)
    method_of = {seed.model: one.name for one in methods for seed in one.seeds if has_seeds}
    names = {results.name: method_of.get(results.name, results.name) for results in inputs}
    for name in names.keys() - method_of.keys():
        if name in method_of.values():  # a model that is named like a method, but is not of it
            names[name] = f"{name} (model)"
    controlled = {names[name]: names[twin.name] for name, twin in find_controls(inputs).items()}
    series = []
    for name in dict.fromkeys(names.values()):
        members = [results for results in inputs if names[results.name] == name]
        ks = range(1, iterations + 1)
        rates = [rate_matrix(members, tasks, k).mean(axis=0).tolist() for k in ks]
        has_control = name in controlled.values()
        one = Series(
            name=name,
            models=[results.name for results in members],
            is_method=members[0].name in method_of,
            pass1=[fmean(row) for row in rates],
            intervals=[mean_interval(row) for row in rates],
            tokens=_tokens(members, tasks, ks),
            blind=is_blind(members[0]),
            control_of=controlled.get(name),
            estimated_control=[] if has_control else estimate_blind(members, tasks, iterations),
        )
        series.append(one)
    return series


def _tokens(members: list[Results], tasks: list[str], iterations: range) -> list[float] | None:
    counts = [[tokens_per_task(one, tasks, k) or 0 for one in members] for k in iterations]
    return [fmean(row) for row in counts] if all(map(all, counts)) else None
