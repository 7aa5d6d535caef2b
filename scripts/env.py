"""`murphy env build bigcodebench`: the pinned runtime."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..common.console import say
from ..common.flags import parse, positional
from ..common.options import option
from ..rewards.runtimes import build_bigcodebench


@dataclass(kw_only=True)
class Options:
    """Build a runtime for tests, and make it the default."""

    action: Literal["build"] = positional("build", "What to do.")
    name: Literal["bigcodebench"] = positional("bigcodebench", "Which runtime.")
    path: Path | None = option(None, "The folder to build it in. Default: in murphy's cache.")
    nltk_data: Path | None = option(None, "Take NLTK's data from this folder or tar archive.")


def main(argv: Sequence[str]) -> None:
    """Build the runtime, and print where its interpreter is."""
    args = parse(Options, "env", argv)
    python = build_bigcodebench(args.path, args.nltk_data, say)
    print(f"Ready, and now the default runtime: {python}")
