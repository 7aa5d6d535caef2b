"""`murphy export`: turn a run into a model to ship, and upload it."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path

from ..common.flags import parse, positional
from ..common.options import Condition, option
from ..train.export import DTYPES, export_run, push_export

_PUSH = Condition("--push", lambda args: args.push)


@dataclass(kw_only=True)
class Options:
    """Write a run's model with merged weights, its tokenizer, its prompts and a model card.

    It loads in plain transformers and vLLM.
    """

    run: str = positional("RUN", "A run's folder, or one of its checkpoints.")
    out: Path = option(MISSING, "The export's folder.")
    checkpoint: str | None = option(None, "best, last or a step. Default: the final or last one.")
    dtype: str | None = option(None, f"{', '.join(DTYPES)}. Default: one that keeps the policy.")
    evaluations: list[Path] = option([], "More of this model or its base, for the card.")
    license: str | None = option(None, "For the card. Default: the base model's.")
    templates: str | None = option(None, "For a run of format 1: where its templates are now.")
    overwrite: bool = option(False, "Replace an earlier export in that folder.")
    push: str | None = option(None, "Upload it to this repository on the hub.")
    private: bool | None = option(None, "Create the repository as a private one.", _PUSH)


def main(argv: Sequence[str]) -> None:
    """Export, and upload if that is asked for."""
    args = parse(Options, "export", argv)
    export_run(
        args.run,
        args.out,
        checkpoint=args.checkpoint,
        dtype=args.dtype,
        evaluations=args.evaluations,
        license=args.license,
        templates=args.templates,
        overwrite=args.overwrite,
    )
    if args.push:
        push_export(args.out, args.push, private=args.private)
