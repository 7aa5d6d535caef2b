"""Writes a comparison for the terminal, Markdown, JSON, a spreadsheet and W&B.

Names and ids come from files that anyone may have written, so they stay text in each.
"""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich import table as rich_table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ..common.tracking import start_wandb
from .cells import Table
from .comparison import Comparison
from .conclusions import conclusion, notes, resolution
from .results import Results
from .tables import build_tables

_TERMINAL_PAIRS = 21  # all the pairs of seven models
_PIPED_WIDTH = 160
_UNSAFE = ("Cc", "Cf", "Cs", "Cn", "Zl", "Zp")  # Unicode categories that are not drawn
# Markup, an underscore that is not inside a word, and what would become a link or a mention.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@(?!\d)"
)


def printable(text: str) -> str:
    """Spell out escape codes, line breaks and direction overrides, so that they cannot act."""
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _UNSAFE else character
        for character in text
    )


def print_comparison(comparison: Comparison) -> None:
    """Show the tables, the caveats and the conclusion on standard output, for a command."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = max(console.width, _PIPED_WIDTH)
    for key, table in build_tables(comparison).items():
        more = ""
        if key == "pairs" and len(table.rows) > _TERMINAL_PAIRS:
            more = f" {len(table.rows) - _TERMINAL_PAIRS:,} more rows are in --json and --out."
            del table.rows[_TERMINAL_PAIRS:]
        console.print(Text(printable(table.title), style="bold"))
        for part, columns in enumerate(_column_groups(table, console.width)):
            console.line(min(part, 1))
            console.print(_rich(table, columns))
        footnote = Text(printable(table.note + more), style="dim")
        console.print(footnote, end="\n\n" if table.note else "\n")
    for note in notes(comparison):
        console.print(Text(printable(f"Note: {note}"), style="yellow"), soft_wrap=True)
    console.print(Text(resolution(comparison)), end="\n\n", soft_wrap=True)
    console.print(Text(printable(conclusion(comparison)), style="bold"), soft_wrap=True)


def to_json(comparison: Comparison) -> str:
    """The text of report.json."""
    words = {"conclusion": conclusion(comparison), "notes": notes(comparison)}
    report = {"format": 1, **words, **comparison.to_json()}
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def to_markdown(comparison: Comparison) -> str:
    """The text of report.md: the conclusion and the caveats, then the tables."""
    blocks = [
        "# Comparison",
        f"**{_markdown(conclusion(comparison))}**",
        _markdown(resolution(comparison)),
        "\n".join(f"- {_markdown(note)}" for note in notes(comparison)),
    ]
    for table in build_tables(comparison).values():
        rule = ["---" if column < table.labels else "--:" for column in range(len(table.header))]
        header, *rows = ([_markdown(cell) for cell in row] for row in (table.header, *table.rows))
        lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        blocks += [f"## {table.title}", lines, _markdown(table.note)]
    return "\n\n".join(block for block in blocks if block) + "\n"


def to_csv(comparison: Comparison, inputs: Sequence[Results]) -> str:
    """One row for each model and task. `caveat` repeats what would make a lone row mislead."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    last = comparison.last.iteration
    iterations = [f"iter_{k}" for k in range(1, last + 1)]
    writer.writerow(["model", "task_id", "samples", *iterations, "failures", "caveat"])
    for results, entrant in zip(inputs, comparison.entrants, strict=True):
        for task in comparison.task_ids:
            failures = sorted(results.failures([task], last))
            caveats = list(comparison.differences)
            if entrant.upper_bound:
                caveats.append("An upper bound.")
            if task in comparison.unusable:
                caveats.append(f"Unusable: {comparison.unusable[task]}")
            row = [results.name, task, results.samples[task], *results.rates[task][:last]]
            row += [" ".join(failures), " ".join(caveats)]
            writer.writerow(_no_formula(cell) if isinstance(cell, str) else cell for cell in row)
    return text.getvalue()


def log_to_wandb(comparison: Comparison, html: str, *, directory: Path, group: str | None) -> None:
    """Log the tables, the report and the pass rates as a W&B run of their own."""
    config = {
        "baseline": comparison.baseline,
        "tasks": len(comparison.task_ids),
        "differences": comparison.differences,
    }
    with start_wandb(
        name="compare", directory=directory, group=group, job_type="compare", config=config
    ) as run:
        import wandb

        tables = build_tables(comparison).items()
        logged = {
            f"compare/{key}": wandb.Table(columns=[*table.header], data=[*table.rows])
            for key, table in tables
        }
        run.log({**logged, "compare/report": wandb.Html(html, inject=False)})
        rates = {
            f"iter_{at.iteration}": {one.name: one.pass1 for one in at.models}
            for at in comparison.iterations
        }
        run.summary.update(
            {"conclusion": conclusion(comparison), "notes": notes(comparison), "pass1": rates}
        )


def _column_groups(table: Table, width: int) -> list[list[int]]:
    """The columns of each part of a table.

    One that is too wide goes in several parts, each with the labels, so that no number is broken.
    """
    widths = [
        max(cell_len(cell) for cell in column) + 2
        for column in zip(table.header, *table.rows, strict=True)
    ]
    labels = list(range(table.labels))
    room = max(width - sum(widths[: table.labels]), width // 3)
    groups: list[list[int]] = [[]]
    for column in range(table.labels, len(widths)):
        if groups[-1] and sum(widths[other] for other in groups[-1]) + widths[column] > room:
            groups.append([])
        groups[-1].append(column)
    return [labels + group for group in groups]


def _rich(table: Table, columns: list[int]) -> rich_table.Table:
    """These columns of a table, for the terminal."""
    shown = rich_table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for column in columns:
        is_number = column >= table.labels
        shown.add_column(
            Text(printable(table.header[column])),
            justify="right" if is_number else "left",
            overflow="fold",
            no_wrap=is_number,
        )
    for row in table.rows:
        shown.add_row(*(Text(printable(row[column])) for column in columns))
    return shown


def _markdown(text: str) -> str:
    """Text that Markdown shows as it is."""
    escaped = _MARKDOWN_SYNTAX.sub(lambda match: f"\\{match[0]}", printable(text))
    return escaped.replace("\\<", "&lt;").replace("\\>", "&gt;")


def _no_formula(cell: str) -> str:
    """Quote what a spreadsheet would run.

    That includes what follows a `;` or `,`, where another locale's import splits the cell.
    """
    return re.sub(r"(^|[;,])(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", printable(cell))
