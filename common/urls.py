"""Checks the addresses that users give, and keeps their credentials out of sight."""

import re
from urllib.parse import unquote, urlsplit

from .errors import InputError

# Up to the last @, so that no part of a token that should have been escaped stays in the URL.
_USER_INFO = re.compile(r"(\w+://|)(.*)@", re.DOTALL)


def without_credentials(url: str) -> str:
    """The URL as it may be shown and stored."""
    return _USER_INFO.sub(r"\1", url, count=1)


def credentials_of(url: str) -> tuple[str, str] | None:
    """The user and the password in a URL, if it has any."""
    user_info = _USER_INFO.match(url)
    if user_info is None:
        return None
    user, _, password = user_info[2].partition(":")
    return unquote(user), unquote(password)


def checked_url(url: str) -> str:
    """The URL without a trailing slash. Anything but http or https with a host is refused."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        shown = without_credentials(url)
        raise InputError(f"{shown!r} is not a server's URL, such as http://127.0.0.1:8000")
    return url.rstrip("/")
