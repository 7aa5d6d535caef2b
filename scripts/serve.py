"""`murphy serve`: the reward server."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import PositiveInt

from ..common.access import Access
from ..common.errors import InputError
from ..common.flags import parse
from ..common.listening import is_loopback, listen, url_of
from ..common.options import option
from ..common.token_files import find_server, make_stdout_private, published
from ..rewards.options import SandboxOptions, local_scorer
from ..rewards.server.app import DEFAULT_QUEUE
from ..rewards.server.serving import serve
from ..rewards.server.wire import TOKEN_VARIABLE


@dataclass(kw_only=True)
class Options(SandboxOptions):
    """Run the reward server. Its --judge is that of a request that names none."""

    host: str = option("127.0.0.1", f"Any but loopback needs a token in {TOKEN_VARIABLE}.")
    port: int = option(8080, "0 takes a free one.")
    max_queue: PositiveInt = option(DEFAULT_QUEUE, "Runs accepted at once.")
    allow_host: list[str] = option([], "Other names that it answers to, such as a proxy's.")


def main(argv: Sequence[str]) -> None:
    """Serve until interrupted."""
    args = parse(Options, "serve", argv)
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
