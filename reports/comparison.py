"""Gathers every figure of a comparison. The terminal, Markdown, JSON, HTML and W&B all show this one object."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from ..common.errors import InputError
from ..evaluation.pass_rates import mean_interval
from ..evaluation.records import EvalSettings
from .alignment import align, some
from .methods import Method, MethodPair, compare_methods
from .references import Published, PublishedFile, match_published
from .results import Results
from .spending import Training, read_training
from .standings import Standings, measure


@dataclass
class Entrant:
    """Where one model's results came from, and what they cost."""

    name: str
    source: str
    benchmark: str | None
    samples: int
    attempts: int | None = None
    completion_tokens: int | None = None
    model: str | None = None
    method: str | None = None
    train_seed: int | None = None
    backbone: str | None = None
    protocol: EvalSettings | None = None
    upper_bound: bool = False  # its feedback came from the whole suite
    training: Training | None = None
    training_missing: bool = False


@dataclass
class Domain:
    name: str
    tasks: int
    pass1: dict[str, float]  # by model
    intervals: dict[str, tuple[float, float]]


@dataclass
class Comparison:
    task_ids: list[str]
    baseline: str
    anchor: str | None
    half_ties: bool
    entrants: list[Entrant]
    iterations: list[Standings]
    methods: list[Method]
    method_pairs: list[MethodPair]
    repeated_seeds: list[str]  # models left out of the methods' figures
    domains: list[Domain]
    differences: list[str]
    unusable: dict[str, str]
    licenses: dict[str, str | None]
    published: Published | None

    @property
    def last(self) -> Standings:
        return self.iterations[-1]

    def to_json(self) -> dict[str, Any]:
        """The last iteration's standings are at the top level, and each model there carries its entrant's fields."""
        fields = asdict(self)
        last, entrants = fields["iterations"][-1], fields.pop("entrants")
        models = [
            {**standing, **entrant}
            for standing, entrant in zip(last["models"], entrants, strict=True)
        ]
        return {**last, "models": models, "tasks": len(self.task_ids), **fields}


def compare(
    inputs: Sequence[Results],
    *,
    baseline: str | None = None,
    anchor: str | None = None,
    half_ties: bool = False,
    iteration: int | None = None,
    allow_differences: bool = False,
    published: PublishedFile | None = None,
    domains: Mapping[str, list[str]] | None = None,
) -> Comparison:
    tasks, differences = align(inputs, allow_differences=allow_differences)
    common = min(results.iterations for results in inputs)
    if iteration is not None and not 1 <= iteration <= common:
        raise InputError(
            f"--iteration must be from 1 to {common}, the last that every input has; got {iteration}"
        )
    last = iteration or common
    base = _default_baseline(inputs) if baseline is None else _find(inputs, baseline, "--baseline")
    anchored = None if anchor is None else _find(inputs, anchor, "--anchor")
    entrants = [_entrant(results, tasks, last) for results in inputs]
    methods, method_pairs, repeated = compare_methods(inputs, tasks, last)
    manifests = [results.manifest for results in inputs if results.manifest]
    backbones = {manifest.backbone or manifest.model for manifest in manifests}
    trained_on = {
        one.training.train_tasks for one in entrants if one.training and one.training.train_tasks
    }
    licenses: dict[str, str | None] = {
        name: text for one in manifests for name, text in one.licenses.items()
    }
    return Comparison(
        task_ids=tasks,
        baseline=inputs[base].name,
        anchor=None if anchored is None else inputs[anchored].name,
        half_ties=half_ties,
        entrants=entrants,
        iterations=[
            measure(inputs, tasks, k, baseline=base, anchor=anchored, half_ties=half_ties)
            for k in range(1, last + 1)
        ],
        methods=methods,
        method_pairs=method_pairs,
        repeated_seeds=repeated,
        domains=_domains(inputs, tasks, last, domains or {}),
        differences=differences,
        unusable={
            task: one.unusable[task] for task in tasks for one in manifests if task in one.unusable
        },
        licenses=dict.fromkeys([*sorted(backbones), *sorted(trained_on)]) | licenses,
        published=match_published(published, backbones, methods) if published else None,
    )


def _default_baseline(inputs: Sequence[Results]) -> int:
    labels = [
        (one.manifest.method if one.manifest and one.manifest.method else one.name).casefold()
        for one in inputs
    ]
    return labels.index("base") if "base" in labels else 0


def _find(inputs: Sequence[Results], name: str, flag: str) -> int:
    """By a model's name, or by a method that has only one."""
    matches = [index for index, results in enumerate(inputs) if results.name == name]
    matches = matches or [
        index for index, one in enumerate(inputs) if one.manifest and one.manifest.method == name
    ]
    if len(matches) != 1:
        choices = some((repr(results.name) for results in inputs), 12)
        raise InputError(f"{flag} {name!r} does not name one model; choose from {choices}")
    return matches[0]


def _entrant(results: Results, tasks: list[str], iteration: int) -> Entrant:
    samples = sum(results.samples[task] for task in tasks)
    entrant = Entrant(results.name, str(results.source), results.benchmark, samples)
    if manifest := results.manifest:
        attempts = [
            one
            for task in tasks
            for episode in results.episodes[task]
            for one in episode.attempts[:iteration]
        ]
        entrant.attempts, entrant.completion_tokens = (
            len(attempts),
            sum(one.completion_tokens for one in attempts),
        )
        entrant.model, entrant.backbone, entrant.protocol = (
            manifest.model,
            manifest.backbone,
            manifest.protocol,
        )
        entrant.method, entrant.train_seed = manifest.method, manifest.train_seed
        entrant.upper_bound = manifest.protocol.feedback == "all" and iteration > 1
    if results.run:
        entrant.training_missing = not results.run.manifest.exists()
        entrant.training = (
            None if entrant.training_missing else read_training(results.run, results.step)
        )
    return entrant


def _domains(
    inputs: Sequence[Results], tasks: list[str], k: int, given: Mapping[str, list[str]]
) -> list[Domain]:
    members: dict[str, list[str]] = {}
    for task in tasks:
        recorded = (
            name
            for results in inputs
            for episode in results.episodes.get(task, [])
            for name in episode.domains
        )
        for name in dict.fromkeys(given.get(task) or recorded):
            members.setdefault(name, []).append(task)
    if given and not any(task in given for task in tasks):
        raise InputError(
            f"--domains names none of the compared tasks, whose ids look like {tasks[0]!r}"
        )
    domains = []
    for name, group in sorted(members.items(), key=lambda item: (-len(item[1]), item[0])):
        rates = {results.name: [results.rates[task][k - 1] for task in group] for results in inputs}
        means = {model: fmean(values) for model, values in rates.items()}
        domains.append(
            Domain(
                name, len(group), means, {model: mean_interval(one) for model, one in rates.items()}
            )
        )
    return domains
