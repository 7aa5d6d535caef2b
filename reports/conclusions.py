"""Says in plain words what a comparison shows, and what it does not."""

from collections.abc import Iterator

from ..evaluation.pass_rates import ALPHA
from .alignment import some
from .comparison import Comparison
from .methods import MethodPair
from .standings import Pair


def p_text(p_value: float) -> str:
    """A p-value, with three figures near the level, so that 0.0496 does not read as 0.05."""
    if p_value < 1e-4:
        return "< 0.0001"
    return f"{p_value:.3g}" if abs(p_value - ALPHA) < 0.005 else f"{p_value:.2g}"


def conclusion(comparison: Comparison) -> str:
    """The headline: about methods if every one has enough seeds, else about models."""
    if comparison.method_pairs and all(pair.p_holm is not None for pair in comparison.method_pairs):
        sentence = _about_methods(comparison)
    else:
        sentence = _about_models(comparison)
    if any(entrant.upper_bound for entrant in comparison.entrants):
        sentence += " Scores with feedback from the whole suite are upper bounds."
    if comparison.differences:
        sentence += " The inputs differ in tasks or protocol, which may explain any gap."
    return sentence


def notes(comparison: Comparison) -> list[str]:
    """The caveats that every output carries."""
    return [
        *(f"Not like for like. {difference}" for difference in comparison.differences),
        *_notes_on_claims(comparison),
        *_notes_on_inputs(comparison),
    ]


def _notes_on_claims(comparison: Comparison) -> Iterator[str]:
    """What the tests of significance cannot support."""
    methods = comparison.methods
    if names := [one.name for one in comparison.entrants if one.upper_bound]:
        yield (
            f"Upper bound: {some(names)} had feedback from the whole suite, "
            "the tests that also score it."
        )
    if names := [method.name for method in methods if method.trained and len(method.seeds) == 1]:
        yield (
            f"Only one seed was trained for {some(names)}: "
            "the tests compare checkpoints, not methods."
        )
    elif comparison.last.pairs and not comparison.method_pairs:
        yield (
            "Each model is one checkpoint, so one seed: "
            "a claim about training methods needs several seeds."
        )
    several_seeds = sum(len(method.seeds) for method in methods) > 1
    if comparison.repeated_seeds and (several_seeds or comparison.published):
        yield (
            "Left out of the methods' figures, as a later input has its seed: "
            f"{some(comparison.repeated_seeds)}."
        )


def _notes_on_inputs(comparison: Comparison) -> Iterator[str]:
    """What is missing from the inputs, left out of them, or adjusted."""
    entrants, last = comparison.entrants, comparison.last
    if names := [one.name for one in entrants if one.protocol is None]:
        yield (
            f"No protocol is recorded for {some(names, 3)}, "
            "so prompts and sampling may have differed."
        )
    iterations = {one.name: one.protocol.iterations for one in entrants if one.protocol}
    if names := [name for name, count in iterations.items() if count > last.iteration]:
        yield f"Iterations after Iter-{last.iteration} are left out for {some(names)}."
    if comparison.unusable:
        reasons = "; ".join(f"{task} ({why})" for task, why in comparison.unusable.items())
        yield f"Unusable tasks, which stay in the denominator: {reasons}."
    if last.elo_regularized:
        yield (
            "Elo is regularised with one drawn game a pair, "
            "because some models never win or never lose."
        )
    if names := [one.name for one in entrants if one.training_missing]:
        yield (
            f"The training run of {some(names)} was not found, "
            "so its curves and spending are not shown."
        )
    if names := [one.name for one in entrants if one.training and not one.training.finished]:
        yield f"Training has not finished for {some(names)}."
    if comparison.published and not comparison.published.figures:
        yield f"{comparison.published.source} has no published figures for these backbones."


def resolution(comparison: Comparison) -> str:
    """What so many tasks can detect."""
    noise, tasks = comparison.last.noise, len(comparison.task_ids)
    if noise is None:
        return f"One task is {100 / tasks:.2f} points."
    if noise.detectable_gap is None:
        return f"With only {_count(tasks, 'task')}, no gap can reach p < {ALPHA}."
    text = (
        f"The smallest gap that {tasks} tasks can detect four times in five is about "
        f"{100 * noise.detectable_gap:.1f} points; one task is {100 / tasks:.2f}."
    )
    if lead := noise.significant_gap_tasks:
        text += f" A typical pair disagrees on {noise.typical_disagreements} tasks"
        text += f" and needs a lead of {lead} for p < {ALPHA}."
    smallest, largest = noise.smallest_significant_gap, noise.largest_insignificant_gap
    if smallest is not None and largest is not None and smallest <= largest:
        text += (
            f" Among these pairs, the smallest gap with p < {ALPHA} is "
            f"{smallest * tasks:.4g} tasks, and the largest without is {largest * tasks:.4g}."
        )
    return f"{text} Tasks solved by no model: {comparison.last.solved_by_none}."


def _about_methods(comparison: Comparison) -> str:
    """The best method against the next best and against the baseline."""
    best, *others = sorted(comparison.methods, key=lambda method: -method.pass1)
    pairs = {frozenset((pair.a, pair.b)): pair for pair in comparison.method_pairs}
    baselines = [
        method for method in others[1:] if comparison.baseline in (s.model for s in method.seeds)
    ]
    clauses = []
    for rival in others[:1] + baselines:
        pair = pairs[frozenset((best.name, rival.name))]
        clause = _lead(rival.name, pair, tests=len(pairs), noise="noise between seeds")
        if pair.significant and pair.task_p_value >= ALPHA:
            p_value = p_text(pair.task_p_value)
            clause += f" but within the noise of the choice of tasks (p = {p_value})"
        clauses.append(clause)
    seeds = f", the mean of {len(best.seeds)} seeds" if best.trained else ""
    opening = f"{best.name} scores {best.pass1:.1%} {_setting(comparison)}{seeds}"
    return f"{opening}: {', and '.join(clauses)}."


def _about_models(comparison: Comparison) -> str:
    """The best model against the next best and against the baseline."""
    best, *others = sorted(comparison.last.models, key=lambda model: -model.pass1)
    opening = f"{best.name} scores {best.pass1:.1%} {_setting(comparison)}"
    if not others:
        return f"{opening} (95% interval {best.ci_low:.1%} to {best.ci_high:.1%})."
    pairs = {frozenset((pair.a, pair.b)): pair for pair in comparison.last.pairs}
    clauses = []
    for rival in others[:1] + [model for model in others[1:] if model.name == comparison.baseline]:
        pair = pairs[frozenset((best.name, rival.name))]
        clauses.append(_lead(rival.name, pair, tests=len(pairs), noise="noise"))
    sentence = f"{opening}: {', and '.join(clauses)}."
    if any(method.trained and len(method.seeds) == 1 for method in comparison.methods):
        sentence += " With only one seed, this compares checkpoints and not methods."
    return sentence


def _lead(rival: str, pair: Pair | MethodPair, tests: int, noise: str) -> str:
    """A clause on whether the leader's gap, in one of so many tests, is more than noise."""
    if pair.gap == 0:
        return f"it ties with {rival}"
    assert pair.p_holm is not None
    p_value = p_text(pair.p_holm) if pair.p_holm < 1e-4 else f"= {p_text(pair.p_holm)}"
    evidence = f"corrected p {p_value}" if tests > 1 else f"p {p_value}"
    verdict = f"more than {noise}" if pair.significant else f"within {noise}"
    return f"its lead of {abs(100 * pair.gap):.1f} points over {rival} is {verdict} ({evidence})"


def _setting(comparison: Comparison) -> str:
    iteration = f" at Iter-{comparison.last.iteration}" if comparison.last.iteration > 1 else ""
    return f"on {_count(len(comparison.task_ids), 'task')}{iteration}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
