"""`murphy serve`: the reward server."""

import argparse
import contextlib
import os
from collections.abc import Sequence

from ..common.access import Access
from ..common.errors import InputError
from ..common.listening import is_loopback, listen, url_of
from ..common.token_files import find_server, make_stdout_private, published
from ..rewards.server.app import DEFAULT_QUEUE
from ..rewards.server.serving import serve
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
    option(
        parser,
        "--allow-host",
        nargs="+",
        default=[],
        metavar="NAME",
        help="names that it answers to besides this machine's own, such as a proxy's",
    )
    add_sandbox(parser, judge_help="the judge of a request that names none (default: auto)")
    args = parser.parse_args(argv)
    given_token = os.environ.get(TOKEN_VARIABLE)
    access = _access(args.host, args.allow_host, given_token)
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(listen(args.host, args.port))
        address, hint = url_of(listener), ""
        if not given_token:  # one that the user gave outlives us, so it is never printed or stored
            stack.enter_context(published(listener, access.token))
            if find_server(address):
                hint = f"\nYour own murphy commands on this machine need only {address}"
            if make_stdout_private():
                address = address.replace("//", f"//murphy:{access.token}@")
        scorer = stack.enter_context(local_scorer(args))
        print(f"Serving at {address} with {scorer.description}{hint}", flush=True)
        serve(scorer, listener, access, args.max_queue)


def _access(host: str, allowed_hosts: list[str], token: str | None) -> Access:
    """Beyond loopback a server has names that it cannot know, and clients that find no file."""
    for name in allowed_hosts:
        if not name or "/" in name or "*" in name or name.count(":") == 1:
            raise InputError(f"--allow-host takes a whole name without a port, not {name!r}")
    if token:
        takes_any_name = not is_loopback(host) and not allowed_hosts
        return Access(token, None if takes_any_name else allowed_hosts)
    if not is_loopback(host):
        raise InputError(
            f"--host {host} is not loopback, so it needs a token: "
            f"set {TOKEN_VARIABLE} here and for clients"
        )
    return Access(other_hosts=allowed_hosts)
