"""Gathers every figure of a comparison.

The terminal, Markdown, JSON, HTML and W&B all show this one object.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from ..common.errors import InputError
from ..evaluation.difficulty import in_order
from ..evaluation.pass_rates import mean_interval
from ..evaluation.records import EvalSettings
from .alignment import align, only_controls_differ, some
from .changes import Changes, TaskChange, find_changes
from .controls import is_blind
from .leads import Contest, Lead, Leader
from .methods import Method, MethodPair, methods_at
from .references import Published, PublishedFile, match_published
from .results import Results
from .series import Series, build_series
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
    """The models' pass rates on the tasks of one domain, or of one difficulty."""

    name: str
    tasks: int
    pass1: dict[str, float]  # by model
    intervals: dict[str, tuple[float, float]]


@dataclass
class Comparison:
    """Several models on the tasks that they share, at every iteration that they share."""

    task_ids: list[str]
    baseline: str  # the model that gaps are measured from
    anchor: str | None  # the model whose Elo is 1000
    half_ties: bool
    entrants: list[Entrant]
    iterations: list[Standings]
    methods: list[Method]
    method_pairs: list[MethodPair]
    repeated_seeds: list[str]  # models left out of the methods' figures
    domains: list[Domain]
    differences: list[str]  # in tasks or protocol, where those were allowed
    unusable: dict[str, str]  # task id: why its verdicts mean little
    licenses: dict[str, str | None]
    published: Published | None
    difficulties: list[Domain] = field(default_factory=list)
    series: list[Series] = field(default_factory=list)
    leaders: list[Leader] = field(default_factory=list)  # at Iter-1, and at the last iteration
    controls: list[Lead] = field(default_factory=list)  # feedback against blind retries
    changes: list[Changes] = field(default_factory=list)
    only_controls_differ: bool = False  # `differences` says no more than that they are blind
    first_method_pairs: list[MethodPair] = field(default_factory=list)  # at Iter-1, if not the last
    has_tests: bool = True  # False where an environment judges every input without tests

    @property
    def last(self) -> Standings:
        """The standings at the iteration that is compared."""
        return self.iterations[-1]

    def to_json(self) -> dict[str, Any]:
        """The fields of report.json.

        The last iteration's standings are at the top level, and each model there carries its
        entrant's fields.
        """
        fields = asdict(replace(self, changes=[]))
        fields["changes"] = [
            vars(one) | {"gained": _rates(one.gained), "lost": _rates(one.lost)}
            for one in self.changes
        ]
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
    """Compare models, as `murphy compare` does.

    Args:
        inputs: What `load_results` has read.
        baseline: The model that gaps are measured from. By default it is Base, or else the first.
        anchor: The model whose Elo is 1000. By default the mean is.
        half_ties: In win rate and Elo, count a tie as half a win, and do not drop it.
        iteration: Compare at Iter-k. By default it is the last that every input has.
        allow_differences: Compare although tasks or protocols differ, and say so.
        published: Figures to show beside these, from `references.read_published`.
        domains: Each task's domains, by its id, in place of the recorded ones.

    Example:
        ```python
        comparison = compare(load_results([Path("evals/base"), Path("evals/trained")]))
        for pair in comparison.last.pairs:
            print(pair.a, pair.b, pair.gap, pair.significant)
        ```
    """
    tasks, differences = align(inputs, allow_differences=allow_differences)
    common = min(results.iterations for results in inputs)
    if iteration is not None and not 1 <= iteration <= common:
        raise InputError(
            f"--iteration must be from 1 to {common}, the last that every input has; "
            f"got {iteration}"
        )
    last = iteration or common
    base = _default_baseline(inputs) if baseline is None else _find(inputs, baseline, "--baseline")
    anchored = None if anchor is None else _find(inputs, anchor, "--anchor")
    entrants = [_entrant(results, tasks, last) for results in inputs]
    compared = methods_at(inputs, tasks, last)
    methods = compared.methods
    manifests = [results.manifest for results in inputs if results.manifest]
    backbones = {manifest.backbone or manifest.model for manifest in manifests}
    runs = [entrant.training for entrant in entrants if entrant.training]
    trained_on = {name for run in runs if run.train_tasks for name in run.train_tasks.split(", ")}
    licenses: dict[str, str | None] = dict.fromkeys([*sorted(backbones), *sorted(trained_on)])
    for manifest in manifests:
        licenses |= manifest.licenses
    standings = [
        measure(inputs, tasks, k, baseline=base, anchor=anchored, half_ties=half_ties)
        for k in range(1, last + 1)
    ]
    series = build_series(inputs, methods, tasks, last)
    contests = [Contest(series, standings[-1], compared.pairs)]
    first_pairs = []
    if last > 1:
        at_first = methods_at(inputs, tasks, 1)
        first_pairs = at_first.rivals  # a control's first answers are its method's
        contests.insert(0, Contest(series, standings[0], at_first.pairs))
    return Comparison(
        task_ids=tasks,
        baseline=inputs[base].name,
        anchor=None if anchored is None else inputs[anchored].name,
        half_ties=half_ties,
        entrants=entrants,
        iterations=standings,
        methods=methods,
        method_pairs=compared.pairs,
        repeated_seeds=compared.left_out,
        domains=_domains(inputs, tasks, last, domains or {}),
        differences=differences,
        unusable={
            task: one.unusable[task] for task in tasks for one in manifests if task in one.unusable
        },
        licenses=licenses,
        published=match_published(published, backbones, methods) if published else None,
        difficulties=_difficulties(inputs, tasks, last),
        series=series,
        leaders=[contest.leader(inputs[base].name) for contest in contests],
        controls=contests[-1].over_controls() if last > 1 else [],
        changes=find_changes(inputs, series, inputs[base].name, tasks, last),
        only_controls_differ=only_controls_differ(inputs, tasks),
        first_method_pairs=first_pairs,
        has_tests=any(results.has_tests for results in inputs),
    )


def _rates(changes: list[TaskChange]) -> list[dict[str, Any]]:
    return [{"task_id": one.task_id, "before": one.before, "after": one.after} for one in changes]


def _method_of(results: Results) -> str | None:
    return results.manifest.method if results.manifest else None


def _default_baseline(inputs: Sequence[Results]) -> int:
    """The input whose method, or else whose name, is Base; failing that, the first.

    One that had feedback comes before a blind one.
    """
    labels = [(_method_of(results) or results.name).casefold() for results in inputs]
    return min(range(len(inputs)), key=lambda n: (labels[n] != "base", is_blind(inputs[n])))


def _find(inputs: Sequence[Results], name: str, flag: str) -> int:
    """The index of an input, by its name or by a method that only it has."""
    matches = [index for index, results in enumerate(inputs) if results.name == name]
    matches = matches or [index for index, one in enumerate(inputs) if _method_of(one) == name]
    matches = [index for index in matches if not is_blind(inputs[index])] or matches
    if len(matches) != 1:
        choices = some((repr(results.name) for results in inputs), 12)
        raise InputError(f"{flag} {name!r} does not name one model; choose from {choices}")
    return matches[0]


def _entrant(results: Results, tasks: list[str], iteration: int) -> Entrant:
    samples = sum(results.samples[task] for task in tasks)
    entrant = Entrant(results.name, str(results.source), results.benchmark, samples)
    if manifest := results.manifest:
        episodes = results.episodes_of(tasks)
        attempts = [attempt for episode in episodes for attempt in episode.attempts[:iteration]]
        entrant.attempts = len(attempts)
        entrant.completion_tokens = sum(attempt.completion_tokens for attempt in attempts)
        entrant.model, entrant.backbone = manifest.model, manifest.backbone
        entrant.protocol = manifest.protocol
        entrant.method, entrant.train_seed = manifest.method, manifest.train_seed
        entrant.upper_bound = manifest.protocol.feedback == "all" and iteration > 1
    if results.run and results.run.manifest.exists():
        entrant.training = read_training(results.run, until=results.step)
    elif results.run:
        entrant.training_missing = True
    return entrant


def _domains(
    inputs: Sequence[Results], tasks: list[str], k: int, given: Mapping[str, list[str]]
) -> list[Domain]:
    """Pass rates at Iter-k by domain, the largest first. `given` wins over what is recorded."""
    members: dict[str, list[str]] = {}
    for task in tasks:
        episodes = (episode for results in inputs for episode in results.episodes.get(task, []))
        recorded = (name for episode in episodes for name in episode.domains)
        for name in dict.fromkeys(given.get(task) or recorded):
            members.setdefault(name, []).append(task)
    if given and not any(task in given for task in tasks):
        raise InputError(
            f"--domains names none of the compared tasks, whose ids look like {tasks[0]!r}"
        )
    largest_first = sorted(members, key=lambda name: (-len(members[name]), name))
    return [_domain(name, members[name], inputs, k) for name in largest_first]


def _difficulties(inputs: Sequence[Results], tasks: list[str], k: int) -> list[Domain]:
    """Pass rates at Iter-k by difficulty, the easiest first."""
    members: dict[str, list[str]] = {}
    for task in tasks:
        episodes = (episode for results in inputs for episode in results.episodes.get(task, []))
        if level := next((episode.difficulty for episode in episodes if episode.difficulty), ""):
            members.setdefault(level, []).append(task)
    return [_domain(level, members[level], inputs, k) for level in in_order(members)]


def _domain(name: str, tasks: list[str], inputs: Sequence[Results], k: int) -> Domain:
    rates = {results.name: [results.rates[task][k - 1] for task in tasks] for results in inputs}
    means = {model: fmean(values) for model, values in rates.items()}
    intervals = {model: mean_interval(values) for model, values in rates.items()}
    return Domain(name, tasks=len(tasks), pass1=means, intervals=intervals)
