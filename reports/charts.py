"""The report's figures. Each is an SVG shown as an image, so no name in it can become markup."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
from .series import Series
from .spending import Point, Training

# Okabe and Ito's colours, which colour-blind readers can tell apart, then three dark ones.
_COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#222222"),
)
_GREY = "#7b8494"
_WIDTH = 4.8  # inches: half a page, or a whole phone
_DASHED, _DOTTED = (0, (4, 2)), (0, (1, 1.5))  # blind retries: measured, and estimated
_SMALLEST_P = 1e-8
_DOT_STYLE: dict[str, Any] = {"alpha": 0.7, "linewidths": 0, "clip_on": False, "zorder": 3}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "murphy",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 10,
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
        "tokens": _token_curves,
        "training": partial(_training_curves, by_tokens=False),
        "training_tokens": partial(_training_curves, by_tokens=True),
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


def _axes(height: float) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH, height), layout="constrained")
    return figure, figure.subplots()


def _label(name: str, width: int = 44) -> str:
    """A name that fits a legend. Long ones often differ only at the end, so the middle goes."""
    name = printable(name)
    return name if len(name) <= width else f"{name[: width // 2 - 1]}…{name[-width // 2 :]}"


def _colours(comparison: Comparison) -> dict[str, str]:
    """The colour of each series. The baseline is grey, and a control is like what it controls."""
    palette = cycle(_COLOURS)
    colours = {
        one.name: _GREY if comparison.baseline in one.models else next(palette)
        for one in comparison.series
        if one.control_of is None
    }
    return {one.name: colours[one.control_of or one.name] for one in comparison.series}


def _line_style(series: Series, colours: dict[str, str]) -> dict[str, Any]:
    colour = colours[series.name]
    style = {"color": colour, "marker": "o", "markersize": 5, "linewidth": 2}
    if series.blind:
        style |= {"linestyle": _DASHED, "linewidth": 1.5, "markerfacecolor": "white"}
    return style


def _legend(figure: Figure, series: list[Series], colours: dict[str, str]) -> None:
    """Above the axes, in a figure that grows by its height. One entry stands for all controls."""
    styles = {_label(one.name): _line_style(one, colours) for one in series if not one.control_of}
    if controls := [one for one in series if one.control_of]:
        styles["blind control"] = _line_style(controls[0], colours) | {"color": "#222222"}
    lines = [Line2D([], [], **style) for style in styles.values()]
    columns = max(1, min(4, 54 // (max(map(len, styles)) + 7)))
    figure.legend(lines, list(styles), loc="outside upper center", ncols=columns, columnspacing=1)
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(styles) // columns))


def _iteration_curves(comparison: Comparison) -> Chart:
    """pass@1 against the iteration, with a band for each model or method."""
    colours = _colours(comparison)
    figure, axes = _axes(3.6)
    ks = [standings.iteration for standings in comparison.iterations]
    for series in comparison.series:
        colour = colours[series.name]
        axes.plot(ks, 100 * np.array(series.pass1), zorder=3, **_line_style(series, colours))
        if series.control_of:
            continue
        low, high = 100 * np.array(series.intervals).T
        axes.fill_between(ks, low, high, color=colour, alpha=0.1, linewidth=0)
        for index, entrant in enumerate(comparison.entrants):
            if len(series.models) > 1 and entrant.name in series.models:
                means = [100 * at.models[index].pass1 for at in comparison.iterations]
                axes.plot(ks, means, color=colour, linewidth=0.7, alpha=0.5)
    axes.set_xticks(ks, [f"Iter-{k}" if len(ks) < 7 else str(k) for k in ks])
    axes.set_ylabel("pass@1 (%)")
    _legend(figure, comparison.series, colours)
    caption = (
        "Bands are 95% intervals over tasks. "
        "They may overlap where a paired test still tells two models apart."
    )
    if any(len(series.models) > 1 for series in comparison.series):
        caption += " A thin line is one training seed."
    return _chart(figure, "pass@1 by iteration", caption)


def _token_curves(comparison: Comparison) -> Chart | None:
    """pass@1 against the tokens generated for one task, beside the blind controls."""
    drawn = [series for series in comparison.series if series.tokens]
    if not drawn:
        return None
    colours = _colours(comparison)
    figure, axes = _axes(3.6)
    for series in drawn:
        style = _line_style(series, colours)
        axes.plot(np.array(series.tokens), 100 * np.array(series.pass1), zorder=3, **style)
        costs = series.estimated_control
        style |= {"linestyle": _DOTTED, "linewidth": 1.5, "markerfacecolor": "white"}
        axes.plot([cost.tokens for cost in costs], [100 * cost.pass1 for cost in costs], **style)
    axes.set(xlabel="tokens generated for one task", ylabel="pass@1 (%)", xlim=(0, None))
    _legend(figure, drawn, colours)
    caption = ["A dot is one iteration."]
    if any(series.blind for series in drawn):
        caption.append("Dashed lines are blind controls, whose retries get no feedback.")
    if any(series.estimated_control for series in drawn):
        caption.append(
            "Dotted lines are blind controls, estimated by taking a task's other first answers "
            "as its retries."
        )
    if len(caption) == 1 and comparison.last.iteration > 1:
        caption.append("For a blind control, add an evaluation with --feedback resample.")
    return _chart(figure, "pass@1 against tokens spent", " ".join(caption))


def _intervals(comparison: Comparison) -> Chart:
    """Each model's pass@1 with its interval, for results of one iteration."""
    models = sorted(comparison.last.models, key=lambda model: -model.pass1)
    figure, axes = _axes(0.9 + 0.2 * len(models))
    rows = range(len(models))
    lows, highs = [100 * one.ci_low for one in models], [100 * one.ci_high for one in models]
    axes.hlines(rows, lows, highs, color=_COLOURS[0], alpha=0.3, linewidth=5)
    axes.plot([100 * one.pass1 for one in models], rows, "o", color=_COLOURS[0], markersize=5)
    axes.set_yticks(rows, [_label(one.name, 32) for one in models], fontsize=9)
    axes.set(xlabel="pass@1 (%)", ylim=(len(models) - 0.3, -0.7))
    return _chart(figure, "pass@1 at Iter-1", "Bars are 95% intervals over tasks.")


def _training_curves(comparison: Comparison, *, by_tokens: bool) -> Chart | None:
    """A row for each metric, against steps or against generated tokens."""
    colours = _colours(comparison)
    training = {one.name: one.training for one in comparison.entrants}
    runs = [
        (series, run)
        for series in comparison.series
        for model in series.models
        if (run := training[model]) and run.steps and not series.control_of
    ]
    metrics = _metrics([run for _, run in runs])
    if not metrics:
        return None
    figure = Figure((_WIDTH, 0.5 + 1.8 * len(metrics)), layout="constrained")
    rows = figure.subplots(len(metrics), sharex=True, squeeze=False)[:, 0]
    for axes, (key, label) in zip(rows, metrics.items(), strict=True):
        for series, run in runs:
            points = run.curves.get(key, [])
            values = _running_means(points, 1 if key.startswith("eval/") else 1 + len(points) // 10)
            places = [point.tokens if by_tokens else point.step for point in points]
            axes.plot(
                np.array(places, dtype=float),
                values,
                color=colours[series.name],
                linewidth=1.2,
                alpha=0.85,
                marker="." if len(points) < 20 else "",
            )
        axes.set_ylabel(label)
    unit = "generated tokens" if by_tokens else "steps"
    rows[-1].set_xlabel(unit)
    rows[-1].xaxis.set_major_locator(MaxNLocator(5, integer=True))
    rows[-1].xaxis.set_major_formatter(EngFormatter())
    _legend(figure, [series for series, _ in runs], colours)
    caption = "One line a run. Training curves are running means over a tenth of the run."
    return _chart(figure, f"Training, against {unit}", caption)


def _running_means(points: list[Point], window: int) -> list[float]:
    values = [point.value for point in points]
    return [fmean(values[max(0, end - window) : end]) for end in range(1, len(values) + 1)]


def _metrics(runs: list[Training]) -> dict[str, str]:
    """The curves to draw, with their labels."""
    logged = {key for run in runs for key in run.curves}
    # The reward over all turns is not comparable between a tree and a flat group.
    if "reward/turn_1" in logged:
        labels = {"reward/turn_1": "first answers' reward"}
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
    figure, axes = _axes(3.8)
    logs = [float(np.log10(max(pair.p_value, _SMALLEST_P))) for pair in pairs]
    _scatter_pairs(comparison, axes, [100 * abs(pair.gap) for pair in pairs], logs)
    axes.axhline(np.log10(ALPHA), color=_COLOURS[1], linewidth=1.2, label=f"p = {ALPHA}")
    powers = range(0, int(np.floor(min(*logs, -2))) - 1, -1)
    axes.set_yticks(powers, [f"{10.0**power:g}" for power in powers])
    axes.set(xlabel="gap in pass@1 (points)", ylabel="p-value", xlim=(0, None))
    figure.legend(
        loc="outside upper center", ncols=3, columnspacing=0.6, handletextpad=0.2, fontsize=9
    )
    caption = f"One dot a pair. Values below {_SMALLEST_P:g} are drawn there."
    return _chart(figure, "p-value against gap", caption)


def _disagreements(comparison: Comparison) -> Chart | None:
    """Each pair's disagreements against its gap, with the sign test's thresholds."""
    if not (pairs := comparison.last.pairs):
        return None
    figure, axes = _axes(3.8)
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
    figure.legend(loc="outside upper center", ncols=2, fontsize=9)
    caption = (
        "Right of a parabola, a pair passes that level of the sign test "
        "(normal approximation, uncorrected)."
    )
    return _chart(figure, "Disagreements against gap", caption)
