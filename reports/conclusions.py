"""Says in plain words what a comparison shows, and what it does not."""

from collections.abc import Iterator

from ..evaluation.pass_rates import ALPHA
from .alignment import some
from .comparison import Comparison
from .leads import Lead, Leader


def p_text(p_value: float) -> str:
    """A p-value, with three figures near the level, so that 0.0496 does not read as 0.05."""
    if p_value < 1e-4:
        return "< 0.0001"
    return f"{p_value:.3g}" if abs(p_value - ALPHA) < 0.005 else f"{p_value:.2g}"


def conclusion(comparison: Comparison) -> str:
    """The headline: who is best at Iter-1 and at the last iteration, and what limits that."""
    sentences = [_about(leader, comparison) for leader in comparison.leaders]
    return " ".join([*sentences, *caveats(comparison)])


def caveats(comparison: Comparison) -> list[str]:
    """What the headline must not be read without."""
    sentences = []
    leads = [lead for leader in comparison.leaders for lead in leader.leads]
    named = {name for lead in leads for name in (lead.name, lead.rival)}
    models = {model for one in comparison.series if one.name in named for model in one.models}
    lone = (one.seeds[0] for one in comparison.methods if one.trained and len(one.seeds) == 1)
    if any(seed.model in models for seed in lone):
        sentences.append("With only one seed, this compares checkpoints and not methods.")
    if any(entrant.upper_bound for entrant in comparison.entrants):
        source = "the whole suite" if comparison.has_tests else "their judge"
        sentences.append(f"Scores with feedback from {source} are upper bounds.")
    if comparison.differences and not comparison.only_controls_differ:
        sentences.append("The inputs differ in tasks or protocol, which may explain any gap.")
    return sentences


def verdict(lead: Lead) -> str:
    """Whether a gap is more than noise, in a few words."""
    if lead.seed_p is None:
        return "more than noise between tasks" if lead.beyond == "tasks" else "within noise"
    return {
        "noise": "more than noise between seeds and between tasks",
        "seeds": "more than noise between seeds, but within the noise of the choice of tasks",
    }.get(lead.beyond, "within noise between seeds")


def evidence(lead: Lead) -> str:
    """The p-values behind the verdict."""
    corrected = "corrected " if lead.corrected else ""
    if lead.seed_p is None:
        return f"{corrected}{_p_is(lead.task_p)}"
    return f"over seeds, {corrected}{_p_is(lead.seed_p)}; over tasks, {_p_is(lead.task_p)}"


def notes(comparison: Comparison) -> list[str]:
    """The caveats that every output carries."""
    differences = [f"Not like for like. {difference}" for difference in comparison.differences]
    if comparison.only_controls_differ:
        controls = some(one.name for one in comparison.series if one.control_of)
        differences = [f"The protocol differs in feedback, and only for the controls: {controls}."]
    return [
        *differences,
        *_notes_on_claims(comparison),
        *_notes_on_inputs(comparison),
    ]


def _notes_on_claims(comparison: Comparison) -> Iterator[str]:
    """What the tests of significance cannot support."""
    methods = comparison.methods
    if names := [one.name for one in comparison.entrants if one.upper_bound]:
        source = "the whole suite, the tests that also score it"
        source = source if comparison.has_tests else "the judge that also scores it"
        yield f"Upper bound: {some(names)} had feedback from {source}."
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


def _about(leader: Leader, comparison: Comparison) -> str:
    """One sentence on the best series, against the next best and against the baseline."""
    opening = (
        f"{leader.name} scores {leader.pass1:.1%} on {_count(len(comparison.task_ids), 'task')}"
    )
    if comparison.last.iteration > 1:
        opening += f" at Iter-{leader.iteration}"
    if leader.seeds > 1:
        opening += f", the mean of {leader.seeds} seeds"
    if not leader.leads:
        return f"{opening} (95% interval {leader.interval[0]:.1%} to {leader.interval[1]:.1%})."
    return f"{opening}: {', and '.join(map(_clause, leader.leads))}."


def _clause(lead: Lead) -> str:
    if lead.gap == 0:
        return f"it ties with {lead.rival}"
    size = f"{100 * lead.gap:.1f} points"
    return f"its lead of {size} over {lead.rival} is {verdict(lead)} ({evidence(lead)})"


def _p_is(p_value: float) -> str:
    return f"p {p_text(p_value)}" if p_value < 1e-4 else f"p = {p_text(p_value)}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
