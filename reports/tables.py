"""A comparison as tables of plain text, which each output then escapes in its own way."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace

from ..evaluation.pass_rates import ALPHA
from .alignment import some
from .comparison import Comparison, Domain
from .conclusions import p_text
from .standings import Standing

NONE = "–"


@dataclass
class Table:
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # so many leading columns hold words; the rest hold numbers
    omitted: int = field(default=0, init=False)

    def head(self, limit: int) -> "Table":
        table = replace(self, rows=self.rows[:limit])
        table.omitted = len(self.rows) - len(table.rows)
        return table


def build_tables(comparison: Comparison) -> dict[str, Table]:
    """In reading order, less the tables that have nothing to say."""
    tables = {
        "methods": _methods(comparison),
        "method_pairs": _method_pairs(comparison),
        "published": _published(comparison),
        "models": _models(comparison),
        "iterations": _iterations(comparison),
        "pairs": _pairs(comparison),
        "domains": _domains(comparison),
        "failures": _failures(comparison),
        "samples": _samples(comparison),
        "protocol": _protocol(comparison),
        "training": _training(comparison),
        "licenses": _licenses(comparison),
    }
    return {key: table for key, table in tables.items() if table.rows}


def _table(title: str, note: str, rows: Sequence[dict[str, str]], labels: int = 1) -> Table:
    """Rows are by column title. A column with no value in any row is dropped."""
    columns = dict.fromkeys(column for row in rows for column in row)
    header = [column for column in columns if any(row.get(column, NONE) != NONE for row in rows)]
    return Table(
        title, note, header, [[row.get(column, NONE) for column in header] for row in rows], labels
    )


def _percent(rate: float | None) -> str:
    return NONE if rate is None else f"{100 * rate:.2f}"


def _interval(bounds: tuple[float, float] | None) -> str:
    return NONE if bounds is None else f"{100 * bounds[0]:.1f}–{100 * bounds[1]:.1f}"


def _gap(gap: float, std_error: float) -> str:
    return f"{100 * gap:+.2f} ± {100 * std_error:.2f}"


def _whole(number: float | None) -> str:
    return NONE if number is None else f"{number:,.0f}"


def _verdict(significant: bool, p_value: float | None) -> str:
    if p_value is None:
        return "one seed"
    return (
        "A is better"
        if significant
        else "within noise after Holm"
        if p_value < ALPHA
        else "within noise"
    )


def _ranked(comparison: Comparison) -> list[Standing]:
    return sorted(comparison.last.models, key=lambda model: -model.pass1)


def _score(comparison: Comparison, model: Standing, iteration: int) -> dict[str, str]:
    bounded = iteration > 1 and any(
        one.upper_bound and one.name == model.name for one in comparison.entrants
    )
    return {
        "pass@1": _percent(model.pass1) + (" (upper bound)" if bounded else ""),
        "95% CI": _interval((model.ci_low, model.ci_high)),
        "Hidden": _percent(model.hidden_pass1),
        "Δk": NONE
        if model.name == comparison.baseline
        else _gap(model.delta, model.delta_std_error),
    }


def _models(comparison: Comparison) -> Table:
    rated = len(comparison.entrants) > 1
    rows = [
        {"Model": model.name, **_score(comparison, model, comparison.last.iteration)}
        | {f"pass@{k}": _percent(rate) for k, rate in model.pass_at_k.items()}
        | ({"Win rate": _percent(model.win_rate), "Elo": f"{model.elo:.0f}"} if rated else {})
        for model in _ranked(comparison)
    ]
    note = "Rates are in percent."
    if any(model.hidden_pass1 is not None for model in comparison.last.models):
        note += " Hidden is the pass rate on the tests that the model never saw."
    if rated:
        note += (
            f" Δk is the gap to {comparison.baseline}, ± one paired standard error. Win rate and Elo "
            f"{'count a tie as half a win' if comparison.half_ties else 'drop ties'}; "
            f"{comparison.anchor or 'the mean Elo'} is 1000."
        )
    return _table(f"Models at Iter-{comparison.last.iteration}", note, rows)


def _iterations(comparison: Comparison) -> Table:
    rows = []
    for index in range(len(comparison.entrants) if comparison.last.iteration > 1 else 0):
        for standings in comparison.iterations:
            model, k = standings.models[index], standings.iteration
            row = {"Model": model.name, "Iter": str(k), **_score(comparison, model, k)}
            if k > 1:
                row["Gain"] = _gap(model.gain, model.gain_std_error)
                row |= {
                    "Repaired": f"{round(model.repaired, 1):g}",
                    "Broken": f"{round(model.broken, 1):g}",
                }
            rows.append(row)
    note = "Gain, repaired and broken are against the model's own Iter-1. The last two are tasks, averaged over repeats."
    return _table("By iteration", note, rows)


def _pairs(comparison: Comparison) -> Table:
    place = {model.name: rank for rank, model in enumerate(_ranked(comparison))}
    repeats = any(pair.test != "sign" for pair in comparison.last.pairs)
    rows = []
    for pair in comparison.last.pairs:
        if place[pair.a] > place[pair.b]:
            pair = replace(
                pair, a=pair.b, b=pair.a, a_wins=pair.b_wins, b_wins=pair.a_wins, gap=abs(pair.gap)
            )
        rows.append(
            {"A": pair.a, "B": pair.b, "Wins": str(pair.a_wins), "Losses": str(pair.b_wins)}
            | {"Gap": _gap(pair.gap, pair.std_error), "Sign p": p_text(pair.sign_p_value)}
            | ({"Paired p": p_text(pair.p_value)} if repeats else {})
            | {"Holm p": p_text(pair.p_holm), "Verdict": _verdict(pair.significant, pair.p_value)}
        )
    rows.sort(key=lambda row: (place[row["A"]], place[row["B"]]))
    note = (
        "Wins and losses are A's, in tasks. The gap is in points, ± one paired standard error. Holm p corrects the "
        f"{'paired test over tasks' if repeats else 'exact sign test'} for all pairs ({len(rows):,})."
    )
    return _table(f"Pairs at Iter-{comparison.last.iteration}", note, rows, labels=2)


def _methods(comparison: Comparison) -> Table:
    rows = []
    for method in comparison.methods:
        seeds = ", ".join(f"{seed.train_seed}: {_percent(seed.pass1)}" for seed in method.seeds)
        rows.append(
            {"Method": method.name, "Every seed": seeds if method.trained else "untrained"}
            | {f"Iter-{k}": _percent(rate) for k, rate in enumerate(method.by_iteration, 1)}
            | {"95% CI": _interval(method.intervals[-1]), "SD of seeds": _percent(method.std)}
        )
    note = "pass@1 in percent, as the mean over training seeds. The seeds, CI and SD are at the last iteration."
    several = sum(len(method.seeds) for method in comparison.methods) > 1
    return _table("Methods", note, rows if several else [], labels=2)


def _method_pairs(comparison: Comparison) -> Table:
    rows = []
    for pair in comparison.method_pairs:
        a, b = (pair.a, pair.b) if pair.gap >= 0 else (pair.b, pair.a)
        limit = " on these tasks" if pair.significant and pair.task_p_value >= ALPHA else ""
        rows.append(
            {
                "A": a,
                "B": b,
                "Gap": _gap(abs(pair.gap), pair.std_error),
                "Task p": p_text(pair.task_p_value),
            }
            | {"Seed p": NONE if pair.p_value is None else p_text(pair.p_value)}
            | {"Holm p": NONE if pair.p_holm is None else p_text(pair.p_holm)}
            | {"Verdict": _verdict(pair.significant, pair.p_value) + limit}
        )
    note = "Task p and ± come from a paired test over tasks; the verdict, from a t-test over seeds (Holm-corrected)."
    return _table("Method against method", note, rows, labels=2)


def _published(comparison: Comparison) -> Table:
    published = comparison.published
    rows = [
        {
            "Backbone": one.backbone,
            "Method": one.method,
            "Iter": str(one.iteration),
            "Measured": _percent(one.measured),
        }
        | {"95% CI": _interval(one.measured_interval), "Published": _percent(one.published)}
        for one in (published.figures if published else [])
    ]
    note = (
        f"The published figures were not measured here. Source: {published.source}"
        if published
        else ""
    )
    note = f"{note.rstrip('.')}. {published.note if published else ''}".strip()
    return _table("Beside the published figures", note, rows, labels=2)


def _domains(comparison: Comparison) -> Table:
    def cell(domain: Domain, model: str) -> str:
        return f"{100 * domain.pass1[model]:.1f} ({_interval(domain.intervals[model])})"

    rows = [
        {"Model": model.name}
        | {f"{one.name} ({one.tasks})": cell(one, model.name) for one in comparison.domains}
        for model in (_ranked(comparison) if comparison.domains else [])
    ]
    return _table(
        "By domain",
        "pass@1 and its 95% interval, under each domain's task count. Domains overlap.",
        rows,
    )


def _failures(comparison: Comparison) -> Table:
    totals = sum((Counter(model.failures) for model in comparison.last.models), Counter[str]())
    models = [model for model in _ranked(comparison) if model.failures]
    reasons = [reason for reason, _ in totals.most_common()]
    rows = [
        [model.name, *(_whole(model.failures.get(reason, 0)) for reason in reasons)]
        for model in models
    ]
    note = f"Failed samples at Iter-{comparison.last.iteration}."
    return Table(
        "By kind of failure",
        note,
        ["Model", *(reason.replace("_", " ") for reason in reasons)],
        rows,
    )


def _samples(comparison: Comparison) -> Table:
    groups: dict[tuple[str, str, str, str], list[str]] = {}
    for one in comparison.entrants:
        key = (
            one.benchmark or "not recorded",
            _whole(one.samples),
            _whole(one.attempts),
            _whole(one.completion_tokens),
        )
        groups.setdefault(key, []).append(one.name)
    columns: list[str] = ["Models", "Tasks", "Samples", "Attempts", "Tokens generated"]
    rows = [
        dict(zip(columns, (some(names, 3), *key), strict=True)) for key, names in groups.items()
    ]
    return _table(
        "Evaluation samples",
        f"For each model, over the {len(comparison.task_ids):,} compared tasks.",
        rows,
        2,
    )


def _protocol(comparison: Comparison) -> Table:
    groups: dict[str, list[str]] = {}
    for one in comparison.entrants:
        options = asdict(one.protocol) if one.protocol else {}
        text = ", ".join(
            f"{key}={'default' if value is None else value}" for key, value in options.items()
        )
        groups.setdefault(text or "not recorded", []).append(one.name)
    rows = [
        {"Models": some(names) if len(groups) > 1 else "all", "Protocol": text}
        for text, names in groups.items()
    ]
    return _table("Protocol", "", rows, labels=2)


def _training(comparison: Comparison) -> Table:
    rows = []
    for one in comparison.entrants:
        if (run := one.training) and run.steps:
            low, high = run.min_rollouts_per_prompt, run.max_rollouts_per_prompt
            budget = (
                f"{run.num_generations}: {low}" + (f" to {high}" if high != low else "")
                if low
                else NONE
            )
            rows.append(
                {
                    "Model": one.name,
                    "Trained on": run.train_tasks or "not recorded",
                    "Budget": budget,
                }
                | {
                    "Used": NONE
                    if run.rollouts_per_prompt is None
                    else f"{run.rollouts_per_prompt:.1f}"
                }
                | {"Steps": _whole(run.steps), "Rollouts": _whole(run.rollouts)}
                | {
                    "Tokens generated": _whole(run.tokens_generated),
                    "Tokens trained": _whole(run.tokens_trained),
                }
            )
    note = "Budget and used are rollouts a prompt. Only failed answers are retried, so a tree may use less."
    return _table("What training spent", note, rows, labels=2)


def _licenses(comparison: Comparison) -> Table:
    rows = [
        {"Model or training set": name, "Licence": text or "not recorded"}
        for name, text in comparison.licenses.items()
    ]
    return _table("Licences", "As each card gives it.", rows, labels=2)
