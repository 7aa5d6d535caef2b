"""Checks the addresses that users give."""

from urllib.parse import urlsplit

from .errors import InputError


def checked_url(url: str) -> str:
    """The URL without a trailing slash. Anything but http or https with a host is refused."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise InputError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000")
    return url.rstrip("/")
