"""Compares training methods, which takes several training seeds of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev

from ..evaluation.pass_rates import mean_interval
from ..evaluation.records import Manifest
from . import statistics as stats
from .controls import find_controls, is_blind
from .results import Results
from .standings import hidden_rate, rate_matrix

_Seeds = tuple[int | None, int | None]  # `Seed.train_seed` and `Seed.sampling_seed`


@dataclass
class Seed:
    """One trained model of a method, or one sample of an untrained model, and its pass rate."""

    train_seed: int | None
    model: str
    pass1: float
    sampling_seed: int | None = None  # of an untrained model that sampled


@dataclass
class Method:
    """A way of training one backbone, as the mean over its training seeds."""

    name: str  # the method, with its backbone where the inputs have several
    method: str
    backbone: str | None
    trained: bool
    seeds: list[Seed]
    pass1: float
    std: float | None  # between seeds
    by_iteration: list[float]
    intervals: list[tuple[float, float]]  # over tasks, of the seeds' mean
    hidden_pass1: float | None = None  # None unless every seed was judged on hidden tests


@dataclass
class MethodPair:
    """Whether method `a` differs from `b` by more than their seeds do."""

    a: str
    b: str
    gap: float
    p_value: float | None  # of the t-test over seeds; None where a trained method has only one
    task_p_value: float  # of the paired test over tasks, on the seeds' mean
    std_error: float  # over tasks
    p_holm: float | None = None
    significant: bool = False
    task_p_holm: float = 1.0


@dataclass
class ComparedMethods:
    """The methods at one iteration, and the tests between them."""

    methods: list[Method]
    rivals: list[MethodPair]  # in which neither is a blind control
    with_controls: list[MethodPair]  # a method and its own blind control
    left_out: list[str]  # models for which a later input has the same method and seed

    @property
    def pairs(self) -> list[MethodPair]:
        """Those of both kinds."""
        return self.rivals + self.with_controls


def methods_at(inputs: Sequence[Results], tasks: list[str], iteration: int) -> ComparedMethods:
    """A method's blind control is a method of its own, and is tested only against that method."""
    groups: dict[tuple[str, str | None], dict[_Seeds, Results]] = {}
    left_out = []
    controls = find_controls(inputs)
    with_feedback = {one.manifest.method for one in inputs if one.manifest and not is_blind(one)}
    for results in inputs:
        if (manifest := results.manifest) and (method := manifest.method):
            if is_blind(results) and method in with_feedback:
                method = f"{method} (blind)"
            seeds = groups.setdefault((method, manifest.backbone), {})
            if (own := _seeds_of(manifest)) in seeds:
                left_out.append(seeds[own].name)
            seeds[own] = results
    methods = [_method(key, seeds, tasks, iteration) for key, seeds in groups.items()]
    several_backbones = len({one.backbone for one in methods}) > 1
    for one in methods:
        if several_backbones and one.backbone:
            one.name = f"{one.method} ({one.backbone})"
    members = [list(seeds.values()) for seeds in groups.values()]
    place = {results.name: index for index, group in enumerate(members) for results in group}
    controlled = {
        place[name]: place.get(twin.name) for name, twin in controls.items() if name in place
    }
    rivals: list[MethodPair] = []
    with_controls: list[MethodPair] = []
    for a, b in combinations(range(len(methods)), 2):
        sides = methods[a], methods[b], members[a], members[b]
        if controlled.get(a) == b or controlled.get(b) == a:
            with_controls.append(_pair(*sides, tasks, iteration, same_models=True))
        elif not {a, b} & controlled.keys():
            rivals.append(_pair(*sides, tasks, iteration, same_models=False))
    # These answer two questions, so adding a control changes no verdict on who is best.
    _correct(rivals)
    _correct(with_controls)
    return ComparedMethods(methods, rivals, with_controls, left_out)


def _seeds_of(manifest: Manifest) -> _Seeds:
    """What makes it one more draw of its method. A trained model sampled again is not one."""
    varies = manifest.train_seed is None and manifest.protocol.temperature > 0
    return manifest.train_seed, manifest.seed if varies else None


def _correct(pairs: list[MethodPair]) -> None:
    """Apply Holm's correction to one family of pairs."""
    for pair, adjusted in zip(pairs, stats.holm([one.task_p_value for one in pairs]), strict=True):
        pair.task_p_holm = adjusted
    tested = [(pair, pair.p_value) for pair in pairs if pair.p_value is not None]
    corrected = stats.holm([p_value for _, p_value in tested])
    for (pair, _), adjusted in zip(tested, corrected, strict=True):
        pair.p_holm, pair.significant = adjusted, adjusted < stats.ALPHA


def _method(
    key: tuple[str, str | None], members: dict[_Seeds, Results], tasks: list[str], iteration: int
) -> Method:
    """The figures of one (method, backbone), from its results by seed."""
    method, backbone = key
    rates = [rate_matrix(list(members.values()), tasks, k) for k in range(1, iteration + 1)]
    seeds = [
        Seed(training, one.name, fmean(row), sampling)
        for ((training, sampling), one), row in zip(members.items(), rates[-1], strict=True)
    ]
    means = [float(matrix.mean()) for matrix in rates]
    hidden = [hidden_rate(one, tasks, iteration) for one in members.values()]
    known = [rate for rate in hidden if rate is not None]
    return Method(
        name=method,
        method=method,
        backbone=backbone,
        trained=any(seed.train_seed is not None for seed in seeds),
        seeds=seeds,
        pass1=means[-1],
        std=stdev(seed.pass1 for seed in seeds) if len(seeds) > 1 else None,
        by_iteration=means,
        intervals=[mean_interval(matrix.mean(axis=0).tolist()) for matrix in rates],
        hidden_pass1=fmean(known) if known == hidden else None,
    )


def _own_gaps(a: Method, b: Method) -> list[float]:
    """Each training seed's rate in `a` less that in `b`; none unless they have the same seeds."""
    rates_a, rates_b = ({seed.train_seed: seed.pass1 for seed in one.seeds} for one in (a, b))
    if rates_a.keys() != rates_b.keys():
        return []
    return [rates_a[seed] - rates_b[seed] for seed in rates_a]


def _pair(
    a: Method,
    b: Method,
    of_a: list[Results],
    of_b: list[Results],
    tasks: list[str],
    k: int,
    *,
    same_models: bool,
) -> MethodPair:
    """Test two methods at Iter-k, given the results of their seeds.

    With `same_models`, a seed is one model on both sides, so its own gap is what is tested.
    """
    difference = rate_matrix(of_a, tasks, k).mean(axis=0) - rate_matrix(of_b, tasks, k).mean(axis=0)
    trained = [method for method in (a, b) if method.trained]
    p_value = None
    if trained and all(len(method.seeds) > 1 for method in trained):
        lone = (members[0].manifest for members in (of_a, of_b) if len(members) == 1)
        untrained = next(lone, None)
        samples = min(sum(results.samples[task] for task in tasks) for results in of_a + of_b)
        if same_models and (gaps := _own_gaps(a, b)):
            p_value = stats.seed_test(gaps, [0.0], resolution=1 / samples, exact_single=True)
        else:
            p_value = stats.seed_test(
                [seed.pass1 for seed in a.seeds],
                [seed.pass1 for seed in b.seeds],
                resolution=1 / samples,
                exact_single=untrained is not None and untrained.protocol.temperature == 0,
            )
    return MethodPair(
        a=a.name,
        b=b.name,
        gap=stats.without_rounding_noise(a.pass1 - b.pass1),
        p_value=p_value,
        task_p_value=stats.paired_test(difference),
        std_error=stats.paired_std_error(difference),
    )
