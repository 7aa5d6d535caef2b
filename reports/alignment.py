"""Decides whether results can be compared, and on which tasks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from ..common.errors import InputError
from .results import Results

_MAY_DIFFER = ("iterations", "repeats")


def align(inputs: Sequence[Results], *, allow_differences: bool) -> tuple[list[str], list[str]]:
    """The tasks that every input has, and each way in which the inputs differ."""
    tasks = [task for task in inputs[0].rates if all(task in results.rates for results in inputs)]
    if not tasks:
        examples = _by_value({results.name: repr(min(results.rates)) for results in inputs})
        raise InputError(
            f"no task is in every input, so nothing can be compared. Their ids look like {examples}"
        )
    differences = _task_differences(inputs, tasks) + _protocol_differences(inputs)
    if differences and not allow_differences:
        raise InputError(
            f"these results are not comparable. {' '.join(differences)} "
            "Pass --allow-differences to compare them anyway, on the tasks that they share"
        )
    return tasks, differences


def some(names: Iterable[str], limit: int = 4) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + (
        f" and {len(names) - limit} more" if len(names) > limit else ""
    )


def _task_differences(inputs: Sequence[Results], shared: list[str]) -> list[str]:
    differences = []
    if left_out := sorted({task for results in inputs for task in results.rates} - set(shared)):
        counts = _by_value({results.name: str(len(results.rates)) for results in inputs})
        differences.append(
            f"The tasks differ: {counts}; {len(shared)} are shared, and not {some(left_out)}."
        )
    digests: dict[
        frozenset[str], dict[str, str]
    ] = {}  # a digest covers all its tasks, so only equal sets compare
    for results in inputs:
        if results.manifest:
            digests.setdefault(frozenset(results.rates), {})[results.name] = (
                results.manifest.task_digest
            )
    for group in digests.values():
        if len(set(group.values())) > 1:
            short = {name: digest[:12] for name, digest in group.items()}
            differences.append(
                f"The task ids agree, but their tests differ: digest {_by_value(short)}."
            )
    # Our own evaluations name their tasks freely, by path or by alias; only eval-arena's benchmark ids identify them.
    benchmarks = {
        results.name: results.benchmark
        for results in inputs
        if results.benchmark and not results.manifest
    }
    if len(set(benchmarks.values())) > 1:
        differences.append(f"The benchmark differs: {_by_value(benchmarks)}.")
    return differences


def _protocol_differences(inputs: Sequence[Results]) -> list[str]:
    protocols = {
        results.name: asdict(results.manifest.protocol) for results in inputs if results.manifest
    }
    differences = []
    for option in next(iter(protocols.values()), {}):
        values = {name: protocol[option] for name, protocol in protocols.items()}
        if option not in _MAY_DIFFER and len(set(values.values())) > 1:
            differences.append(f"The protocol differs in {option}: {_by_value(values)}.")
    return differences


def _by_value(values: Mapping[str, object]) -> str:
    names: dict[object, list[str]] = {}
    for name, value in values.items():
        names.setdefault(value, []).append(name)
    return some((f"{value} ({some(group, 3)})" for value, group in names.items()), 6)
