"""The server's token: sent as a Bearer token, or as HTTP Basic credentials in a URL.

Some clients, such as SandboxFusion's, can be given nothing but a URL.
"""

import base64
import re
import secrets
from urllib.parse import unquote

from ...common.errors import InputError

# Up to the last @, so that no part of a token that should have been escaped stays in the URL.
_USER_INFO = re.compile(r"(\w+://|)(.*)@", re.DOTALL)


def without_credentials(url: str) -> str:
    """The URL as it may be shown and stored."""
    return _USER_INFO.sub(r"\1", url, count=1)


def authorization(url: str, token: str | None) -> dict[str, str]:
    """The header to send to a server. Credentials in its URL come before `token`."""
    if user_info := _USER_INFO.match(url):
        user, _, password = user_info[2].partition(":")
        pair = f"{unquote(user)}:{unquote(password)}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    # Checked here, because the HTTP library's own error would quote the token.
    if token and not (token.isascii() and token.isprintable() and token == token.strip()):
        raise InputError("the token must be printable ASCII, with no white space around it")
    return {"Authorization": f"Bearer {token}"} if token else {}


def holds_token(header: str, token: str) -> bool:
    """Whether an Authorization header has the token: as Bearer, as a password or as a lone user."""
    scheme, _, value = header.partition(" ")
    if scheme.lower() == "bearer":
        return secrets.compare_digest(value.encode(), token.encode())
    try:
        pair = base64.b64decode(value, validate=True)
    except ValueError:
        return False
    candidates = (pair.partition(b":")[2], pair.removesuffix(b":"))
    matches = [secrets.compare_digest(candidate, token.encode()) for candidate in candidates]
    return scheme.lower() == "basic" and any(matches)
