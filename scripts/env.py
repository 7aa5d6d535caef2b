"""`murphy env build bigcodebench`: the pinned runtime."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..common.console import say
from ..rewards.runtimes import build_bigcodebench
from .options import option


def main(argv: Sequence[str]) -> None:
    """Build the runtime, and print where its interpreter is."""
    parser = argparse.ArgumentParser(
        prog="murphy env", description="Build a runtime and make it the default."
    )
    parser.add_argument("action", choices=["build"])
    parser.add_argument("name", choices=["bigcodebench"])
    option(
        parser,
        "--path",
        type=Path,
        metavar="DIR",
        help="where to build it (default: murphy's cache)",
    )
    option(
        parser,
        "--nltk-data",
        type=Path,
        metavar="PATH",
        help="take NLTK's data from this folder or tar archive",
    )
    args = parser.parse_args(argv)
    python = build_bigcodebench(args.path, args.nltk_data, say)
    print(f"Ready, and now the default runtime: {python}")
