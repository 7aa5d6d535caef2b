"""Decides whether results can be compared, and on which tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from ..common.errors import InputError
from ..common.grouping import grouped
from ..common.user_code import is_same_code
from ..evaluation.records import Manifest
from .controls import find_controls
from .results import Results

_MAY_DIFFER = ("iterations", "repeats")
_REMEDIES = {
    "runtime": " Run the earlier `murphy eval` again, which redoes only what the change affects."
}


def align(inputs: Sequence[Results], *, allow_differences: bool) -> tuple[list[str], list[str]]:
    """The tasks that every input has, and each way in which the inputs differ."""
    tasks = [task for task in inputs[0].rates if all(task in results.rates for results in inputs)]
    if not tasks:
        sets = {one.name: one.manifest.tasks for one in inputs if one.manifest}
        if len(set(sets.values())) > 1:
            raise InputError(
                f"no task is in every input, because they are of several sets: {_by_value(sets)}. "
                "Name the evaluations of one set, as in `evals/*/SET`"
            )
        examples = _by_value({results.name: repr(min(results.rates)) for results in inputs})
        raise InputError(
            f"no task is in every input, so nothing can be compared. Their ids look like {examples}"
        )
    differences = _differences(inputs, tasks)
    if differences and not allow_differences:
        raise InputError(
            f"these results are not comparable. {' '.join(differences)} "
            "Pass --allow-differences to compare them anyway, on the tasks that they share"
        )
    return tasks, differences


def only_controls_differ(inputs: Sequence[Results], tasks: list[str]) -> bool:
    """Whether the inputs are alike, but that blind controls are shown no feedback."""
    controls = find_controls(inputs)
    others = [results for results in inputs if results.name not in controls]
    differences = _differences(inputs, tasks, may_differ=(*_MAY_DIFFER, "feedback", "retry_view"))
    return bool(controls) and not differences and not any(_protocol_differences(others))


def some(names: Iterable[str], limit: int = 4) -> str:
    """The first few names, and a count of the rest."""
    names = list(names)
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def _differences(
    inputs: Sequence[Results], tasks: list[str], may_differ: Sequence[str] = _MAY_DIFFER
) -> list[str]:
    return [
        *_id_differences(inputs, tasks),
        *_content_differences(inputs),
        *_benchmark_differences(inputs),
        *_protocol_differences(inputs, may_differ),
        *_setup_differences(inputs),
    ]


def _id_differences(inputs: Sequence[Results], shared: list[str]) -> Iterator[str]:
    if left_out := sorted({task for results in inputs for task in results.rates} - set(shared)):
        counts = _by_value({results.name: str(len(results.rates)) for results in inputs})
        yield f"The tasks differ: {counts}; {len(shared)} are shared, and not {some(left_out)}."


def _content_differences(inputs: Sequence[Results]) -> Iterator[str]:
    """Where tasks with the same ids have other tests, or other prompts."""
    # A digest covers all its tasks, so only equal sets of them compare.
    groups: dict[frozenset[str], dict[str, Manifest]] = {}
    for results in inputs:
        if results.manifest:
            groups.setdefault(frozenset(results.rates), {})[results.name] = results.manifest
    for group in groups.values():
        # Without a `tests_digest`, the one digest is of the tests, and prompts cannot be compared.
        tests = {name: one.tests_digest or one.task_digest for name, one in group.items()}
        prompts = {name: one.task_digest for name, one in group.items() if one.tests_digest}
        kinds = {"tests": tests, "prompts or public tests": prompts}
        if not any(results.has_tests for results in inputs):
            kinds = {"prompts, answers or other columns": prompts}
        for what, digests in kinds.items():
            if len(set(digests.values())) > 1:
                short = {name: digest[:12] for name, digest in digests.items()}
                yield f"The task ids agree, but their {what} differ: digest {_by_value(short)}."
                break


def _benchmark_differences(inputs: Sequence[Results]) -> Iterator[str]:
    """Only eval-arena's ids identify a benchmark; our evaluations name theirs by path or alias."""
    benchmarks = {one.name: one.benchmark for one in inputs if one.benchmark and not one.manifest}
    if len(set(benchmarks.values())) > 1:
        yield f"The benchmark differs: {_by_value(benchmarks)}."


def _protocol_differences(
    inputs: Sequence[Results], may_differ: Sequence[str] = _MAY_DIFFER
) -> Iterator[str]:
    protocols = {one.name: asdict(one.manifest.protocol) for one in inputs if one.manifest}
    for option in next(iter(protocols.values()), {}):
        values = {name: protocol[option] for name, protocol in protocols.items()}
        first = next(iter(values.values()))
        if option not in may_differ and not all(_is_same(one, first) for one in values.values()):
            yield f"The protocol differs in {option}: {_by_value(values)}."


def _is_same(a: object, b: object) -> bool:
    """A user's piece is known by a digest of its code, which may be of the older kind."""
    return a == b or is_same_code(str(a), str(b)) or is_same_code(str(b), str(a))


def _setup_differences(inputs: Sequence[Results]) -> Iterator[str]:
    """Among the evaluations that recorded how they were sampled and scored."""
    manifests = {one.name: one.manifest for one in inputs if one.manifest}
    for part in ("runtime", "sampler", "dtype"):
        values = {name: getattr(manifest, part) for name, manifest in manifests.items()}
        known = {name: value for name, value in values.items() if value}
        if len(set(known.values())) > 1:
            yield f"The {part} differs: {_by_value(known)}.{_REMEDIES.get(part, '')}"


def _by_value(values: Mapping[str, object]) -> str:
    """Each value, with the inputs that have it: "3 (a, b), 4 (c)"."""
    names = grouped(values, by=lambda name: str(values[name]))
    return some((f"{value} ({some(group, 3)})" for value, group in names.items()), 6)
