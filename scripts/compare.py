"""Compare evaluations: pass@1 with intervals, paired tests, Elo, and a report."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import InputError


def main(argv: Sequence[str]) -> None:
    """Print the comparison, and write or log the report if that is asked for."""
    args = _parser().parse_args(argv)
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="murphy compare", description=__doc__)
    add = parser.add_argument
    add(
        "results",
        nargs="+",
        type=Path,
        metavar="RESULTS",
        help="evaluation, run or score folders, a folder of those, "
        "official *_eval_results.json or eval-arena JSONL",
    )
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--json", action="store_true", help="print JSON instead of tables")
    printed.add_argument("--markdown", action="store_true", help="print Markdown instead of tables")
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="write report.html, report.md, report.json and outcomes.csv",
    )
    add(
        "--baseline",
        metavar="NAME",
        help="the model that Δk is measured from (default: Base, else the first)",
    )
    add(
        "--iteration",
        type=int,
        metavar="K",
        help="compare at Iter-K (default: the last that every input has)",
    )
    add("--anchor", metavar="NAME", help="the model whose Elo is 1000 (default: the mean is 1000)")
    add(
        "--ties",
        choices=["drop", "half"],
        default="drop",
        help="in win rate and Elo: drop them, or count half a win",
    )
    add(
        "--allow-differences",
        action="store_true",
        help="compare although tasks or protocols differ, and say so",
    )
    add(
        "--published",
        type=Path,
        metavar="FILE",
        help="YAML of published figures to show beside these",
    )
    add(
        "--domains",
        type=Path,
        metavar="FILE",
        help="JSON of task id: domains, for inputs that record none",
    )
    add("--wandb", action="store_true", help="log the tables and the report to Weights & Biases")
    add("--wandb-group", metavar="GROUP", help="the W&B group; implies --wandb")
    return parser
