"""`murphy compare`: print a comparison, and write its report."""

import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..common.errors import InputError
from ..common.flags import parse, positional, switch
from ..common.options import Condition, option

_NO_JSON = Condition("to be given without --json", lambda args: not args.json)


@dataclass(kw_only=True)
class Options:
    """Compare evaluations: pass@1 with intervals, paired tests, Elo, and a report."""

    results: list[Path] = positional(
        "RESULTS",
        "Evaluation, run or score folders, a folder of those, "
        "official *_eval_results.json or eval-arena JSONL.",
    )
    json: bool = switch("Print JSON instead of tables.")
    markdown: bool = switch("Print Markdown instead of tables.", _NO_JSON)
    out: Path | None = option(None, "A folder for report.html, .md, .json and outcomes.csv.")
    baseline: str | None = option(None, "What Δk is measured from. Default: Base, else the first.")
    iteration: int | None = option(None, "Compare at this Iter-k. Default: the last that all have.")
    anchor: str | None = option(None, "The model whose Elo is 1000. Default: the mean is 1000.")
    ties: Literal["drop", "half"] = option("drop", "How win rate and Elo count ties.")
    allow_differences: bool = switch("Compare although tasks or settings differ, and say so.")
    published: Path | None = option(None, "YAML of published figures to show beside these.")
    domains: Path | None = option(None, "JSON of task id: domains, for inputs that record none.")
    wandb: bool = switch("Log the tables and the report to Weights & Biases.")
    wandb_group: str | None = option(None, "The W&B group; implies --wandb.")


def main(argv: Sequence[str]) -> None:
    """Print the comparison, and write or log the report if that is asked for."""
    args = parse(Options, "compare", argv)
    # Imported late, so that `--help` does not wait for numpy and scipy.
    from ..reports import outputs
    from ..reports.comparison import compare
    from ..reports.references import read_domains, read_published
    from ..reports.sources import load_results

    if args.out and args.out.exists() and not args.out.is_dir():
        raise InputError(f"--out {args.out} is a file; name a folder")
    try:
        inputs = load_results(args.results)
        comparison = compare(
            inputs,
            baseline=args.baseline,
            anchor=args.anchor,
            half_ties=args.ties == "half",
            iteration=args.iteration,
            allow_differences=args.allow_differences,
            published=read_published(args.published) if args.published else None,
            domains=read_domains(args.domains) if args.domains else None,
        )
    except InputError as error:  # it may quote model names and task ids
        raise InputError(outputs.printable(str(error))) from None
    if isinstance(sys.stdout, io.TextIOWrapper):  # a batch job's locale may lack Δ and ±
        sys.stdout.reconfigure(errors="backslashreplace")
    if args.json:
        sys.stdout.write(outputs.to_json(comparison))
    elif args.markdown:
        sys.stdout.write(outputs.to_markdown(comparison))
    else:
        outputs.print_comparison(comparison)
    use_wandb = args.wandb or args.wandb_group
    if args.out or use_wandb:
        from ..reports.report import to_html, write_reports

        html = to_html(comparison)
        if args.out:
            write_reports(args.out, comparison, inputs, html)
            print(f"Report: {args.out / 'report.html'}", file=sys.stderr)
        if use_wandb:
            outputs.log_to_wandb(
                comparison, html, directory=args.out or Path.cwd(), group=args.wandb_group
            )
