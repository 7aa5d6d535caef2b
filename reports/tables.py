"""A comparison as tables of plain text, which each output then escapes in its own way."""

from collections import Counter
from dataclasses import asdict, replace

from ..evaluation.pass_rates import ALPHA
from .alignment import some
from .cells import NONE, Table, gap, interval, percent, table_of, whole
from .changes import TaskChange
from .comparison import Comparison, Domain
from .conclusions import p_text, verdict
from .methods import MethodPair
from .spending import Training
from .standings import Pair, Standing

_NAMED_TASKS = 12  # in a cell


def build_tables(comparison: Comparison) -> dict[str, Table]:
    """In reading order, less the tables that have nothing to say."""
    tables = {
        "methods": _methods(comparison),
        "first_method_pairs": _method_pairs(comparison, comparison.first_method_pairs, 1),
        "method_pairs": _method_pairs(
            comparison, comparison.method_pairs, comparison.last.iteration
        ),
        "controls": _controls(comparison),
        "published": _published(comparison),
        "models": _models(comparison),
        "iterations": _iterations(comparison),
        "changes": _changes(comparison),
        "pairs": _pairs(comparison),
        "difficulties": _by("difficulty", comparison.difficulties, comparison),
        "domains": _by("domain", comparison.domains, comparison, " Domains overlap."),
        "failures": _failures(comparison),
        "samples": _samples(comparison),
        "protocol": _protocol(comparison),
        "training": _training(comparison),
        "licenses": _licenses(comparison),
    }
    return {key: table for key, table in tables.items() if table.rows}


def _verdict(significant: bool, p_value: float | None) -> str:
    if p_value is None:
        return "one seed"
    if significant:
        return "A is better"
    return "within noise after Holm" if p_value < ALPHA else "within noise"


def _ranked(comparison: Comparison) -> list[Standing]:
    return sorted(comparison.last.models, key=lambda model: -model.pass1)


def _score(comparison: Comparison, model: Standing, iteration: int) -> dict[str, str]:
    """The cells that describe a model's pass rate at one iteration."""
    bounded = {entrant.name for entrant in comparison.entrants if entrant.upper_bound}
    caveat = " (upper bound)" if iteration > 1 and model.name in bounded else ""
    is_baseline = model.name == comparison.baseline
    return {
        "pass@1": percent(model.pass1) + caveat,
        "95% CI": interval((model.ci_low, model.ci_high)),
        "Hidden": percent(model.hidden_pass1),
        "Reward": NONE if model.reward is None else f"{model.reward:.3f}",
        "Δk": NONE if is_baseline else gap(model.delta, model.delta_std_error),
    }


def _models(comparison: Comparison) -> Table:
    rated = len(comparison.entrants) > 1
    rows = []
    for model in _ranked(comparison):
        row = {"Model": model.name, **_score(comparison, model, comparison.last.iteration)}
        row |= {f"pass@{k}": percent(rate) for k, rate in model.pass_at_k.items()}
        if rated:
            row |= {"Win rate": percent(model.win_rate), "Elo": f"{model.elo:.0f}"}
        rows.append(row)
    note = "Rates are in percent."
    if any(model.hidden_pass1 is not None for model in comparison.last.models):
        note += " Hidden is the pass rate on the tests that the model never saw."
    if rated:
        ties = "count a tie as half a win" if comparison.half_ties else "drop ties"
        note += (
            f" Δk is the gap to {comparison.baseline}, ± one paired standard error. "
            f"Win rate and Elo {ties}; {comparison.anchor or 'the mean Elo'} is 1000."
        )
    return table_of(f"Models at Iter-{comparison.last.iteration}", note, rows)


def _iterations(comparison: Comparison) -> Table:
    rows = []
    for index in range(len(comparison.entrants) if comparison.last.iteration > 1 else 0):
        for standings in comparison.iterations:
            model, k = standings.models[index], standings.iteration
            row = {"Model": model.name, "Iter": str(k), **_score(comparison, model, k)}
            if k > 1:
                row["Gain"] = gap(model.gain, model.gain_std_error)
                row["Repaired"] = f"{round(model.repaired, 1):g}"
                row["Broken"] = f"{round(model.broken, 1):g}"
            rows.append(row | {"Tokens": whole(model.tokens)})
    note = (
        "Gain, repaired and broken are against the model's own Iter-1. The last two are tasks, "
        "averaged over repeats. Tokens are those generated so far for one task."
    )
    return table_of("By iteration", note, rows)


def _pairs(comparison: Comparison) -> Table:
    place = {model.name: rank for rank, model in enumerate(_ranked(comparison))}
    repeats = any(pair.test != "sign" for pair in comparison.last.pairs)
    pairs = [one if place[one.a] < place[one.b] else _swapped(one) for one in comparison.last.pairs]
    rows = [
        {
            "A": pair.a,
            "B": pair.b,
            "Wins": str(pair.a_wins),
            "Losses": str(pair.b_wins),
            "Gap": gap(pair.gap, pair.std_error),
            "Sign p": p_text(pair.sign_p_value),
            "Paired p": p_text(pair.p_value) if repeats else NONE,
            "Holm p": p_text(pair.p_holm),
            "Verdict": _verdict(pair.significant, pair.p_value),
        }
        for pair in sorted(pairs, key=lambda pair: (place[pair.a], place[pair.b]))
    ]
    test = "paired test over tasks" if repeats else "exact sign test"
    note = (
        "Wins and losses are A's, in tasks. The gap is in points, ± one paired standard error. "
        f"Holm p corrects the {test} for all pairs ({len(rows):,})."
    )
    return table_of(f"Pairs at Iter-{comparison.last.iteration}", note, rows, labels=2)


def _swapped(pair: Pair) -> Pair:
    """The pair with its leader, `b`, put first."""
    return replace(
        pair, a=pair.b, b=pair.a, a_wins=pair.b_wins, b_wins=pair.a_wins, gap=abs(pair.gap)
    )


def _methods(comparison: Comparison) -> Table:
    rows = []
    for method in comparison.methods:
        seeds = ", ".join(
            f"{seed.train_seed if method.trained else seed.sampling_seed}: {percent(seed.pass1)}"
            for seed in method.seeds
        )
        has_seeds = method.trained or len(method.seeds) > 1
        row = {"Method": method.name, "Every seed": seeds if has_seeds else "untrained"}
        row |= {f"Iter-{k}": percent(rate) for k, rate in enumerate(method.by_iteration, 1)}
        row |= {"95% CI": interval(method.intervals[-1]), "SD of seeds": percent(method.std)}
        rows.append(row | {"Hidden": percent(method.hidden_pass1)})
    note = (
        "pass@1 in percent, as the mean over seeds: of training, or else of sampling. "
        "A column that names no iteration is at the last."
    )
    several = sum(len(method.seeds) for method in comparison.methods) > 1
    return table_of("Methods", note, rows if several else [], labels=2)


def _method_pairs(comparison: Comparison, pairs: list[MethodPair], iteration: int) -> Table:
    rows = []
    trained = {method.name for method in comparison.methods if method.trained}
    for pair in pairs:
        leader, other = (pair.a, pair.b) if pair.gap >= 0 else (pair.b, pair.a)
        limit = " on these tasks" if pair.significant and pair.task_p_value >= ALPHA else ""
        row = {
            "A": leader,
            "B": other,
            "Gap": gap(abs(pair.gap), pair.std_error),
            "Task p": p_text(pair.task_p_value),
            "Seed p": NONE if pair.p_value is None else p_text(pair.p_value),
            "Holm p": NONE if pair.p_holm is None else p_text(pair.p_holm),
            "Verdict": _verdict(pair.significant, pair.p_value) + limit,
        }
        if not {pair.a, pair.b} & trained:  # there are no seeds to vary
            row["Holm p"] = p_text(pair.task_p_holm)
            row["Verdict"] = _verdict(pair.task_p_holm < ALPHA, pair.task_p_value)
        rows.append(row)
    note = (
        "Task p and ± come from a paired test over tasks; "
        "the verdict, from a t-test over seeds (Holm-corrected), unless neither was trained."
    )
    return table_of(f"Method against method at Iter-{iteration}", note, rows, labels=2)


def _controls(comparison: Comparison) -> Table:
    series = {one.name: one for one in comparison.series}
    rows = []
    for lead in comparison.controls:
        sides = series[lead.name], series[lead.rival]
        row = {
            "Model": lead.name,
            "With feedback": percent(sides[0].pass1[-1]),
            "Blind": percent(sides[1].pass1[-1]),
            "Gap": gap(lead.gap, lead.std_error),
            "Tokens": ", ".join(whole(one.tokens[-1] if one.tokens else None) for one in sides),
            "Verdict": verdict(lead),
        }
        rows.append(row)
    note = (
        f"pass@1 at Iter-{comparison.last.iteration}. A blind retry is one more answer to the bare "
        "task, so the gap is what feedback is worth. Tokens are for one task, with and without it."
    )
    return table_of("Feedback against blind retries", note, rows)


def _changes(comparison: Comparison) -> Table:
    def cell(tasks: list[TaskChange]) -> str:
        names = some((task.task_id for task in tasks), _NAMED_TASKS)
        return f"{len(tasks)}: {names}" if tasks else "0"

    rows = [
        {"Model": one.name, "Gained": cell(one.gained), "Lost": cell(one.lost)}
        for one in comparison.changes
    ]
    baseline = next((one.baseline for one in comparison.changes), "")
    note = (
        f"Tasks passed more often, and less often, than by {baseline} at "
        f"Iter-{comparison.last.iteration}, the largest change first. "
        "The JSON names them all, and report.html shows their attempts."
    )
    return table_of("Tasks gained and lost", note, rows, labels=3)


def _published(comparison: Comparison) -> Table:
    title, published = "Beside the published figures", comparison.published
    if published is None:
        return table_of(title, "", [])
    rows = [
        {
            "Backbone": figure.backbone,
            "Method": figure.method,
            "Iter": str(figure.iteration),
            "Measured": percent(figure.measured),
            "95% CI": interval(figure.measured_interval),
            "Published": percent(figure.published),
        }
        for figure in published.figures
    ]
    source = published.source.rstrip(".")
    note = f"The published figures were not measured here. Source: {source}. {published.note}"
    return table_of(title, note.strip(), rows, labels=2)


def _by(kind: str, domains: list[Domain], comparison: Comparison, remark: str = "") -> Table:
    def cell(domain: Domain, model: str) -> str:
        return f"{100 * domain.pass1[model]:.1f} ({interval(domain.intervals[model])})"

    columns = {f"{domain.name} ({domain.tasks})": domain for domain in domains}
    rows = [
        {"Model": model.name} | {title: cell(one, model.name) for title, one in columns.items()}
        for model in (_ranked(comparison) if columns else [])
    ]
    note = f"pass@1 and its 95% interval, under each {kind}'s task count.{remark}"
    return table_of(f"By {kind}", note, rows)


def _failures(comparison: Comparison) -> Table:
    totals = sum((Counter(model.failures) for model in comparison.last.models), Counter[str]())
    reasons = [reason for reason, _ in totals.most_common()]
    return Table(
        title="By kind of failure",
        note=f"Failed samples at Iter-{comparison.last.iteration}.",
        header=["Model", *(reason.replace("_", " ") for reason in reasons)],
        rows=[
            [model.name, *(whole(model.failures.get(reason, 0)) for reason in reasons)]
            for model in _ranked(comparison)
            if model.failures
        ],
    )


def _samples(comparison: Comparison) -> Table:
    """Models whose counts are all equal share a row."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for entrant in comparison.entrants:
        counts = map(whole, (entrant.samples, entrant.attempts, entrant.completion_tokens))
        groups.setdefault((entrant.benchmark or "not recorded", *counts), []).append(entrant.name)
    columns: list[str] = ["Models", "Tasks", "Samples", "Attempts", "Tokens generated"]
    rows = [
        dict(zip(columns, (some(names, 3), *cells), strict=True)) for cells, names in groups.items()
    ]
    note = f"For each model, over the {len(comparison.task_ids):,} compared tasks."
    return table_of("Evaluation samples", note, rows, labels=2)


def _protocol(comparison: Comparison) -> Table:
    """Every field of the settings, so that a new one shows without a change here."""
    groups: dict[str, list[str]] = {}
    for entrant in comparison.entrants:
        options = asdict(entrant.protocol) if entrant.protocol else {}
        text = ", ".join(
            f"{key}={'default' if value is None else value}" for key, value in options.items()
        )
        groups.setdefault(text or "not recorded", []).append(entrant.name)
    rows = [
        {"Models": some(names) if len(groups) > 1 else "all", "Protocol": text}
        for text, names in groups.items()
    ]
    return table_of("Protocol", "", rows, labels=2)


def _training(comparison: Comparison) -> Table:
    controls = {model for one in comparison.series if one.control_of for model in one.models}
    runs = {one.name: one.training for one in comparison.entrants if one.name not in controls}
    rows = [
        {
            "Model": name,
            "Trained on": run.train_tasks or "not recorded",
            "Budget": _budget(run),
            "Used": NONE if run.rollouts_per_prompt is None else f"{run.rollouts_per_prompt:.1f}",
            "Steps": whole(run.steps),
            "Rollouts": whole(run.rollouts),
            "Tokens generated": whole(run.tokens_generated),
            "Tokens trained": whole(run.tokens_trained),
        }
        for name, run in runs.items()
        if run and run.steps
    ]
    note = (
        "Budget and used are rollouts a prompt. "
        "Only failed answers are retried, so a tree may use less."
    )
    return table_of("What training spent", note, rows, labels=2)


def _budget(run: Training) -> str:
    fewest, most = run.min_rollouts_per_prompt, run.max_rollouts_per_prompt
    if not fewest:
        return NONE
    span = f"{fewest}" if most == fewest else f"{fewest} to {most}"
    return f"{run.allocation or run.num_generations}: {span}"


def _licenses(comparison: Comparison) -> Table:
    rows = [
        {"Model or training set": name, "Licence": text or "not recorded"}
        for name, text in comparison.licenses.items()
    ]
    return table_of("Licences", "As each card gives it.", rows, labels=2)
