"""The report's figures. Each is an SVG shown as an image, so no name in it can become markup."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from scipy import special

from ..evaluation.pass_rates import ALPHA
from .comparison import Comparison
from .outputs import printable
from .spending import Point, Training

# Okabe and Ito's colours, which colour-blind readers can tell apart, then three dark ones.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#222222"),
)
_GREY = "#7b8494"
_WIDTH = 10.0  # inches
_SMALLEST_P = 1e-8
_DOT_STYLE: dict[str, Any] = {"alpha": 0.7, "linewidths": 0, "clip_on": False, "zorder": 3}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "murphy",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
}


@dataclass
class Chart:
    """One figure, ready for the HTML report."""

    title: str
    caption: str
    uri: str  # a data URI of the SVG


def draw_charts(comparison: Comparison) -> dict[str, Chart]:
    """The figures that have something to show, by their ids in the report."""
    painters: dict[str, Callable[[Comparison], Chart | None]] = {
        "iterations": _iteration_curves if comparison.last.iteration > 1 else _intervals,
        "training": _training_curves,
        "p_values": _p_values,
        "disagreements": _disagreements,
    }
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # pyright: ignore[reportArgumentType]
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return {key: chart for key, paint in painters.items() if (chart := paint(comparison))}


def _chart(figure: Figure, title: str, caption: str) -> Chart:
    """Render a figure, without a date, so that the same results give the same file."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Chart(title, caption, uri=f"data:image/svg+xml;base64,{encoded}")


def _axes(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots()


def _label(name: str) -> str:
    """A name that fits a legend. Long ones often differ only at the end, so the middle goes."""
    name = printable(name)
    return name if len(name) <= 44 else f"{name[:21]}…{name[-22:]}"


def _series(comparison: Comparison) -> dict[str, str]:
    """Model: the line that it belongs to. The seeds of a method share one."""
    seeded = (method for method in comparison.methods if len(method.seeds) > 1)
    method_of = {seed.model: method.name for method in seeded for seed in method.seeds}
    return {one.name: method_of.get(one.name, one.name) for one in comparison.entrants}


def _colours(comparison: Comparison) -> dict[str, str]:
    """The colour of each line. The baseline is grey."""
    series = _series(comparison)
    baseline = series[comparison.baseline]
    others = (name for name in dict.fromkeys(series.values()) if name != baseline)
    return {baseline: _GREY} | dict(zip(others, cycle(_COLOURS)))


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    lines = [Line2D([], [], color=colour, linewidth=2.5) for colour in colours.values()]
    columns = 5 if max(map(len, colours)) < 20 else 2
    figure.legend(
        lines, [_label(name) for name in colours], loc="outside upper center", ncols=columns
    )


def _iteration_curves(comparison: Comparison) -> Chart:
    """pass@1 against the iteration, with a band for each model or method."""
    colours, series = _colours(comparison), _series(comparison)
    figure, axes = _axes(_WIDTH, 4 + len(colours) / 12)
    ks = [standings.iteration for standings in comparison.iterations]

    def band(name: str, means: list[float], intervals: list[tuple[float, float]]) -> None:
        low, high = 100 * np.array(intervals).T
        axes.fill_between(ks, low, high, color=colours[name], alpha=0.12, linewidth=0)
        axes.plot(ks, 100 * np.array(means), "o-", color=colours[name], linewidth=2.2)

    for index, entrant in enumerate(comparison.entrants):
        models = [standings.models[index] for standings in comparison.iterations]
        means, line = [one.pass1 for one in models], series[entrant.name]
        if line == entrant.name:
            band(line, means, [(one.ci_low, one.ci_high) for one in models])
        else:  # one seed of a method
            axes.plot(ks, [100 * mean for mean in means], color=colours[line], lw=0.7, alpha=0.6)
    for method in comparison.methods:
        if len(method.seeds) > 1:
            band(method.name, method.by_iteration, method.intervals)
    axes.set_xticks(ks, [f"Iter-{k}" for k in ks])
    axes.set_ylabel("pass@1 (%)")
    _legend(figure, colours)
    caption = (
        "Bands are 95% intervals over tasks. "
        "They may overlap where a paired test still tells two models apart."
    )
    if any(len(method.seeds) > 1 for method in comparison.methods):
        caption += " A thin line is one training seed."
    return _chart(figure, "pass@1 by iteration", caption)


def _intervals(comparison: Comparison) -> Chart:
    """Each model's pass@1 with its interval, for results of one iteration."""
    models = sorted(comparison.last.models, key=lambda model: -model.pass1)
    figure, axes = _axes(_WIDTH, 0.9 + 0.2 * len(models))
    rows = range(len(models))
    lows, highs = [100 * one.ci_low for one in models], [100 * one.ci_high for one in models]
    axes.hlines(rows, lows, highs, color=_COLOURS[0], alpha=0.3, linewidth=5)
    axes.plot([100 * one.pass1 for one in models], rows, "o", color=_COLOURS[0], markersize=5)
    axes.set_yticks(rows, [_label(one.name) for one in models])
    axes.set(xlabel="pass@1 (%)", ylim=(len(models) - 0.3, -0.7))
    return _chart(figure, "pass@1 at Iter-1", "Bars are 95% intervals over tasks.")


def _training_curves(comparison: Comparison) -> Chart | None:
    """A row for each metric, against steps on the left and generated tokens on the right."""
    colours, series = _colours(comparison), _series(comparison)
    runs = [
        (series[one.name], one.training)
        for one in comparison.entrants
        if one.training and one.training.steps
    ]
    metrics = _metrics([run for _, run in runs])
    if not metrics:
        return None
    figure = Figure((_WIDTH, 0.7 + 2.1 * len(metrics)), layout="constrained")
    grid = figure.subplots(len(metrics), 2, sharex="col", sharey="row", squeeze=False)
    for (by_step, by_tokens), (key, label) in zip(grid, metrics.items(), strict=True):
        for name, run in runs:
            points = run.curves.get(key, [])
            values = _running_means(points, 1 if key.startswith("eval/") else 1 + len(points) // 40)
            style = {
                "color": colours[name],
                "linewidth": 1.2,
                "alpha": 0.85,
                "marker": "." if len(points) < 20 else "",
            }
            by_step.plot([point.step for point in points], values, **style)
            tokens = [np.nan if point.tokens is None else point.tokens for point in points]
            by_tokens.plot(tokens, values, **style)
        by_step.set_ylabel(label)
    grid[-1][0].set_xlabel("step")
    grid[-1][0].xaxis.set_major_locator(MaxNLocator(integer=True))
    grid[-1][1].set_xlabel("generated tokens")
    grid[-1][1].xaxis.set_major_formatter(EngFormatter())
    _legend(figure, {name: colours[name] for name, _ in runs})
    caption = "One line a run. Training curves are running means over a fortieth of the run."
    return _chart(figure, "Training, against steps and against generated tokens", caption)


def _running_means(points: list[Point], window: int) -> list[float]:
    values = [point.value for point in points]
    return [fmean(values[max(0, end - window) : end]) for end in range(1, len(values) + 1)]


def _metrics(runs: list[Training]) -> dict[str, str]:
    """The curves to draw, with their labels."""
    logged = {key for run in runs for key in run.curves}
    # The reward over all turns is not comparable between a tree and a flat group.
    if "reward/turn_1" in logged:
        labels = {"reward/turn_1": "reward of first answers"}
    else:
        labels = {"reward": "reward"}
    labels["repair_rate"] = "repair rate"
    validated = [int(k) for key in logged if (k := key.removeprefix("eval/iter_")).isdecimal()]
    labels |= {f"eval/iter_{k}": f"validation Iter-{k}" for k in sorted(validated)[-1:]}
    return {key: label for key, label in labels.items() if key in logged}


def _scatter_pairs(comparison: Comparison, axes: Axes, x: list[float], y: list[float]) -> None:
    """A dot for each pair of models, coloured where the pair is significant."""
    pairs = comparison.last.pairs
    size = 34 if len(pairs) < 100 else 9
    for significant, colour, label in (
        (False, _GREY, "not significant"),
        (True, _COLOURS[0], "significant after Holm"),
    ):
        chosen = [n for n, pair in enumerate(pairs) if pair.significant == significant]
        xs, ys = [x[n] for n in chosen], [y[n] for n in chosen]
        axes.scatter(xs, ys, s=size, color=colour, label=label, **_DOT_STYLE)


def _p_values(comparison: Comparison) -> Chart | None:
    """Each pair's p-value against its gap."""
    if not (pairs := comparison.last.pairs):
        return None
    figure, axes = _axes(_WIDTH / 2, 4)
    logs = [float(np.log10(max(pair.p_value, _SMALLEST_P))) for pair in pairs]
    _scatter_pairs(comparison, axes, [100 * abs(pair.gap) for pair in pairs], logs)
    axes.axhline(np.log10(ALPHA), color=_COLOURS[1], linewidth=1.2, label=f"p = {ALPHA}")
    powers = range(0, int(np.floor(min(*logs, -2))) - 1, -1)
    axes.set_yticks(powers, [f"{10.0**power:g}" for power in powers])
    axes.set(xlabel="gap in pass@1 (points)", ylabel="p-value", xlim=(0, None))
    figure.legend(
        loc="outside upper center", ncols=3, columnspacing=1, handletextpad=0.3, fontsize=8.5
    )
    caption = f"One dot a pair. Values below {_SMALLEST_P:g} are drawn there."
    return _chart(figure, "p-value against gap", caption)


def _disagreements(comparison: Comparison) -> Chart | None:
    """Each pair's disagreements against its gap, with the sign test's thresholds."""
    if not (pairs := comparison.last.pairs):
        return None
    figure, axes = _axes(_WIDTH / 2, 4)
    totals = [float(pair.a_wins + pair.b_wins) for pair in pairs]
    _scatter_pairs(comparison, axes, [abs(pair.a_wins - pair.b_wins) for pair in pairs], totals)
    disagreements = np.linspace(0, 1.1 * max(*totals, 10), 200)
    for level, style in ((0.2, ":"), (ALPHA, "-")):
        gaps = special.ndtri(1 - level / 2) * np.sqrt(disagreements)
        axes.plot(
            gaps, disagreements, style, color=_COLOURS[1], linewidth=1.2, label=f"p = {level}"
        )
    axes.set(
        xlabel="gap: wins less losses (tasks)",
        ylabel="disagreements (tasks)",
        xlim=(0, None),
        ylim=(0, None),
    )
    figure.legend(
        loc="outside upper center", ncols=4, columnspacing=0.8, handletextpad=0.3, fontsize=8.5
    )
    caption = (
        "Right of a parabola, a pair passes that level of the sign test "
        "(normal approximation, uncorrected)."
    )
    return _chart(figure, "Disagreements against gap", caption)
