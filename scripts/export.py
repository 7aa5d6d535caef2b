"""`murphy export`: turn a run into a model to ship, and upload it."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import InputError
from ..train.export import DTYPES, export_run, push_export
from .options import flag, option


def main(argv: Sequence[str]) -> None:
    """Export, and upload if that is asked for."""
    args = _parser().parse_args(argv)
    if args.private and not args.push:
        raise InputError("--private needs --push")
    export_run(
        args.run,
        args.out,
        checkpoint=args.checkpoint,
        dtype=args.dtype,
        evaluations=args.evaluations,
        license=args.license,
        templates=args.templates,
        overwrite=bool(args.overwrite),
    )
    if args.push:
        push_export(args.out, args.push, private=args.private)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="murphy export",
        description="Write a run's model with merged weights, its tokenizer, the prompts that it "
        "was trained with, and a model card. It loads in plain transformers and vLLM.",
        allow_abbrev=False,
    )
    parser.add_argument("run", metavar="RUN", help="a run's folder, or one of its checkpoints")
    option(parser, "--out", type=Path, required=True, metavar="DIR")
    which = "default: the run's final model, or the last checkpoint of an unfinished run"
    option(parser, "--checkpoint", metavar="best|last|STEP", help=which)
    kinds = f"{', '.join(DTYPES)} (default: one that keeps the run's policy under `vllm serve`)"
    option(parser, "--dtype", help=kinds)
    results = "more results for the card: folders of `murphy eval`, of this model or its base"
    option(parser, "--evaluations", type=Path, nargs="+", default=[], metavar="DIR", help=results)
    option(parser, "--license", metavar="ID", help="for the card (default: the base model's)")
    moved = "for a run of release 0.1: where its templates are now"
    option(parser, "--templates", metavar="FILE", help=moved)
    flag(parser, "--overwrite", help="replace an earlier export in DIR")
    option(parser, "--push", metavar="REPO", help="upload it to this repository on the hub")
    flag(parser, "--private", help="create the repository as a private one")
    return parser
