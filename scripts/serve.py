"""`murphy serve`: the reward server."""

import argparse
import os
from collections.abc import Sequence

from ..rewards.server.app import DEFAULT_QUEUE
from ..rewards.server.serving import listen, serve, url_of
from ..rewards.server.wire import TOKEN_VARIABLE
from .options import add_sandbox, local_scorer, option, positive


def main(argv: Sequence[str]) -> None:
    """Serve until interrupted."""
    parser = argparse.ArgumentParser(prog="murphy serve", description="Run the reward server.")
    option(
        parser,
        "--host",
        default="127.0.0.1",
        help=f"any but loopback needs a token in {TOKEN_VARIABLE}",
    )
    option(
        parser, "--port", type=int, default=8080, help="0 takes a free one (default: %(default)s)"
    )
    option(
        parser,
        "--max-queue",
        type=positive,
        default=DEFAULT_QUEUE,
        metavar="N",
        help="runs accepted at once (%(default)s)",
    )
    add_sandbox(
        parser,
        judge_help="the judge of a request that names none, as those of release 0.1 do; "
        "auto (the default) means shared there. A client's own choice always holds",
    )
    args = parser.parse_args(argv)
    token = os.environ.get(TOKEN_VARIABLE) or None
    with listen(args.host, args.port, token) as listener, local_scorer(args) as scorer:
        print(f"Serving at {url_of(listener)} with {scorer.description}", flush=True)
        serve(scorer, listener, token, args.max_queue)
