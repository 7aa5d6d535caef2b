"""The HTML report: one file with no script and nothing to fetch."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
from markupsafe import Markup

from ..common.files import write_text
from .charts import draw_charts
from .comparison import Comparison
from .conclusions import caveats, evidence, notes, resolution, verdict
from .outputs import printable, to_csv, to_json, to_markdown
from .results import Results
from .tables import build_tables
from .transcript import transcript

_TASKS_WITH_CODE = 40  # of each list of gained or lost tasks
_TEXT_LIMIT = 4000  # characters of one answer, prompt or feedback


def to_html(comparison: Comparison) -> str:
    """The whole report as one page. Every value in it is escaped."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
    )
    environment.filters |= {"block": _block, "verdict": verdict, "evidence": evidence}
    environment.filters["transcript"] = transcript
    folder = files(f"{__package__}.templates")
    return environment.from_string((folder / "report.html").read_text(encoding="utf-8")).render(
        style=Markup((folder / "report.css").read_text(encoding="utf-8")),
        comparison=comparison,
        caveats=caveats(comparison),
        tasks_with_code=_TASKS_WITH_CODE,
        resolution=resolution(comparison),
        notes=notes(comparison),
        tables=build_tables(comparison),
        charts=draw_charts(comparison),
    )


def _block(text: str) -> Markup:
    """Text of several lines, escaped, and cut at the limit."""
    lines = text[:_TEXT_LIMIT].expandtabs(4).replace("\r\n", "\n").split("\n")
    if len(text) > _TEXT_LIMIT:
        lines.append(f"… and {len(text) - _TEXT_LIMIT:,} more characters")
    return Markup("\n").join(map(printable, lines))


def write_reports(
    folder: Path, comparison: Comparison, inputs: Sequence[Results], html: str
) -> None:
    """Write the report as HTML, Markdown and JSON, and each outcome as CSV."""
    write_text(folder / "report.html", html)
    write_text(folder / "report.md", to_markdown(comparison))
    write_text(folder / "report.json", to_json(comparison))
    write_text(folder / "outcomes.csv", to_csv(comparison, inputs))
