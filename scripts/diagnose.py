"""`murphy diagnose`: print a run's diagnosis."""

import json
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.console import printable, say
from ..common.flags import parse, positional, switch

if TYPE_CHECKING:
    from ..reports.diagnosis import Diagnosis

_VIEWER = "http://127.0.0.1:8765/"  # where `murphy view` serves by default
_WIDTH = 100
_NAMED = 5  # tasks, or problems


@dataclass(kw_only=True)
class Options:
    """Say why a run is not learning: each fault with its figure, examples, and what to change."""

    run: Path = positional("RUN", "A training run's output_dir.")
    json: bool = switch("Print it as one JSON object.")


def main(argv: Sequence[str]) -> None:
    """Print the diagnosis. Findings are no error, so the exit status is 0 with them too."""
    args = parse(Options, "diagnose", argv)
    from ..reports.diagnosis import diagnose  # late, so that `--help` does not wait for scipy

    diagnosis = diagnose(args.run)
    for problem in diagnosis.problems[:_NAMED]:
        say(f"warning: left out {problem}")
    if args.json:
        print(json.dumps(diagnosis.to_json(), indent=2))
    else:
        print(printable("\n".join(_lines(diagnosis, args.run))))


def _lines(diagnosis: "Diagnosis", run: Path) -> Iterator[str]:
    if not diagnosis.steps:
        yield f"{run} has not finished a step, so there is nothing to diagnose yet."
        return
    findings = diagnosis.findings
    size = f"{_counted(diagnosis.steps, 'step')} and {_counted(diagnosis.nodes, 'answer')}"
    yield f"{run}: {_counted(len(findings), 'finding') if findings else 'no findings'} in {size}"
    if not diagnosis.nodes:
        yield "It has stored no trees, so only its curves were checked."
    for number, finding in enumerate(findings, 1):
        yield f"\n{number}. {finding.title}"
        yield _wrapped(finding.message, "   ")
        yield _wrapped(finding.remedy, "   ")
        for example in finding.examples:
            yield f"   {_VIEWER}{example.address}  task {' '.join(example.task_id.split())}"
    yield ""
    for words, names in [("Never", diagnosis.never_solved), ("Always", diagnosis.always_solved)]:
        if names:
            named = ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")
            yield _wrapped(f"{words} solved: {len(names):,} of {diagnosis.tasks:,} tasks ({named})")
    if total := sum(diagnosis.seconds.values()):
        shares = {phase: seconds / total for phase, seconds in diagnosis.seconds.items()}
        parts = ", ".join(
            f"{phase} {share:.0%}" for phase, share in shares.items() if share > 0.005
        )
        duration = f"{total / 60:,.0f} minutes" if total >= 120 else f"{total:.0f} seconds"
        yield _wrapped(f"Time: {duration}; {parts}. {diagnosis.time_advice}")
    if any(finding.examples for finding in findings):
        yield f"The examples open while this runs: murphy view {shlex.quote(str(run))}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
