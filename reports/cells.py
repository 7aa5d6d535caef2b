"""A table of plain text, and how figures are written in its cells."""

from collections.abc import Sequence
from dataclasses import dataclass

NONE = "–"  # a cell without a value


@dataclass
class Table:
    """One table of a report. Its text is not yet escaped for any output."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # so many leading columns hold words; the rest hold numbers


def table_of(title: str, note: str, rows: Sequence[dict[str, str]], labels: int = 1) -> Table:
    """A table from rows that go by column title. A column with no value in any row is dropped."""
    columns = dict.fromkeys(column for row in rows for column in row)
    header = [column for column in columns if any(row.get(column, NONE) != NONE for row in rows)]
    cells = [[row.get(column, NONE) for column in header] for row in rows]
    return Table(title, note, header, cells, labels)


def percent(rate: float | None) -> str:
    """A fraction in percent, without the sign."""
    return NONE if rate is None else f"{100 * rate:.2f}"


def interval(bounds: tuple[float, float] | None) -> str:
    """Two fractions as a range in percent."""
    return NONE if bounds is None else f"{100 * bounds[0]:.1f}–{100 * bounds[1]:.1f}"


def gap(difference: float, std_error: float) -> str:
    """A difference of two fractions in points, with its standard error."""
    return f"{100 * difference:+.2f} ± {100 * std_error:.2f}"


def whole(number: float | None) -> str:
    """A count, with thousands set apart."""
    return NONE if number is None else f"{number:,.0f}"
