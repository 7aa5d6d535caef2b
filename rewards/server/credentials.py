"""Which token a client sends to a server.

Some clients, such as SandboxFusion's, can be given nothing but a URL, so a URL may hold it too.
"""

import base64
import os
from dataclasses import dataclass, field

from ...common.errors import InputError
from ...common.token_files import LocalServer, find_server
from ...common.urls import checked_url, credentials_of, without_credentials
from .wire import TOKEN_VARIABLE


@dataclass(frozen=True)
class Destination:
    """Where requests go, and how they sign in."""

    url: str  # without credentials
    authorization: str = field(repr=False)  # the header; empty without a token
    owner: LocalServer | None = None  # of a token that was found: nobody else may be sent it


def destination_of(url: str, token: str | None) -> Destination:
    """Takes the first of: the URL's credentials, `token`, the server's file, and MURPHY_TOKEN."""
    plain_url = checked_url(without_credentials(url))
    if credentials := credentials_of(url):
        pair = ":".join(credentials)
        return Destination(plain_url, f"Basic {base64.b64encode(pair.encode()).decode()}")
    if not token and (server := find_server(plain_url)):
        return Destination(server.url, f"Bearer {server.token}", server)
    token = token or os.environ.get(TOKEN_VARIABLE)
    # Checked here, because the HTTP library's own error would quote the token.
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError("the token must be printable ASCII, with no white space around it")
    return Destination(plain_url, f"Bearer {token}" if token else "")
